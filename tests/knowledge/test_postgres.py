"""An agent whose state and knowledge are in one PostgreSQL server, reached directly and through a pooler."""

import asyncio
import secrets
import subprocess
import sys

import pytest

from agents_kit import InvalidConfigError, InvalidStateError, open_agent
from providers_kit.testing import HashEmbedder
from storage_kit import PostgresStateStoreConfig, SqliteStateStoreConfig, StateStore
from tests.knowledge import test_filters as filters
from tests.knowledge import test_ingest, test_search
from tests.knowledge.helpers import found, numbered, sources, whole_set
from tests.knowledge.writer import writers
from tests.support.systems import KILLED

pytestmark = pytest.mark.live

test_words_are_found_in_any_script = test_search.test_words_are_found_in_any_script
test_any_query_is_plain_text = test_search.test_any_query_is_plain_text
test_a_hit_carries_its_place = test_search.test_a_hit_carries_its_place
test_filters = test_search.test_filters
test_operators = filters.test_operators
test_ranges_over_many_values = filters.test_a_range_over_many_values_applies_before_the_limit
test_a_search_sees_one_whole_set = test_search.test_a_search_sees_one_whole_set_while_they_are_switched
test_only_changed_passages_are_embedded = test_ingest.test_only_changed_passages_are_embedded
test_collections_are_changed_one_at_a_time = test_ingest.test_collections_are_changed_one_at_a_time
test_awkward_ids_and_text_are_stored = test_ingest.test_awkward_ids_and_text_are_stored
test_a_cancelled_ingest = test_ingest.test_a_cancelled_ingest_shows_nothing_and_keeps_its_embeddings


def opened(location, **options):
    return open_agent(location, **{"embedder": HashEmbedder(), **options})


@pytest.fixture
async def agent(any_postgres_url, embedder):
    async with opened(any_postgres_url, embedder=embedder) as agent:
        yield agent


@pytest.fixture
def plain_user_url(postgres_server, postgres_url):
    """For a user who may create tables, but not the extension."""
    name = f"user_{secrets.token_hex(6)}"
    grants = f"CREATE USER {name} PASSWORD '{postgres_server.password}'; GRANT ALL ON SCHEMA public TO {name}"
    postgres_server.execute(grants, postgres_url)
    return postgres_url.replace("//kit:", f"//{name}:")


async def tables(sql):
    return [name for (name,) in await sql("SELECT tablename FROM pg_tables WHERE tablename ~ 'passages'")]


async def rows_in_index(sql):
    [table] = await tables(sql)
    [(count,)] = await sql(f"SELECT count(*) FROM {table}")
    return count


async def test_workspaces_are_apart_and_a_deleted_one_leaves_no_rows(agent, sql):
    doomed, other = await agent.workspace("doomed"), await agent.workspace("other")
    await other.ingest_knowledge(sources(other="fact"))
    [alone] = await other.search_knowledge("fact")
    await doomed.ingest_knowledge(numbered(20, "fact"))
    await (await doomed.conversation("chat")).add_knowledge(sources(chat="fact"))
    assert await other.search_knowledge("fact") == [alone]
    assert len(await found(doomed, "fact", mode="hybrid")) == 20
    report = await agent.delete_workspace(id=doomed.id, expected_revision=1)
    assert not report.left and await rows_in_index(sql) == 1


@pytest.mark.timeout(300)
async def test_processes_take_turns_and_a_killed_one_loses_little(agent, embedder, any_postgres_url, sql):
    async with writers(3, any_postgres_url) as others:
        embedded = await asyncio.gather(*(other.ingest(50, "first") for other in others))
        assert sorted(embedded) == [0, 0, 50]
        sizes = {"first": 50, "a": 140, "b": 150, "c": 160}
        racing = asyncio.gather(
            *(other.ingest(sizes[word], word) for other, word in zip(others, "abc", strict=True))
        )
        while not racing.done():
            assert await whole_set(agent) in sizes.items()
        assert await racing == [140, 150, 160]
        before = await whole_set(agent)
        assert await others[0].ingest(100, "fatal") is None
        assert await others[0].process.wait() == KILLED
    assert await whole_set(agent) == before
    embedder.embedded.clear()
    await agent.ingest_knowledge(numbered(100, "fatal"))
    assert len(embedder.embedded) <= 100 - 32
    assert await whole_set(agent) == ("fatal", 100) and await rows_in_index(sql) == 100


async def test_a_rebuild_changes_the_embedder_and_mends_a_lost_table(any_postgres_url, sql):
    async with opened(any_postgres_url, embedder=None) as agent:
        await agent.ingest_knowledge(numbered(3))
    async with opened(any_postgres_url) as agent:
        with pytest.raises(InvalidConfigError, match="rebuild_knowledge"):
            await agent.search_knowledge("item")
        await agent.rebuild_knowledge()
        assert await whole_set(agent) == ("item", 3)
    [table] = await tables(sql)
    await sql(f"DROP TABLE {table}")
    async with opened(any_postgres_url) as agent:
        with pytest.raises(InvalidStateError, match="rebuild_knowledge"):
            await agent.search_knowledge("item")
        await agent.rebuild_knowledge()
        assert await whole_set(agent) == ("item", 3) and await rows_in_index(sql) == 3


async def test_an_index_that_lies_elsewhere_stays_there_until_it_is_moved(postgres_url, sql, tmp_path):
    async with opened(postgres_url) as early:
        async with opened(postgres_url, knowledge=tmp_path) as agent:
            await agent.ingest_knowledge(numbered(3))
        for call in (
            early.search_knowledge("item"),
            early.add_knowledge(numbered(1)),
            early.rebuild_knowledge(),
        ):
            with pytest.raises(InvalidConfigError, match=r"outside its own database.*knowledge="):
                await call
        assert await tables(sql) == await sql("SELECT 1 FROM pg_extension WHERE extname = 'vector'") == []
        async with opened(postgres_url, knowledge=postgres_url) as agent:
            await agent.rebuild_knowledge()
        assert await whole_set(early) == ("item", 3)
    assert not list(tmp_path.glob("*.lance"))


async def test_the_index_is_found_by_another_address(postgres_url, pooled_url, sql):
    async with opened(postgres_url) as agent:
        await (await agent.workspace("w")).ingest_knowledge(numbered(3))
    async with opened(pooled_url) as agent:
        workspace = await agent.workspace("w")
        assert await whole_set(workspace) == ("item", 3)
    async with opened(postgres_url) as agent:
        report = await agent.delete_workspace(id=workspace.id, expected_revision=1)
    assert not report.left and await rows_in_index(sql) == 0


async def test_the_rebuild_of_a_backup_leaves_the_index_to_the_original(postgres_url, tmp_path, caplog):
    async with opened(postgres_url) as original:
        await original.ingest_knowledge(numbered(3))
        async with await StateStore.connect(PostgresStateStoreConfig(url=postgres_url)) as store:
            await store.backup(tmp_path)
        async with opened(tmp_path) as copy:
            await copy.rebuild_knowledge()
            assert await whole_set(copy) == await whole_set(original) == ("item", 3)
    assert "leave that index to the original" in caplog.text


async def test_a_store_notes_the_place_of_its_index_without_credentials(postgres_url, sql, tmp_path):
    async with opened(tmp_path, knowledge=f"{postgres_url}?application_name=private") as agent:
        workspace = await agent.workspace("w")
        await workspace.ingest_knowledge(numbered(3))
    async with await StateStore.connect(SqliteStateStoreConfig(path=tmp_path)) as store:
        [place] = await store.scan("knowledge/places/")
    assert b"postgresql://127.0.0.1" in place.value
    assert not any(word in place.value for word in (b"s3cret", b"kit:", b"private"))
    async with opened(tmp_path) as agent:
        report = await agent.delete_workspace(id=workspace.id, expected_revision=1)
        assert "out of reach" in report.left[workspace.id]
    async with opened(tmp_path, knowledge=postgres_url) as agent:
        await agent.recover()
    assert await rows_in_index(sql) == 0


async def test_an_index_in_a_schema_out_of_sight_is_not_taken_for_erased(any_postgres_url, sql, tmp_path):
    await sql("CREATE SCHEMA apart")
    in_schema = f"{any_postgres_url}?options=-csearch_path%3Dapart"
    async with opened(tmp_path, knowledge=in_schema) as agent:
        workspace = await agent.workspace("w")
        await workspace.ingest_knowledge(numbered(3))
        assert await whole_set(workspace) == ("item", 3)
    async with opened(tmp_path, knowledge=any_postgres_url) as agent:
        report = await agent.delete_workspace(id=workspace.id, expected_revision=1)
        assert "out of reach" in report.left[workspace.id]


async def test_a_missing_extension_is_named_and_may_then_be_put_in_any_schema(plain_user_url, embedder, sql):
    async with opened(plain_user_url, embedder=embedder) as agent:
        assert await agent.search_knowledge("item") == []
        with pytest.raises(InvalidConfigError, match=r"pgvector.*CREATE EXTENSION.*knowledge="):
            await agent.ingest_knowledge(numbered(3))
        await sql('CREATE SCHEMA "Add-ons"; CREATE EXTENSION vector SCHEMA "Add-ons"')
        with pytest.raises(InvalidConfigError, match=r"pgvector.*USAGE.*knowledge="):
            await agent.ingest_knowledge(numbered(3))
        assert embedder.embedded == []
        await sql('GRANT USAGE ON SCHEMA "Add-ons" TO PUBLIC')
        for count in (3, 4):
            await agent.ingest_knowledge(numbered(count))
            assert await whole_set(agent) == ("item", count)


def test_lancedb_is_not_imported(postgres_url):
    script = """
import asyncio, sys
from agents_kit import KnowledgeSource, open_agent

async def main():
    async with open_agent(sys.argv[1], embedder=None) as agent:
        await agent.add_knowledge(KnowledgeSource(source_id="a", text="apple"))
        assert await agent.search_knowledge("apple")

asyncio.run(main())
print(*{"lancedb", "pyarrow"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script, postgres_url]).strip() == b""


async def test_the_first_search_of_a_process_waits_out_an_outage(postgres_server, postgres_url):
    async with opened(postgres_url) as agent:
        await agent.add_knowledge(sources(fruit="pears"))
    allow = f"ALTER DATABASE {postgres_url.rpartition('/')[2]} ALLOW_CONNECTIONS "
    async with opened(postgres_url) as agent:
        await asyncio.to_thread(postgres_server.execute, f"{allow} false")
        search = asyncio.create_task(found(agent, "pears"))
        await asyncio.wait([search], timeout=0.5)
        await asyncio.to_thread(postgres_server.execute, f"{allow} true")
        assert await search == ["fruit"]
