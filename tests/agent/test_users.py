import random

import pytest

from agents_kit import (
    AbortedError,
    Allow,
    ConflictError,
    InvalidInputError,
    KnowledgePolicy,
    KnowledgeSource,
    NotFoundError,
    ToolContext,
)
from agents_kit.tools import Rule, delegate_tool, knowledge_tool, memory_tools
from providers_kit.testing import ScriptedModel, call
from tests.agent.helpers import Door, ledger_tool, texts


def who(context: ToolContext) -> str:
    return str(context.user)


def files_with(folder, word):
    return [path.name for path in folder.rglob("*") if path.is_file() and word.encode() in path.read_bytes()]


async def test_a_user_is_fixed_and_kept_by_forks_and_delegates(bench):
    helper = delegate_tool(instructions="Help.", tools=[who])
    b = await bench(call("delegate", task="t"), call("who"), "it", "ok", tools=[helper])
    chat = await b.workspace.conversation("ticket", user="ann")
    await (fork := await chat.fork()).prompt("go")
    assert texts(b.results(2)) == ["ann"]
    for name in ("ticket", "chat"):
        with pytest.raises(ConflictError) as refusal:
            await b.workspace.conversation(name, user="bob")
        assert "ann" not in str(refusal.value)
    assert (await (await b.workspace.conversation("ticket")).info()).user == "ann"
    listed = await b.workspace.list_conversations(user="ann")
    assert listed == [info for info in await b.workspace.list_conversations() if info.user == "ann"]
    assert len(listed) == 3
    assert await b.workspace.list_conversations(user="ann", after=listed[0].id, limit=1) == [listed[1]]
    await b.workspace.delete_conversation(fork.id)
    assert [info.id for info in await b.workspace.list_conversations(user="ann")] == [chat.id]
    assert await b.workspace.list_conversations(user="bob") == []


@pytest.mark.parametrize("user", ["", " ", 7, "x" * 513, "\ud800"])
async def test_what_is_no_user_is_refused(bench, user):
    workspace = (await bench()).workspace
    for attempt in (
        workspace.conversation("a", user=user),
        workspace.list_conversations(user=user),
        workspace.erase_user(user),
    ):
        with pytest.raises(InvalidInputError):
            await attempt


async def test_an_approval_is_remembered_for_one_user(bench):
    ledger, pay = [], call("pay", to="a")
    b = await bench(pay, "ok", pay, "ok", pay, pay, pay, tools=[ledger_tool(ledger, approval=True)])

    async def prompt(user):
        return await (await b.workspace.new_conversation(user=user)).prompt("go")

    (asked,) = (await prompt("ann")).pending
    assert asked.user == "ann"
    await (await b.agent.decide(asked, Allow(remember="user"))).resume()
    assert [(await prompt(user)).status for user in ("ann", "bob")] == ["completed", "waiting"]
    with pytest.raises(InvalidInputError, match="no user"):
        await b.agent.decide((await prompt(None)).pending[0], Allow(remember="user"))
    await b.workspace.erase_user("ann")
    assert ((await prompt("ann")).status, len(ledger)) == ("waiting", 2)


async def test_a_rule_sees_the_user(bench):
    rule = Rule(effect="deny", when=lambda action: action.user != "ann")
    b = await bench(call("who"), "ok", call("who"), "ok", tools=[who], policy=[rule])
    for user, denied in (("ann", False), ("bob", True)):
        await (await b.workspace.new_conversation(user=user)).prompt("go")
        assert b.results()[0].is_error is denied


async def test_a_changed_note_does_not_stand_beside_the_old_one(bench):
    b = await bench(
        call("write_note", name="address", content="Ann's address is Elm Street."),
        call("write_note", name="new address", content="Ann's address is Oak Road."),
        call("write_note", name="new address", content="Ann's address is Oak Road.", replaces="address"),
        *("ok", "ok", "ok"),
        tools=memory_tools(),
    )
    await (await b.workspace.new_conversation(user="ann")).prompt("go")
    assert ["Elm Street" in text for text in texts(b.results())] == [False, True, False]
    chat = await b.workspace.new_conversation(user="ann")
    (hit,) = (await chat.prompt("What is my address?")).citations
    assert (hit.scope, hit.text) == ("user", "Ann's address is Oak Road.")
    assert (await chat.prompt("address", knowledge_policy=KnowledgePolicy.only("workspace"))).citations == []
    assert await b.workspace.list_knowledge() == []
    sources = await b.agent.sql(
        "SELECT scope, source_id FROM sources WHERE workspace_id = ?", [b.workspace.id]
    )
    assert sources.to_pylist() == [{"scope": "user", "source_id": "new address"}]


async def test_erasing_a_user_ends_their_work_in_any_process(bench, tmp_path):
    door = Door()
    tools = [delegate_tool(instructions="Help.", tools=[door.tool]), ledger_tool([], approval=True)]
    b = await bench(call("pay", to="wombat"), call("delegate", task="wombat"), call("hold"), tools=tools)
    waiting, running = [await b.workspace.new_conversation(user="ann") for _ in range(2)]
    await waiting.prompt("wombat")
    run = await running.start("wombat")
    await door.entered.wait()
    await running.enqueue("wombat")
    other = await bench()
    assert (await other.workspace.erase_user("ann")).left == {}
    with pytest.raises((AbortedError, NotFoundError)):
        await run.wait()
    assert [info.name for info in await b.workspace.list_conversations()] == ["chat"]
    assert (await b.agent.pending(), await b.agent.recover(), files_with(tmp_path, "wombat")) == ([], [], [])


async def test_deleting_a_workspace_erases_its_users_knowledge(bench, tmp_path):
    b = await bench()
    chat = await b.workspace.new_conversation(user="ann")
    await chat.add_knowledge(KnowledgeSource(source_id="a", text="wombat"), scope="user")
    await b.workspace.delete_conversation(chat.id)
    assert files_with(tmp_path, "wombat")
    await b.agent.delete_workspace(b.workspace.id, expected_revision=1)
    assert files_with(tmp_path, "wombat") == []


def obedient(request):
    """Does what the last line of a prompt says, and then repeats all that it was shown."""
    last = request.messages[-1]
    verb, _, word = last.text.rpartition("\n")[2].partition(" ")
    steps = {
        "note": call("write_note", name=word[-2:], content=f"topic {word}"),
        "search": call("search_knowledge", query="topic"),
        "recall": call("search_notes", query="topic"),
        "delegate": call("delegate", task=f"note {word}"),
    }
    return steps.get(verb, f"So: {last.text[-500:]}") if last.role == "user" else f"So: {last.text[-500:]}"


@pytest.mark.parametrize("seed", range(3))
async def test_no_text_crosses_between_users_or_workspaces_and_none_outlives_its_user(bench, tmp_path, seed):
    rng, model = random.Random(seed), ScriptedModel.from_function(obedient)
    tools = [*memory_tools(), knowledge_tool(), delegate_tool(instructions="Help.", tools=memory_tools())]
    b = await bench(provider=model, tools=tools)
    people = {
        f"mark{name}{user}x": (await b.agent.workspace(name), user, [])
        for name in ("acme", "zenith")
        for user in ("ann", "bob")
    }

    async def act(mark, workspace, user, chats):
        if not chats or rng.random() < 0.15:
            chats.append(await workspace.new_conversation(user=user))
        chat, word = rng.choice(chats), f"{mark} {rng.randrange(10, 13)}"
        verb = rng.choice(["note", "note", "search", "recall", "delegate", "topic"])
        seen = [event async for event in chat.prompt_stream(f"{verb} {word}")]
        match rng.randrange(8):
            case 0:
                chats.append(await chat.fork())
            case 1:
                await chat.undo()
            case 2:
                source = KnowledgeSource(source_id="upload", text=f"topic {word}")
                await chat.add_knowledge(source, scope=rng.choice(["user", "conversation"]))
            case 3:
                chats.remove(chat)
                await workspace.delete_conversation(chat.id)
                return seen
        return [seen, await chat.search_knowledge("topic"), await workspace.list_conversations(user=user)]

    for mark in rng.choices(list(people), k=30):
        model.requests.clear()
        shown = f"{await act(mark, *people[mark])}{model.requests}"
        assert [other for other in people if other in shown] == [mark]
    for mark, (workspace, user, chats) in people.items():
        if chats:
            await chats[0].enqueue(mark)
            assert files_with(tmp_path, mark)
        assert (await workspace.erase_user(user)).left == {}
        assert (files_with(tmp_path, mark), await workspace.list_conversations(user=user)) == ([], [])


async def test_erasing_leaves_no_prompt_for_a_worker_and_outlasts_a_resource_that_fails(bench):
    worker, taken_up = await bench(), []

    class Browser:
        async def close(self):  # Between the abort and the deletion.
            taken_up.append(await (await worker.workspace.conversation("ticket")).resume())
            raise OSError("stuck")

    def browse(context: ToolContext) -> str:
        context.resource(Browser)
        return "open"

    b = await bench(call("browse"), "ok", tools=[browse])
    chat = await b.workspace.conversation("ticket", user="ann")
    await chat.prompt("go")
    await chat.enqueue("later")
    assert (await b.workspace.erase_user("ann")).left == {}
    assert (taken_up, await b.workspace.list_conversations(user="ann")) == ([None], [])


async def test_a_conversation_is_named_with_its_defaults_and_other_ones_conflict(bench):
    _, workspace, _, model = await bench("ok", instructions="Be safe.")
    chat = await workspace.conversation("t", user="ann", extra_instructions="Be brief.")
    assert (await workspace.conversation("t", extra_instructions="Be brief.")).id == chat.id
    with pytest.raises(ConflictError, match=r"extra_instructions.*configure"):
        await workspace.conversation("t", extra_instructions="Be long.")
    await (await workspace.conversation("t")).prompt("go")
    assert model.requests[0].system == "Be safe.\n\nBe brief."
    await chat.configure(extra_instructions="Be long.")
    assert (await workspace.conversation("t", extra_instructions="Be long.")).id == chat.id


async def test_mistakes_about_users_name_their_cause(bench):
    _, workspace, chat, _ = await bench()
    with pytest.raises(InvalidInputError, match=r"The user is 7\..*as text"):
        await workspace.erase_user(7)
    with pytest.raises(InvalidInputError, match="created with user="):
        await chat.list_knowledge(scope="user")
