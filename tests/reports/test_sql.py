import asyncio
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from agents_kit import (
    AbortedError,
    AgentBuilder,
    AgentConfig,
    AgentStorage,
    Allow,
    ClosedError,
    Deny,
    InvalidInputError,
    KnowledgeSource,
    open_agent,
    tool,
)
from agents_kit.tools import delegate_tool
from providers_kit import AssistantMessage, Text, Usage
from providers_kit.testing import ScriptedModel, call
from storage_kit import SqliteStateStoreConfig, StateStore
from tests.agent.helpers import Door
from tests.routines.helpers import VirtualStore

VIEWS = [
    "workspaces",
    "conversations",
    "runs",
    "messages",
    "tool_calls",
    "decisions",
    "sources",
    "jobs",
    "steps",
]
ENDLESS = "SELECT sum(hash(i)) FROM range(1000000000000000) t(i)"


@tool(approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return f"Refunded {order}."


def look_up(order: str) -> str:
    """Find an order."""
    raise KeyError(order)


def costing(tokens, part):
    part = Text(text=part) if isinstance(part, str) else part
    return AssistantMessage(content=(part,), usage=Usage(input_tokens=tokens, output_tokens=1))


def opened(folder, *steps, **settings):
    return open_agent(folder, provider=ScriptedModel(*steps), embedder=None, **settings)


@pytest.fixture
async def store(tmp_path):
    async with await StateStore.connect(SqliteStateStoreConfig(path=tmp_path / "store")) as real:
        yield VirtualStore(real)


@pytest.fixture(
    params=[
        "tmp_path",
        *(pytest.param(url, marks=pytest.mark.live) for url in ("postgres_url", "pooled_url")),
    ]
)
def location(request):
    return request.getfixturevalue(request.param)


async def built_on(store, *steps, tools=()):
    builder = AgentBuilder.create(AgentConfig(), AgentStorage(store))
    return await builder.with_provider(ScriptedModel(*steps)).with_toolset(tools).build()


async def chat_in(agent, name="chat"):
    return await (await agent.workspace("desk")).conversation(name)


async def rows(agent, query, parameters=None):
    return [tuple(row.values()) for row in (await agent.sql(query, parameters)).to_pylist()]


async def test_an_empty_store_has_the_documented_views_and_columns(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "sql-views.md").read_text("utf-8")
    async with opened(tmp_path) as agent:
        assert await rows(agent, "SHOW TABLES") == [(view,) for view in sorted(VIEWS)]
        for view in VIEWS:
            table = await agent.sql(f"FROM {view}")
            section = page.split(f"### `{view}`")[1].split("\n#")[0]
            documented = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| ([^|]+)", section, re.MULTILINE)))
            assert (table.num_rows, sorted(table.column_names)) == (0, sorted(documented))


async def test_calls_and_decisions_show_what_became_of_each(location):
    calls = [call("refund", order="1"), call("refund", order="2"), call("look_up", order="3")]
    async with opened(location, calls, "Done.", tools=[refund, look_up]) as agent:
        chat = await chat_in(agent)
        first, second = (await chat.prompt("Refund both.", context={"customer": "ada"})).pending
        assert await rows(agent, "SELECT status, ended_at, output FROM runs") == [("waiting", None, None)]
        assert await rows(agent, "SELECT count(*) FROM tool_calls WHERE status = 'waiting'") == [(2,)]

        await chat.resolve_notification(first.id, Allow(), by="grace")
        await chat.resolve_notification(second.id, Deny(reason="Too late."), by="grace")
        await chat.resume()

        assert await rows(agent, "SELECT arguments->>'order', status, seconds >= 0 FROM tool_calls") == [
            ("1", "completed", True),
            ("2", "denied", None),
            ("3", "failed", True),
        ]
        decided = "SELECT subject, decision, reason FROM decisions WHERE decided_by = 'grace'"
        assert await rows(agent, decided) == [("refund", "allow", None), ("refund", "deny", "Too late.")]
        [(*run, started)] = await rows(
            agent, "SELECT output, model_calls, tool_calls, context->>'customer', started_at FROM runs"
        )
        assert run == ["Done.", 2, 3, "ada"]
        assert timedelta(seconds=-1) < datetime.now(UTC) - started < timedelta(minutes=5)
        assert await rows(agent, "SELECT role FROM messages") == [(m.role,) for m in await chat.history()]


async def test_forks_undo_and_compaction_count_each_run_once(location):
    steps = [costing(1, "A"), costing(10, "B"), costing(100, "C"), costing(1000, "D"), "Summary."]
    query = (
        "SELECT c.name, prompt, undone, input_tokens FROM runs "
        "JOIN conversations c ON c.id = conversation_id ORDER BY input_tokens"
    )
    async with opened(location, *steps) as agent:
        chat = await chat_in(agent)
        await chat.prompt("a " * 500)
        await chat.prompt("b")
        fork = await chat.fork("fork")
        await chat.fork("idle fork")
        await chat.undo()
        await chat.prompt("c")
        await fork.prompt("d")
        assert (await chat.compact()).compacted_turns

        a, c, d = ("a " * 500, False, 1), ("chat", "c", False, 100), ("fork", "d", False, 1000)
        assert await rows(agent, query) == [("chat", *a), ("chat", "b", True, 10), c, d]

        await (await agent.workspace("desk")).delete_conversation(chat.id)
        assert await rows(agent, query) == [("fork", *a), ("fork", "b", False, 10), d]


async def test_redo_brings_a_run_back(location):
    async with opened(location, "A", "B") as agent:
        chat = await chat_in(agent)
        await chat.prompt("a")
        await chat.prompt("b")
        for move, undone in [(chat.undo, "b"), (chat.undo, "ab"), (chat.redo, "b"), (chat.redo, "")]:
            await move()
            assert await rows(agent, "SELECT prompt FROM runs WHERE undone") == [(p,) for p in undone]


async def test_delegated_tokens_are_counted_once(location):
    steps = [costing(1, call("helper", task="Look.")), costing(10, "Seen."), costing(100, "Done.")]
    async with opened(location, *steps, tools=[delegate_tool("helper", instructions="Help.")]) as agent:
        reply = await (await chat_in(agent)).prompt("Go.")
        assert await rows(agent, "SELECT prompt, total_tokens, delegated_tokens FROM runs ORDER BY 1") == [
            ("Go.", 103, 11),
            ("Look.", 11, 0),
        ]
        assert await rows(agent, "SELECT sum(total_tokens) FROM messages") == [(reply.usage.total_tokens,)]


@pytest.mark.parametrize("view", ["list_runs", "sql", "diagnose"])
async def test_a_run_whose_owner_finishes_and_leaves_meanwhile_is_not_called_interrupted(store, view):
    door = Door()
    async with await built_on(store, call("hold"), "Done.", tools=[door.tool]) as owner:
        run = await (await chat_in(owner)).start("Go.")
        await door.entered.wait()

        async def gone_by_the_answer(_):
            door.opened.set()
            await run.wait()
            return False

        store.is_held = gone_by_the_answer
        async with await AgentBuilder.reopen(AgentConfig(), AgentStorage(store), owner.id).build() as reader:
            if view == "list_runs":
                assert [info.status for info in await (await chat_in(reader)).list_runs()] == ["running"]
            elif view == "sql":
                assert await rows(reader, "SELECT status FROM runs") == [("running",)]
            else:
                assert await reader.diagnose() == []
        assert door.opened.is_set()


async def test_an_aborted_tool_has_an_unknown_outcome(store):
    started = asyncio.Event()

    async def hang() -> None:
        """Never return."""
        started.set()
        await asyncio.Event().wait()

    async def nobody_lives(owner):
        return False

    async with await built_on(store, call("hang"), tools=[hang]) as agent:
        chat = await chat_in(agent)
        run = await chat.start("Go.")
        await started.wait()
        query = "SELECT r.status, t.status FROM runs r JOIN tool_calls t ON run_id = r.id"
        assert await rows(agent, query) == [("running", "started")]
        store.is_held = nobody_lives  # To other agents, it is as if its process had died.
        async with await AgentBuilder.reopen(AgentConfig(), AgentStorage(store), agent.id).build() as other:
            assert await rows(other, query) == [("interrupted", "started")]
            [listed] = await (await chat_in(other)).list_runs()
            assert listed.status == "interrupted"
        await chat.abort()
        with pytest.raises(AbortedError):
            await run.wait()
        assert await rows(agent, query) == [("aborted", "outcome_unknown")]


async def test_sources_and_citations_on_lance():
    async with opened(":memory:", "Thirty days.") as agent:
        desk = await agent.workspace("desk")
        policy = KnowledgeSource(source_id="policy", text="Refunds take 30 days.", metadata={"year": 2025})
        await desk.ingest_knowledge([policy])
        await (await desk.conversation("chat")).prompt("Refunds?")
        assert await rows(agent, "SELECT source_id, scope, workspace_id, metadata->>'year' FROM sources") == [
            ("policy", "workspace", desk.id, "2025")
        ]
        assert await rows(agent, "SELECT citations FROM runs") == [(["policy"],)]


async def test_views_are_found_however_they_are_named_and_hold_one_agent(location):
    text = "'; DROP TABLE runs; --"
    async with opened(location, "A") as agent, opened(location, name="other") as other:
        await (await chat_in(agent)).prompt(text)
        await agent.suspend()
        for query, parameters in [
            ('SELECT prompt FROM "RUNS" WHERE prompt = ?', [text]),
            ("WITH r AS (FROM main.runs) SELECT (SELECT prompt FROM r WHERE prompt = $p);", {"p": text}),
            ("SELECT prompt FROM query_table(?)", ("runs",)),
            ("SELECT min FROM (SUMMARIZE runs) WHERE column_name = 'prompt'", None),
        ]:
            assert await rows(agent, query, parameters) == [(text,)]
        assert await rows(other, "FROM runs") == []


async def test_only_the_named_views_are_read(store):
    async with await built_on(store, "A") as agent:
        await (await chat_in(agent)).prompt("a")
        store.reads.clear()
        assert await rows(agent, "SELECT count(*) AS runs FROM conversations") == [(1,)]
        assert store.reads and not [key for key in store.reads if key.startswith(("log/", "knowledge/"))]


async def test_bad_queries_get_one_clear_line_and_touch_no_file(tmp_path):
    secret, copy = tmp_path / "secret.csv", tmp_path / "copy.csv"
    secret.write_text("a\n1\n")
    async with opened(tmp_path / "store") as agent:
        for arguments, remedy in [
            (["DROP VIEW runs"], "read-only"),
            (["SELECT 1; SELECT 2"], "exactly one"),
            ([""], "exactly one"),
            ([f"COPY runs TO '{copy}'"], "read-only"),
            ([f"FROM read_csv('{secret}')"], "cannot reach files"),
            (["FROM secret"], "The views are: workspaces"),
            (["SELECT nothing FROM runs"], "nothing"),
            (["SELEC 1"], "syntax"),
            (["SELECT ?"], "parameter"),
            (["SELECT ?", [object()]], "failed"),
            (["SELECT ?", "text"], "as a list"),
            ([None], "as a string"),
        ]:
            with pytest.raises(InvalidInputError, match=remedy) as caught:
                await agent.sql(*arguments)
            assert "\n" not in str(caught.value)
    assert not copy.exists()


async def test_cancelling_or_shutting_down_stops_a_query(tmp_path):
    agent = await opened(tmp_path, lifecycle_timeout=0.3)
    await agent.sql("SELECT 1")
    for patience in (0.001, 0.2):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(agent.sql(ENDLESS), patience)
    endless = asyncio.create_task(agent.sql(ENDLESS))
    assert await rows(agent, "SELECT 1") == [(1,)]
    await agent.shutdown()
    for query in (endless, agent.sql("SELECT 1")):
        with pytest.raises(ClosedError):
            await query
