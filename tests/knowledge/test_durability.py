import asyncio
import itertools
import subprocess
import sys

import lancedb
import pytest

from agents_kit import AgentBuilder, AgentConfig, AgentStorage, ConflictError, IntegrationError, open_agent
from agents_kit.config import CustomAgentConfig
from providers_kit.testing import HashEmbedder, ScriptedModel
from storage_kit import Database, LanceDatabaseConfig, SqliteStateStoreConfig, StateStore
from tests.knowledge.helpers import GatedEmbedder, found, numbered, sources, whole_set
from tests.knowledge.writer import writers
from tests.support.systems import KILLED


async def rows_in_index(folder):
    [index] = folder.rglob("passages_*.lance")
    return await (await (await lancedb.connect_async(index.parent)).open_table(index.stem)).count_rows()


@pytest.mark.live
@pytest.mark.timeout(600)  # Four processes each import LanceDB, which is slow on a loaded machine.
async def test_processes_take_turns_and_a_killed_one_loses_little(agent, embedder, tmp_path):
    async with writers(4, tmp_path / "agent") as others:
        embedded = await asyncio.gather(*(other.ingest(50, "first") for other in others))
        assert sorted(embedded) == [0, 0, 0, 50] and await rows_in_index(tmp_path) == 50

        # Each of these ingests compacts the index and deletes the files that this reader was using.
        sizes = {"first": 50, "a": 140, "b": 150, "c": 160, "d": 170}
        racing = asyncio.gather(
            *(other.ingest(sizes[word], word) for other, word in zip(others, "abcd", strict=True))
        )
        while not racing.done():
            assert await whole_set(agent) in sizes.items()
            await asyncio.wait([racing], timeout=0.02)
        assert await racing == [140, 150, 160, 170]

        before = await whole_set(agent)
        assert await others[0].ingest(100, "fatal") is None
        assert await others[0].process.wait() == KILLED
    assert await whole_set(agent) == before
    embedder.embedded.clear()
    await agent.ingest_knowledge(numbered(100, "fatal"))
    assert len(embedder.embedded) <= 100 - 32
    assert await whole_set(agent) == ("fatal", 100) and await rows_in_index(tmp_path) == 100


async def build(store, embedder, database, agent_id=None):
    config, storage = AgentConfig(runtime=CustomAgentConfig(model="none")), AgentStorage(store)
    builder = (
        AgentBuilder.reopen(config, storage, agent_id) if agent_id else AgentBuilder.create(config, storage)
    )
    builder = builder.with_provider(ScriptedModel()).with_embedder(embedder)
    return await builder.with_knowledge_database(Database.from_config(database)).build()


@pytest.mark.parametrize("lands", [False, True])
async def test_a_fault_at_any_commit_leaves_the_old_set_or_the_new(tmp_path, lands):
    store = await StateStore.connect(SqliteStateStoreConfig(path=tmp_path / "state"))
    agent = await build(store, HashEmbedder(), LanceDatabaseConfig.directory(tmp_path / "index"))
    commit, commits_left = store.commit, 0

    async def failing_commit(batch):
        """From the fault on, nothing of the ingest is stored, as if its process had died."""
        nonlocal commits_left
        if not any(key.startswith("knowledge/") for key in batch.expects):
            await commit(batch)
            return
        commits_left -= 1
        if commits_left >= 0 or (lands and commits_left == -1):
            await commit(batch)
        if commits_left < 0:
            raise IntegrationError("The disk is gone.")

    outcomes = set()
    async with agent:
        await agent.ingest_knowledge(numbered(3, "old"))
        for fault in itertools.count():
            store.commit, commits_left = failing_commit, fault
            await asyncio.gather(agent.ingest_knowledge(numbered(2, "new")), return_exceptions=True)
            store.commit = commit
            word, count = await whole_set(agent)
            assert len(await agent.list_knowledge()) == count
            outcomes.add((word, count))
            await agent.ingest_knowledge(numbered(3, "old"))
            assert await whole_set(agent) == ("old", 3) and await rows_in_index(tmp_path) == 3
            assert len([entry for entry in await store.scan("knowledge/") if "/texts/" in entry.key]) == 3
            if commits_left >= 0:
                break
    assert outcomes == {("old", 3), ("new", 2)}


async def test_a_writer_that_was_taken_for_dead_cannot_publish(tmp_path):
    database = LanceDatabaseConfig.directory(tmp_path / "index")
    stores = [await StateStore.connect(SqliteStateStoreConfig(path=tmp_path / "state")) for _ in range(2)]
    gated = GatedEmbedder("n99")
    async with await build(stores[0], gated, database) as slow:
        async with await build(stores[1], HashEmbedder(), database, slow.id) as quick:
            stalled = asyncio.create_task(slow.ingest_knowledge(numbered(100, "stale")))
            await gated.reached.wait()
            stores[1].is_held = lambda owner: asyncio.sleep(0, False)
            await quick.ingest_knowledge(numbered(2, "fresh"))
        gated.gate.set()
        with pytest.raises(ConflictError, match="took over"):
            await stalled
        assert await whole_set(slow) == ("fresh", 2) and await rows_in_index(tmp_path) == 2


async def test_an_interrupted_rebuild_goes_on_where_it_stopped(tmp_path):
    async with open_agent(tmp_path, embedder=None) as agent:
        await agent.ingest_knowledge(numbered(100))
    gated = GatedEmbedder("item")
    async with open_agent(tmp_path, embedder=gated) as agent:
        embed = gated.embed

        async def stop_at_second_batch(texts):
            gated.word = "item" if len(gated.embedded) > 1 else "nothing"
            return await embed(texts)

        gated.embed = stop_at_second_batch
        rebuild = asyncio.create_task(agent.rebuild_knowledge())
        await gated.reached.wait()
        rebuild.cancel()
        await asyncio.wait([rebuild])
        assert len(await found(agent, "item")) == 100
        gated.gate.set()
        await agent.rebuild_knowledge()
        assert sum("item" in text for text in gated.embedded) == 100
        assert await whole_set(agent) == ("item", 100) and await rows_in_index(tmp_path) == 100


async def test_updates_do_not_pile_up_on_disk(agent, tmp_path):
    for number in range(60):
        await agent.add_knowledge(sources(note=f"version {number}"))
    [index] = tmp_path.rglob("passages_*.lance")
    assert len(list(index.rglob("*.manifest"))) <= 52 and len(list(index.glob("data/*"))) <= 30


def test_an_agent_without_knowledge_imports_nothing_heavy(tmp_path):
    script = f"""
import asyncio, sys
from agents_kit import open_agent
from providers_kit.testing import ScriptedModel

async def main():
    async with open_agent({str(tmp_path)!r}, model="m", provider=ScriptedModel("Hello.")) as agent:
        chat = await (await agent.workspace("w")).conversation("c")
        await chat.prompt("Hello?")
        assert await chat.search_knowledge("anything") == []

asyncio.run(main())
heavy = {{"lancedb", "pyarrow", "numpy", "onnxruntime", "tokenizers", "huggingface_hub", "psycopg"}}
print(*heavy & set(sys.modules))
"""
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""
    )
