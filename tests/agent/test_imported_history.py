"""Conversations that start from an existing history."""

import json

import pytest

from agents_kit import Block, ConflictError, Hooks, InvalidInputError, Replace
from providers_kit import AssistantMessage, Text, ToolCall, ToolMessage, Usage, UserMessage
from providers_kit.testing import call
from tests.agent.helpers import add, texts
from tests.agent.test_attachments import invoice, note
from tests.erasure.helpers import keys_in, opened, plant, planted


def user(text, *files):
    return UserMessage(content=(*files, Text(text=text)))


def says(text):
    return AssistantMessage(content=(Text(text=text),), usage=Usage(input_tokens=900_000, output_tokens=5))


def calls(*ids, **arguments):
    return AssistantMessage(content=[ToolCall(id=id, name="refund", arguments=arguments) for id in ids])


def result(id, name="refund"):
    return ToolMessage(call_id=id, name=name, content=(Text(text="Done"),))


HISTORY = [
    user("Refund"),
    calls("a", "b"),
    result("a"),
    result("b"),
    says("Paid."),
    user("Thanks"),
    says("Bye."),
]


async def test_the_history_comes_back_and_nothing_in_it_runs_or_counts(bench):
    def refund() -> str:
        """Refund an order."""
        pytest.fail("A call of the history was run.")

    agent, workspace, _, model = await bench("Hello again.", tools=[refund])
    chat = await workspace.new_conversation("moved", messages=HISTORY)
    assert (await chat.history(), await chat.resume(), await agent.recover()) == (HISTORY, None, [])
    runs = await chat.list_runs()
    assert [(run.output, run.status, run.usage.total_tokens) for run in runs] == [
        ("Paid.", "completed", 0),
        ("Bye.", "completed", 0),
    ]
    assert (await (await chat.get_run(runs[0].id)).wait()).output == "Paid."
    table = await agent.sql("select count(*) n, coalesce(sum(input_tokens), 0)::int spent from messages")
    assert table.to_pylist() == [{"n": 7, "spent": 0}]
    await chat.prompt("Hi")
    assert texts(model.requests[0].messages) == texts([*HISTORY, user("Hi")])


async def test_it_can_be_forked_compacted_and_undone(bench):
    _, workspace, _, model = await bench("A refund was paid.", "Yes.")
    chat = await workspace.new_conversation(messages=HISTORY)
    fork = await chat.fork()
    await fork.compact()
    await fork.prompt("Was it?")
    assert "A refund was paid." in model.requests[-1].messages[0].text
    await chat.undo()
    assert await chat.history() == HISTORY[:5]
    await chat.undo()
    assert await chat.history() == []


async def test_what_history_and_export_give_is_taken_and_outlives_its_source(bench):
    _, workspace, chat, model = await bench(call("add", a=1, b=2), "Three.", "Yes.", tools=[add])
    await chat.prompt("Add\u2028these", attachments=[invoice(), note("One and two", "sums.md")])
    history, lines = await chat.history(), await chat.export("jsonl")
    await workspace.delete_conversation(chat.id)
    dicts = [message.model_dump(mode="json") for message in history]
    plain = [message.model_dump() for message in history]
    for form in (history, lines, lines.splitlines(), dicts, plain, json.dumps(dicts, indent=2)):
        copy = await workspace.new_conversation(messages=form)
        assert await copy.history() == history
    await copy.prompt("Sure?")
    assert "120 euros" in model.requests[-1].messages[0].text


@pytest.mark.parametrize("history", [[user("Hi")], [user("Hi"), user("Anyone?"), calls("a"), result("a")]])
async def test_a_history_may_end_without_an_answer(bench, history):
    _, workspace, _, _ = await bench("Here.")
    chat = await workspace.new_conversation(messages=history)
    assert (await chat.resume(), (await chat.prompt("Hello?")).output) == (None, "Here.")


@pytest.mark.parametrize(
    ("history", "fault"),
    [
        ([user("Hi"), calls("a")], r"\[1\].*no result"),
        ([user("Hi"), calls("a", "b"), result("a"), user("So?"), result("b")], r"\[1\].*'b'.*no result"),
        ([user("Hi"), result("a")], r"\[1\].*no earlier"),
        ([user("Hi"), calls("a"), result("a"), result("a")], r"\[3\].*already"),
        ([user("Hi"), calls("a"), result("a"), calls("a"), result("a")], r"\[3\] repeats"),
        ([user("Hi"), calls("a"), result("a", "other")], r"\[2\].*'other'"),
        ([user("Hi"), calls(""), result("")], r"\[1\].*without an id"),
        ([user("Hi"), calls("a", x=float("nan")), result("a")], r"\[1\].*cannot be stored"),
        ([user("Hi"), calls("a", x=object()), result("a")], r"\[1\].*cannot be stored"),
        ([user(" ")], r"\[0\] is empty"),
        ([user("Hi"), AssistantMessage()], r"\[1\] is empty"),
        ([user("Hi"), {"role": "assistant", "tool_calls": [{"id": "a"}]}], r"\[1\].*OpenAI.*ToolCall"),
        ([says("Welcome")], r"\[0\] is not a user's"),
        ([{"role": "system", "content": "Be kind"}], r"\[0\].*instructions="),
        ([{"role": "user", "content": "Hi"}, 7], r"\[1\] is not a message"),
        (
            [{"role": "user", "content": [{"type": "image", "data": "a b", "media_type": "x"}]}],
            r"\[0\].*image",
        ),
        ([user("Hi", note(""))], r"\[0\].*empty"),
        ('{"role": "user", "content": "Hi"}\n{"role"', r"\[1\] is not JSON"),
        ({"role": "user"}, "a dict"),
    ],
)
async def test_a_history_that_would_make_an_invalid_request_is_refused(bench, history, fault):
    _, workspace, _, _ = await bench()
    with pytest.raises(InvalidInputError, match=fault):
        await workspace.new_conversation("moved", messages=history)
    assert await workspace.find_conversation("moved") is None


async def test_a_name_that_is_taken_stores_nothing(bench, tmp_path):
    _, workspace, _, _ = await bench()
    with pytest.raises(ConflictError):
        await workspace.new_conversation("chat", messages=HISTORY)
    assert await keys_in(tmp_path / "store", "log/") == []


async def test_check_input_sees_what_users_said_and_attached(tmp_path):
    def check(run, text):
        if run.user == "ann" and "PLANT" in text:
            return Block("No.") if "bad" in text else Replace("[removed]")
        return None

    async with opened(tmp_path, hooks=Hooks(check_input=check)) as agent:
        workspace = await agent.workspace("main")
        with pytest.raises(InvalidInputError, match=r"messages\[7\] was blocked"):
            await workspace.new_conversation(user="ann", messages=[*HISTORY, user(plant("bad"))])
        history = [user(plant("card"), invoice(plant("card")))]
        [asked] = await (await workspace.new_conversation(user="ann", messages=history)).history()
    assert (asked.text, asked.files[0].text, planted(tmp_path)) == ("[removed]", "[removed]", set())
