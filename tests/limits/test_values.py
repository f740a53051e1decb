"""Whatever is accepted reads back, what cannot is refused, and damage stays in its conversation."""

import asyncio
import datetime
import json
import random
import sqlite3
import tracemalloc
from contextlib import closing, suppress

import pytest

from agents_kit import (
    AbortedError,
    Hooks,
    InvalidInputError,
    InvalidStateError,
    KitError,
    KnowledgeSource,
    Submit,
    ToolContext,
    open_agent,
    tool,
)
from agents_kit.routines import Event, Prompt, SendMessage
from providers_kit import RequestOptions, ToolCall
from providers_kit.testing import ScriptedModel, call
from storage_kit import Batch, SqliteStateStoreConfig, StateStore
from tests.support.systems import WINDOWS, not_on_windows

TEXTS = ["plain", "nul\0", "\ud800", "😀\u2028", "'\"\\", "x" * 5000]
DEEPEST = 85 if WINDOWS else 190
SCALARS = [*TEXTS, None, True, 0, -0.0, 0.1, 1e308, 2**64, -(10**400), 10**5000, float("nan"), float("inf")]


def nested(depth):
    value = None
    for level in range(depth):
        value = [value] if level % 2 else {"a": value}
    return value


def odd_value(chance, depth=0):
    match chance.randrange(7 if depth < 2 else 3):
        case 3:
            return nested(
                chance.choice([60, 150, DEEPEST - 2, DEEPEST - 1, DEEPEST, DEEPEST + 7, 220, 300, 3000])
            )
        case 4:
            return [odd_value(chance, depth + 1) for _ in range(chance.randrange(3))]
        case 5 | 6:
            keys = chance.sample([*TEXTS, "a", "b", "", 1], 2)
            return {key: odd_value(chance, depth + 1) for key in keys}
    return chance.choice(SCALARS)


class Ways:
    """Each way in takes a value, and gives a function that reads it from a conversation or workspace."""

    def __init__(self):
        self.value = None

        @tool(idempotent=True)
        async def act(context: ToolContext, how: str, value: object = None) -> str:
            if how == "notify":
                await context.notify("note", value=self.value)
            elif how == "ask":
                self.answer = await context.ask("What?", {})
            return "done"

        self.settings = {"tools": [act], "hooks": Hooks(before_tool=self._before_tool), "embedder": None}

    def model(self):
        return ScriptedModel.from_function(self._answer)

    def _answer(self, request):
        last = request.messages[-1]
        if last.role == "tool" or last.text == "hi":
            return "{}"
        arguments = {"how": last.text, **({"value": self.value} if last.text == "provider" else {})}
        return ToolCall(id="", name="act", arguments=arguments)

    def _before_tool(self, run, asked):
        return {"how": "hook", "value": self.value} if asked.arguments["how"] == "hook" else None

    async def _act(self, chat, how):
        await chat.prompt(how)
        if (result := (await chat.history())[-2]).is_error:
            raise InvalidInputError(result.text)

    async def context(self, space, chat, value):
        await chat.prompt("hi", context=value)
        return lambda found: found["runs"][0].context

    async def queued_context(self, space, chat, value):
        await chat.enqueue("hi", context=value)
        return lambda found: found["queued"][0].settings.context

    async def output_type(self, space, chat, value):
        await chat.enqueue("hi", output_type={"type": "object", "examples": [value]})
        return lambda found: found["queued"][0].settings.output_schema["examples"][0]

    async def extra_body(self, space, chat, value):
        await chat.enqueue("hi", request_options=RequestOptions(extra_body={"value": value}))
        self.value = json.loads(json.dumps(value))  # Keys are sent as text.
        return lambda found: found["queued"][0].settings.request_options.extra_body["value"]

    async def number(self, space, chat, value):
        self.value = number = value if type(value) in (int, float) else 1
        name = "timeout" if isinstance(number, float) else "token_budget"
        await chat.enqueue("hi", **{name: number})
        return lambda found: getattr(found["queued"][0].settings, name)

    async def submit(self, space, chat, value):
        [question] = (await chat.prompt("ask")).pending
        await chat.resolve_notification(question.id, Submit(value))
        return lambda found: self.answer

    async def notification(self, space, chat, value):
        await self._act(chat, "notify")
        self.value = json.loads(json.dumps(value), parse_constant=lambda _: None)
        return lambda found: found["notes"][0].data["value"]

    async def hook(self, space, chat, value):
        await self._act(chat, "hook")
        return lambda found: found["runs"][0].tool_calls[0].call.arguments["value"]

    async def provider(self, space, chat, value):
        await self._act(chat, "provider")
        return lambda found: found["runs"][0].tool_calls[0].call.arguments["value"]

    async def event(self, space, chat, value):
        await space.add_routine(
            chat.id, trigger=Event(chat.id), action=SendMessage("x"), conversation=chat.id
        )
        await space.emit_event(chat.id, value)
        return lambda found: found["notes"][0].data["payload"]


async def everything_in(chat):
    await chat.export("jsonl")
    await chat.export("markdown")
    if any(entry.decision == "submit" for entry in await chat.audit()):
        await chat.resume()
    notes = [note async for note in chat.notification_stream(follow=False)]
    return {"runs": await chat.list_runs(), "queued": await chat.queued(), "notes": notes}


@pytest.mark.parametrize("way", [name for name in vars(Ways) if not name.startswith(("_", "model"))])
async def test_whatever_is_accepted_reads_back_after_reopening(bench, way):
    ways, chance = Ways(), random.Random(way)
    first = await bench(provider=ways.model(), **ways.settings)
    chats, accepted = [], {}
    for value in [*SCALARS, nested(DEEPEST - 40), nested(220), *(odd_value(chance) for _ in range(20))]:
        chats.append(chat := await first.workspace.new_conversation())
        ways.value = value
        with suppress(KitError):
            reader = await getattr(ways, way)(first.workspace, chat, value)
            accepted[chat.id] = reader, ways.value
    await first.agent.shutdown()

    second = await bench(provider=ways.model(), **ways.settings)
    for chat in chats:
        found = await everything_in(await second.workspace.get_conversation(chat.id))
        if chat.id in accepted:
            reader, value = accepted[chat.id]
            assert repr(reader(found)) == repr(value)
    assert 10 < len(accepted) < len(chats)
    assert not (await second.agent.sql("FROM runs, tool_calls, decisions LIMIT 1")).schema.metadata


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
async def test_names_defaults_and_routines_read_back_or_are_refused(bench, text):
    agent, space, chat, _ = await bench()

    async def stored(agent, space):
        return await agent.list_workspaces(), await space.list_conversations(), await space.list_routines()

    made = []
    for make in (
        lambda: agent.new_workspace(text),
        lambda: agent.new_workspace("defaults", model=text, instructions=text),
        lambda: agent.new_workspace("root", root=f"/{text}"),
        lambda: space.new_conversation(text, title=text),
        lambda: chat.configure(instructions=text),
        lambda: space.add_routine(text, trigger=Event(text), action=Prompt(text, timeout=float("inf"))),
    ):
        with suppress(InvalidInputError):
            thing = await make()
            made.append(await thing.info() if hasattr(thing, "info") else thing)
    found = [item for items in await stored(*(await bench())[:2]) for item in items]
    assert made and all(item in found for item in made)


async def test_too_deep_or_too_large_is_refused_by_name_and_stores_nothing(bench):
    _, space, chat, _ = await bench()
    endless, deep_type = [], int
    endless += [endless, endless]
    for _ in range(220):
        deep_type = list[deep_type]
    for fields, cause in [
        ({"context": nested(220)}, f"deeper than {DEEPEST}"),
        ({"context": [[]] * 2_500_000}, "2,000,000 values"),
        ({"context": endless}, "2,000,000 values"),
        ({"output_type": {"items": nested(220)}}, f"deeper than {DEEPEST}"),
        ({"output_type": deep_type}, "output_type"),
        ({"request_options": RequestOptions(temperature=float("nan"))}, "nan"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            await chat.prompt("hi", **fields)
    with pytest.raises(InvalidInputError, match=f"deeper than {DEEPEST}"):
        await space.add_knowledge(KnowledgeSource(source_id="a", text="a", metadata={"a": nested(220)}))
    assert await chat.history() == []


async def test_notification_data_may_be_anything_that_has_a_json_form(bench):
    async def tell(context: ToolContext) -> str:
        await context.notify("due", on=datetime.date(2030, 1, 2), pair=(1, float("nan")), by={7: "a"})
        return "told"

    chat = (await bench(call("tell"), "ok", tools=[tell])).chat
    await chat.prompt("hi")
    [note, *_] = [note async for note in chat.notification_stream(follow=False)]
    assert note.data == {"on": "2030-01-02", "pair": [1, None], "by": {"7": "a"}}


async def test_the_tools_of_a_run_share_one_context_however_large(bench):
    def count(context: ToolContext) -> int:
        context.context["calls"] += 1
        return context.context["calls"]

    b = await bench(call("count"), call("count"), "ok", tools=[count])
    await b.chat.prompt("hi", context={"calls": 0, "padding": "x" * 10_000})
    assert (await b.chat.history())[-2].text == "2"


async def test_queued_contexts_take_memory_in_proportion_to_their_json(bench):
    context = [[] for _ in range(10_000)]
    writer, reader = (await bench()).chat, (await bench()).chat
    await writer.enqueue("warm up")
    await reader.queued()
    tracemalloc.start()
    try:
        for _ in range(10):
            await writer.enqueue("hi", context=context)
        queued = await reader.queued()
        assert queued[-1].settings.context == queued[-1].model_dump()["settings"]["context"] == context
        assert dict(queued[-1].settings)["context"] == context
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 2 * 3 * 10 * len(json.dumps(context))


async def rewrite(tmp_path, prefix, old, new):
    async with await StateStore.connect(SqliteStateStoreConfig(path=tmp_path / "store")) as store:
        puts = {key: value.replace(old, new) for key, value, _ in await store.scan(prefix) if old in value}
        assert puts
        await store.commit(Batch(puts=puts))


@pytest.mark.parametrize("depth", [220, 250])
@not_on_windows("No earlier release ran on Windows, where pydantic cannot write values this deep.")
async def test_a_too_deep_value_of_an_earlier_release_reads_again(bench, tmp_path, depth):
    ways = Ways()
    first = await bench(provider=ways.model(), **ways.settings)
    await first.chat.prompt("hi", context="DEEP", output_type={"type": "object", "examples": ["DEEP"]})
    await ways.submit(first.workspace, first.chat, "DEEP")
    await first.chat.enqueue("hi", context="DEEP")
    await first.agent.shutdown()
    await rewrite(tmp_path, "log/", b'"DEEP"', json.dumps(nested(depth)).encode())

    agent, space, chat, _ = await bench(provider=ways.model(), **ways.settings)
    queued = await chat.get_run((await chat.queued())[0].id)
    await chat.resume()
    await queued.wait()
    assert [run.context for run in await chat.list_runs()] == [nested(depth), None, nested(depth)]
    assert (await agent.sql("FROM runs")).num_rows == 3
    assert "hi" in await chat.export("markdown")
    await space.delete_conversation(chat.id)


@pytest.mark.parametrize("starter", ["resume", "worker"])
async def test_a_queued_prompt_too_deep_for_this_system_fails_and_lets_the_next_start(
    bench, tmp_path, starter
):
    first = await bench()
    ids = [await first.chat.enqueue("deep", output_type={"examples": ["DEEP"]}) for _ in range(2)]
    ids.append(await first.chat.enqueue("plain"))
    await first.agent.shutdown()
    await rewrite(tmp_path, "log/", b'"DEEP"', json.dumps(nested(150 if WINDOWS else 300)).encode())

    agent, _, chat, _ = await bench("ok")
    waits = asyncio.gather(*[(await chat.get_run(id)).wait() for id in ids], return_exceptions=True)
    starting = asyncio.create_task(chat.resume() if starter == "resume" else agent.work())
    *errors, reply = await waits
    assert all(isinstance(it, AbortedError) and f"{DEEPEST} levels" in str(it) for it in errors)
    assert (reply.output, await chat.queued()) == ("ok", [])
    await agent.shutdown()
    await starting


async def flip_bits(tmp_path, prefix, old, new):
    with closing(sqlite3.connect(tmp_path / "store/state.sqlite3")) as connection, connection:
        connection.execute("UPDATE entries SET value = ? WHERE key LIKE ?", (new, f"{prefix}%"))


@pytest.mark.parametrize("harm", [rewrite, flip_bits])
@pytest.mark.parametrize("prefix", ["log/{chat.id}", "conversation/{space.id}/{chat.id}"])
async def test_a_damaged_conversation_is_reported_and_stops_no_other(bench, tmp_path, caplog, prefix, harm):
    ways = Ways()
    _, space, chat, _ = await bench(provider=ways.model(), **ways.settings)
    sound = await space.conversation("sound")
    await chat.prompt("ask")
    waiting = (await sound.prompt("ask")).pending
    await harm(tmp_path, prefix.format(space=space, chat=chat), b"{", b"[")

    async with open_agent(tmp_path / "store", provider=ways.model(), **ways.settings) as agent:
        table = await agent.sql("SELECT conversation_id FROM runs")
        assert table.to_pylist() == [{"conversation_id": sound.id}]
        assert list(json.loads(table.schema.metadata[b"damaged"])) == [chat.id]
        caplog.clear()
        assert await agent.pending() == waiting
        assert f"{chat.id} is damaged" in caplog.text
        reports = {report.conversation_id: report.status for report in await agent.recover()}
        assert reports == {chat.id: "skipped", sound.id: "waiting"}
        space = await agent.get_workspace(space.id)
        [first] = await space.list_conversations(limit=1)
        assert first.id == (chat.id if prefix.startswith("log") else sound.id)
        assert "ask" in await (await space.get_conversation(sound.id)).export("markdown")
        with pytest.raises(InvalidStateError, match=chat.id):
            await (await space.get_conversation(chat.id)).export("jsonl")
