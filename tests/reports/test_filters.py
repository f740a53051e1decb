"""A filter changes what is read, and never the result."""

import asyncio
import shutil
from collections import Counter
from datetime import UTC, datetime
from random import Random

import duckdb
import pytest

from agents_kit import AgentBuilder, AgentConfig, AgentStorage, KnowledgeSource, open_agent
from providers_kit.testing import ScriptedModel
from storage_kit import Batch, PostgresStateStoreConfig, SqliteStateStoreConfig, StateStore
from tests.release.samples import STORES
from tests.reports.histories import DAY, Clock, CountingStore, agent_on, live_through
from tests.reports.queries import SHAPES, RandomQuery
from tests.reports.test_sql import VIEWS, rows


@pytest.fixture
async def store(tmp_path):
    async with await StateStore.connect(SqliteStateStoreConfig(path=tmp_path / "store")) as real:
        yield CountingStore(real)


def over_all_rows(tables, queries):
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        for view, table in tables.items():
            connection.register(view, table)
        return [
            connection.sql(query.text, params=query.parameters).project("*").to_arrow_table()
            for query in queries
        ]


def unordered(table):
    return Counter(map(repr, table.to_pylist()))


async def check_random_queries(agent, store, random, shapes):
    """Returns the share of them that had rows, although they left records unread."""
    tables = {view: await agent.sql(f"FROM {view}") for view in VIEWS}
    store.forget()
    await agent.sql("FROM runs")
    all_records, narrowed = len(store.records()), 0
    queries = await asyncio.to_thread(lambda: [RandomQuery(random, shape, tables) for shape in shapes])
    for query, expected in zip(queries, await asyncio.to_thread(over_all_rows, tables, queries), strict=True):
        store.forget()
        found = await agent.sql(query.text, query.parameters)
        assert unordered(found) == unordered(expected), (query.text, query.parameters)
        narrowed += bool(found.num_rows and 0 < len(store.records()) < all_records)
    return narrowed / len(queries)


@pytest.mark.parametrize("seed", range(2))
async def test_random_queries_give_what_they_give_over_all_rows(store, monkeypatch, seed):
    random = Random(seed)
    async with agent_on(store) as agent:
        await live_through(agent, Clock(monkeypatch, days_ago=30), random, steps=70)
        assert await check_random_queries(agent, store, random, SHAPES * 2) > 0.1


@pytest.mark.live
async def test_the_same_holds_on_postgres(any_postgres_url, monkeypatch):
    random = Random(3)
    config = PostgresStateStoreConfig(url=any_postgres_url)
    async with await StateStore.connect(config) as real, agent_on(store := CountingStore(real)) as agent:
        await live_through(agent, Clock(monkeypatch, days_ago=30), random, steps=50)
        assert await check_random_queries(agent, store, random, SHAPES) > 0
        await check_many_conversations(agent, store)


async def test_the_same_holds_on_a_released_store(tmp_path):
    await asyncio.to_thread(shutil.unpack_archive, STORES / "1" / "sqlite.zip", tmp_path)
    async with await StateStore.connect(SqliteStateStoreConfig(path=tmp_path / "store")) as real:
        storage = AgentStorage(store := CountingStore(real))
        [stored] = await storage.list_agents()
        async with await AgentBuilder.reopen(AgentConfig(), storage, stored.id).build() as agent:
            assert await check_random_queries(agent, store, Random(4), SHAPES) > 0


async def test_a_filter_on_a_place_reads_nothing_of_other_places(store):
    async with agent_on(store) as agent:
        north, south = await agent.workspace("north"), await agent.workspace("south")
        chats = [await desk.conversation(name) for desk in (north, south) for name in ("ann", "bob's")]
        for chat in chats:
            await chat.prompt("look_up")
        a, b, c, d = (chat.id for chat in chats)
        joined = "FROM runs JOIN conversations c ON c.id = conversation_id"
        for query, parameters, needed in [
            ("FROM runs WHERE conversation_id = ?", [a], {a}),
            ("FROM messages WHERE text <> 'é?' AND conversation_id IN ($2, $1)", [a, d], {a, d}),
            ("FROM tool_calls WHERE conversation_id = ANY($Ids)", {"ids": [b, c]}, {b, c}),
            ("FROM runs WHERE conversation_id IN ?", [[b, "a/\0" * 999]], {b}),
            ("FROM runs WHERE workspace_id = ? AND status = 'completed'", [south.id], {c, d}),
            ("FROM runs WHERE workspace_id <> ?", [south.id], {a, b}),
            ("FROM runs WHERE workspace_id = ? OR conversation_id = ?", [south.id, a], {a, c, d}),
            ("WITH r AS (SELECT conversation_id AS chat FROM runs) FROM r WHERE chat = ?", [a], {a}),
            ("FROM runs r JOIN messages m USING (conversation_id) WHERE r.conversation_id = ?", [a], {a}),
            (f"{joined} WHERE c.name = ?", ["bob's"], {b, d}),
            (f"{joined} JOIN workspaces w ON w.id = c.workspace_id WHERE w.name = 'north'", [], {a, b}),
            ("FROM conversations c LEFT JOIN runs ON c.id = conversation_id WHERE name = 'ann'", [], {a, c}),
            ("FROM runs WHERE workspace_id = (SELECT id FROM workspaces WHERE name = 'south')", [], {c, d}),
            (
                "FROM runs WHERE conversation_id IN (SELECT id FROM conversations WHERE name = 'ann')",
                [],
                {a, c},
            ),
            ("FROM runs WHERE conversation_id = ?", [None], set()),
            ("DESCRIBE runs", [], set()),
        ]:
            store.forget()
            await agent.sql(query, parameters)
            assert store.journals() == needed, query

        store.forget()
        await agent.sql("FROM runs WHERE workspace_id = ? AND conversation_id = ?", [north.id, a])
        assert store.calls == 3


async def test_a_filter_on_time_reads_one_record_of_an_older_conversation_and_none_of_a_newer(
    store, monkeypatch
):
    async with agent_on(store) as agent:
        desk, clock = await agent.workspace("desk"), Clock(monkeypatch, days_ago=30)
        for name in ("revived", "old", "wanted", "new"):
            await (await desk.conversation(name)).prompt("look_up")
            if name == "wanted":
                await (await desk.conversation("revived")).prompt("hello")
                day = datetime.fromtimestamp(clock.time, UTC).date()
            clock.time += 7 * DAY
        old, new = [(await desk.conversation(name)).id for name in ("old", "new")]
        for filter, parameters in [
            ("started_at BETWEEN now() - INTERVAL 17 DAY AND now() - INTERVAL 15 DAY", []),
            ("started_at::DATE = ?", [day]),
            ("date_trunc('day', ended_at) = ?", [str(day)]),
            ("started_at AT TIME ZONE 'Asia/Tokyo' BETWEEN $1 - 1 AND $1 + 2", [day]),
        ]:
            store.forget()
            assert await rows(agent, f"SELECT count(*) FROM runs WHERE {filter}", parameters) == [(2,)]
            records = Counter(key.split("/")[1] for key in store.records())
            assert (records[old], records[new]) == (1, 0), filter


async def test_a_record_from_a_clock_that_ran_ahead_is_found(store, monkeypatch):
    async with agent_on(store) as agent:
        clock = Clock(monkeypatch, days_ago=1)
        chat, start = await (await agent.workspace("desk")).conversation("chat"), clock.time
        for prompt, offset in [("behind", -3000), ("ahead", DAY + 3000), ("on time", DAY)]:
            clock.time = start + offset
            await chat.prompt(prompt)
        query = "SELECT prompt FROM runs WHERE started_at {} to_timestamp(?)"
        assert await rows(agent, query.format(">"), [start + DAY + 2000]) == [("ahead",)]
        assert await rows(agent, query.format("<"), [start - 2000]) == [("behind",)]


async def test_what_a_deleted_conversation_left_stays_with_its_oldest_fork(store, monkeypatch):
    async with agent_on(store) as agent:
        desk, clock = await agent.workspace("desk"), Clock(monkeypatch, days_ago=30)
        parent = await desk.conversation("parent")
        await parent.prompt("first")
        clock.time += 10 * DAY
        older = await parent.fork("older")
        await parent.prompt("second")
        younger = await parent.fork("younger")
        await desk.delete_conversation(parent.id)

        query = "SELECT prompt FROM runs WHERE conversation_id = ?"
        assert await rows(agent, query, [older.id]) == [("first",)]
        assert await rows(agent, query, [younger.id]) == [("second",)]
        early = "SELECT conversation_id FROM runs WHERE started_at < now() - INTERVAL 25 DAY"
        assert await rows(agent, early) == [(older.id,)]


async def check_many_conversations(agent, store):
    desks = [await agent.workspace(f"desk {number}") for number in range(5)]
    chats = [await desk.new_conversation() for _ in range(80) for desk in desks]
    await asyncio.gather(*(chat.prompt("many") for chat in chats))

    store.forget()
    found = await rows(agent, "SELECT conversation_id FROM runs WHERE prompt = 'many'")
    assert found == [(chat.id,) for start in range(5) for chat in chats[start::5]]
    assert store.calls < 200 and store.most_at_once >= 8
    everything = len(store.keys)

    store.forget()
    assert await rows(agent, "SELECT count(*) FROM runs WHERE workspace_id = ?", [desks[2].id]) == [(80,)]
    assert store.most_at_once >= 8 and len(store.keys) < everything / 4
    return chats


async def test_many_conversations_take_few_round_trips_and_damage_hides_only_its_own(store):
    async with agent_on(store) as agent:
        chats = await check_many_conversations(agent, store)
        broken, sound = chats[203], chats[204]
        await store.commit(Batch(puts={f"log/{broken.id}/0000000002": b"{"}))
        for filter in ("true", "started_at > now() - INTERVAL 1 DAY"):
            table = await agent.sql(f"FROM runs WHERE {filter}")
            assert table.num_rows == 399 and broken.id.encode() in table.schema.metadata[b"damaged"]
        table = await agent.sql("FROM runs WHERE conversation_id = ?", [sound.id])
        assert (table.num_rows, table.schema.metadata) == (1, None)


async def test_sources_are_found_by_their_place(tmp_path):
    async with open_agent(tmp_path, provider=ScriptedModel(), embedder=None) as agent:
        desks = [await agent.workspace(name) for name in ("north", "south")]
        chats = [await desk.conversation("chat") for desk in desks]
        for number, owner in enumerate([*desks, *chats]):
            await owner.add_knowledge(KnowledgeSource(source_id=str(number), text="A note."))
        query = "SELECT source_id FROM sources WHERE {}_id = ?"
        assert await rows(agent, query.format("workspace"), [desks[1].id]) == [("1",), ("3",)]
        assert await rows(agent, query.format("conversation"), [chats[0].id]) == [("2",)]
