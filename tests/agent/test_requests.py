"""What `requests()` holds besides plain steps, what it costs to store, and the tracebacks of tools."""

import copy
import json
from dataclasses import replace
from itertools import count

import pytest

from agents_kit import (
    Block,
    Hooks,
    IntegrationError,
    InvalidInputError,
    NotFoundError,
    Replace,
    ToolError,
    open_agent,
)
from agents_kit.config import CustomLoopLimits
from agents_kit.journal import _state
from providers_kit import (
    AssistantMessage,
    Completed,
    ModelRequest,
    RequestOptions,
    Retrying,
    Text,
    UserMessage,
)
from providers_kit.testing import ScriptedModel, call
from storage_kit import Batch
from tests.agent.helpers import Door, add, texts
from tests.erasure.helpers import raw
from tests.knowledge.helpers import sources

KEY = "sk-" + "a1B2" * 8


async def requests_of(chat, index=-1):
    return await (await chat.get_run((await chat.list_runs())[index].id)).requests()


def said(text):
    return UserMessage(content=[Text(text=text)])


async def test_each_request_names_its_reply_and_reads_back_in_an_agent_without_model_or_tools(
    bench, tmp_path
):
    it = await bench(call("add", a=1, b=2), "Three.", tools=[add], instructions="Be exact.")
    run = await it.chat.start("1 + 2?")
    events = [event async for event in run.events()]
    async with open_agent(tmp_path / "store", embedder=None) as reader:
        requests = await requests_of(await (await reader.workspace("main")).conversation("chat"))

    assert requests == it.model.requests == requests
    assert requests[0] != replace(it.model.requests[0], system="Be vague.")
    assert isinstance(requests[0], ModelRequest) and requests[0].system == "Be exact."
    ends = [event for event in events if event.type == "message_end" and event.message.role == "assistant"]
    assert [(r.position, r.reply, r.unknown) for r in requests] == [(e.position, e.message, ()) for e in ends]


async def test_a_failed_call_is_listed_and_a_providers_own_retries_are_one_call(bench):
    async def falls_back(request):
        yield Retrying(attempt=1, delay=0, reason="Busy.", fallback="spare/model")
        yield Completed(AssistantMessage(content=[Text(text="Hello.")], model="spare/model"))

    it = await bench(IntegrationError("Down."), falls_back)
    with pytest.raises(IntegrationError):
        await it.chat.prompt("Hi.")
    assert await requests_of(it.chat) == it.model.requests
    await it.chat.resume()

    failed, answered = requests = await requests_of(it.chat)
    assert requests == it.model.requests
    assert (failed.error, failed.reply) == ("IntegrationError", None)
    assert (answered.error, answered.model, answered.reply.model) == (None, "scripted", "spare/model")


async def test_a_call_that_was_aborted_is_listed(bench):
    door = Door()
    it = await bench(lambda request: door.hold())
    run = await it.chat.start("Hi.")
    await door.entered.wait()
    assert await run.requests() == []
    await it.chat.abort()
    assert await run.requests() == it.model.requests


async def test_a_summary_within_a_run_is_listed_and_its_transcript_is_not_stored_again(bench, tmp_path):
    it = await bench(provider=ScriptedModel.from_function(lambda request: "Noted.", context_window=2000))
    for number in range(8):
        await it.chat.prompt(f"Fact {number}: " + " ".join(f"word{number}x{n}" for n in range(80)))

    requests = [request for index in range(8) for request in await requests_of(it.chat, index)]
    assert requests == it.model.requests
    summary = next(request for request in requests if request.purpose == "summary")
    assert "word0x40" in summary.messages[0].text and (summary.reply, summary.unknown) == (None, ())
    async with raw(tmp_path / "store") as store:
        assert not any(b"word0x40" in entry.value for entry in await store.scan("blob/"))


async def test_undone_inherited_queued_and_imported_runs(bench):
    it = await bench("One.", "Two.", "Three.")
    first, _, third = [await it.chat.prompt(text) for text in "abc"]
    await it.chat.undo()
    assert await (await it.chat.get_run(third.run_id)).requests() == it.model.requests[2:]

    fork = await it.chat.fork()
    await it.workspace.delete_conversation(it.chat.id)
    inherited = await fork.get_run(first.run_id)
    assert await inherited.requests() == it.model.requests[:1]
    assert (
        (await inherited.wait()).output == [e async for e in inherited.events()][-1].response.output == "One."
    )
    with pytest.raises(NotFoundError):
        await fork.get_run(third.run_id)

    assert await (await fork.get_run(await fork.enqueue("Later."))).requests() == []
    assert await requests_of(await it.workspace.new_conversation(messages=await fork.history())) == []


async def test_two_agents_take_turns_in_one_conversation(bench):
    benches = [await bench("A.", "B.", instructions=name) for name in ("First.", "Second.")]
    for it in benches * 2:
        await it.chat.prompt("Hi.")
        assert await requests_of(benches[0].chat) == it.model.requests[-1:]


async def test_credentials_and_headers_are_not_stored(bench, tmp_path):
    def look() -> str:
        return ""

    look.__doc__ = f"It uses {KEY}."
    options = RequestOptions(
        headers={"X-Key": "in-a-header"},
        extra_body={"via": {"api_key": "in-the-body", "extra_headers": {"X-Id": ["in-the-body"]}}},
    )
    hooks = Hooks(transform_context=lambda run, messages: [*messages, said(f"Use {KEY}.")])
    it = await bench("Hello.", instructions=f"Use {KEY}.", tools=[look], request_options=options, hooks=hooks)
    await it.chat.prompt("Hi.")

    [request] = await requests_of(it.chat)
    assert request.system == request.messages[-1].text == "Use [REDACTED]."
    assert request.options == RequestOptions(
        extra_body={"via": {"api_key": "[REDACTED]", "extra_headers": {"X-Id": ["[REDACTED]"]}}}
    )
    assert {"system", "tools", "messages", "options"} <= set(request.unknown)
    async with raw(tmp_path / "store") as store:
        stored = b"".join(entry.value for entry in await store.scan(""))
    assert not [word for word in (KEY, "in-a-header", "in-the-body") if word.encode() in stored]


async def test_headers_do_not_count_in_a_comparison(bench):
    it = await bench("Hello.", request_options=RequestOptions(temperature=0, headers={"X-Shop": "1"}))
    await it.chat.prompt("Hi.")
    [request] = await requests_of(it.chat)
    assert [request] == it.model.requests and (request.options.headers, request.unknown) == ({}, ())


async def test_options_that_are_not_json_do_not_stop_a_run(bench):
    it = await bench("Hello.", request_options=RequestOptions(extra_body={"odd": object()}))
    await it.chat.prompt("Hi.")
    [request] = await requests_of(it.chat)
    assert "options" in request.unknown and texts(request.messages) == ["Hi."]


async def test_a_change_in_how_messages_are_derived_is_reported(bench, monkeypatch):
    it = await bench("At nine.")
    await it.workspace.add_knowledge(sources(vault="The vault opens at nine."))
    await it.chat.prompt("When does the vault open?")
    assert await requests_of(it.chat) == it.model.requests

    monkeypatch.setattr(_state, "render_passages", lambda hits: "Another wording.")
    assert [request.unknown for request in await requests_of(it.chat)] == [("messages",)]


async def test_a_note_of_a_later_release_makes_its_requests_unknown(bench, tmp_path):
    it = await bench("One.", "Two.", instructions="Be exact.")
    for text in "ab":
        await it.chat.prompt(text)
    async with raw(tmp_path / "store") as store:
        [note] = await store.scan(f"blob/{it.chat.id}/request/")
        await store.commit(Batch(puts={note.key: json.dumps({**json.loads(note.value), "v": 2}).encode()}))

    [request] = await requests_of(it.chat)
    assert {"system", "messages"} <= set(request.unknown) and texts(request.messages) == ["a", "One.", "b"]


INSTRUCTIONS = " ".join(f"Rule {number} is to be kept." for number in range(150))


async def stored_bytes(location, steps, *, per_run, restarts=1, **settings):
    """The size of the entries that hold requests, and that of all others."""
    played, limits = count(1), CustomLoopLimits(max_model_turns=steps)
    settings = {"instructions": INSTRUCTIONS, "tools": [add], "loop_limits": limits, **settings}
    for _ in range(restarts):
        model = ScriptedModel.from_function(
            lambda _: call("add", a=1, b=2) if next(played) % per_run else "Done."
        )
        async with open_agent(location, provider=model, embedder=None, **settings) as agent:
            chat = await (await agent.workspace("main")).conversation("chat")
            for _ in range(steps // per_run // restarts):
                await chat.prompt("Add these up.")
            assert await requests_of(chat) == model.requests[-per_run:]
    async with raw(location) as store:
        sizes = {entry.key: len(entry.key) + len(entry.value) for entry in await store.scan("", limit=10_000)}
    requests = sum(size for key, size in sizes.items() if key.startswith("blob/"))
    return requests, sum(sizes.values()) - requests


@pytest.mark.parametrize("per_run", [200, 2])
async def test_two_hundred_steps_grow_the_store_by_under_a_tenth(tmp_path, per_run):
    requests, rest = await stored_bytes(tmp_path, 200, per_run=per_run)
    assert len(INSTRUCTIONS) < requests < rest / 10


def growing_instructions():
    notes = []
    return lambda run: (
        notes.append(f"Note {len(notes)} is about a customer.") or "\n".join([INSTRUCTIONS, *notes])
    )


def transform(change):
    return {"hooks": Hooks(transform_context=lambda run, messages: change(messages))}


CHANGING = {
    "instructions": lambda: {"instructions": growing_instructions()},
    "window": lambda: transform(lambda messages: [said(INSTRUCTIONS), *messages[-5:]]),
    "rewrite": lambda: transform(lambda messages: [said(f"{it!r} was said.") for it in messages]),
    "transcript": lambda: transform(lambda messages: [said("\n".join(map(repr, messages)))]),
}


@pytest.mark.parametrize("change", CHANGING)
async def test_storage_stays_linear_when_every_request_differs(tmp_path, change):
    short, long = [
        (await stored_bytes(tmp_path / str(n), 8 * n, per_run=2, restarts=n, **CHANGING[change]()))[0]
        for n in (2, 6)
    ]
    assert long < short * 3.3


def crash(times: int = 1) -> str:
    try:
        {}["missing"]
    except KeyError as error:
        raise ValueError(f"No luck with {KEY} for Ann. " * times) from error
    return ""


def decline() -> str:
    raise ToolError("Not today.")


async def test_a_traceback_is_kept_for_the_developer_alone(bench):
    it = await bench(
        [call("crash"), call("crash", times=5000), call("decline")], "Sorry.", tools=[crash, decline]
    )
    events = [event async for event in it.chat.prompt_stream("Try.")]
    [run] = await (await it.chat.fork()).list_runs()

    short, long, meant = (info.traceback for info in run.tool_calls)
    assert "KeyError: 'missing'" in short and "in crash" in short
    assert short.endswith("ValueError: No luck with [REDACTED] for Ann. \n")
    assert len(long) <= 16_000 and "in crash" in long and meant is None
    given_out = [run, run.model_dump_json(), events, it.model.requests, await it.chat.export("markdown")]
    assert "in crash" not in repr(given_out)
    assert "agents_kit" not in short.replace(__file__, "")
    assert type(run).model_validate_json(run.model_dump_json()) == run


async def test_a_traceback_does_not_keep_what_a_hook_took_out(bench):
    hooks = Hooks(after_tool=lambda run, call, result: result.text.replace("for Ann", "for a customer"))
    it = await bench(call("crash"), "Sorry.", tools=[crash], hooks=hooks)
    await it.chat.prompt("Try.")
    [info] = (await it.chat.list_runs())[0].tool_calls
    assert "in crash" in info.traceback and info.traceback.endswith("\nValueError\n")
    assert "[REDACTED]" not in info.traceback


async def test_a_replayed_history_comes_out_the_same(bench):
    def check(run, text):
        return Block("No.") if text == "Bad." else Replace("Hi.") if text == "Yo." else None

    settings = {"tools": [add], "hooks": Hooks(check_input=check)}
    first = await bench("Hello.", call("add", a=1, b=2), "Three.", **settings)
    for text in (prompts := ("Yo.", "Bad.", "1 + 2?")):
        await first.chat.prompt(text)
    assert await requests_of(first.chat, 1) == []

    again = await bench(provider=ScriptedModel.replay(await first.chat.history()), **settings)
    chat = await again.workspace.new_conversation()
    for text in prompts:
        await chat.prompt(text)
    assert await chat.history() == await first.chat.history()
    assert again.model.requests == first.model.requests
    with pytest.raises(InvalidInputError, match="history"):
        ScriptedModel.replay("Hello.")


def spoil(*things):
    for thing in things:
        for it in getattr(thing, "tool_calls", [thing]):
            getattr(it, "arguments", {})["a"] = 9


@pytest.mark.parametrize(
    "settings",
    [
        {"hooks": Hooks(after_tool=lambda run, call, result: spoil(call))},
        {"hooks": Hooks(transform_context=lambda run, messages: spoil(*messages[:-2]))},
        {"observers": [lambda event: spoil(*dict(event).values())]},
    ],
)
async def test_changes_in_place_do_not_falsify_requests(bench, settings):
    sent, options = [], RequestOptions(extra_body={"seed": [1]})

    def answer(request):
        sent.append(copy.deepcopy(request))
        return "Three." if request.messages[-1].role == "tool" else call("add", a=1, b=2)

    it = await bench(
        provider=ScriptedModel.from_function(answer), tools=[add], request_options=options, **settings
    )
    for _ in range(2):
        await it.chat.prompt("1 + 2?")
        options.extra_body["seed"].append(2)
    assert [*await requests_of(it.chat, 0), *await requests_of(it.chat, 1)] == sent
