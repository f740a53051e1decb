"""Deleting costs in proportion to what is deleted, and leaves none of it."""

import asyncio
import random
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from agents_kit import AgentBuilder, AgentConfig, AgentStorage
from providers_kit.testing import ScriptedModel
from storage_kit import Batch
from tests.erasure.helpers import opened, plant, planted, raw


def bytes_moved():
    counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counts["rchar"]), int(counts["wchar"])


async def cost_of_deleting(store, count, one_by_one):
    async with opened(store) as agent:
        workspace = await agent.workspace("main")
        chats = await asyncio.gather(*(workspace.new_conversation() for _ in range(count)))
        await asyncio.gather(*(chat.prompt(plant(n) * (1 + n % 40)) for n, chat in enumerate(chats)))
        assert len(planted(store)) == count
        before = bytes_moved()
        if one_by_one:
            for chat in chats:
                await workspace.delete_conversation(chat.id)
        else:
            await agent.delete_workspace(workspace.id, expected_revision=1)
        cost = [now - then for now, then in zip(bytes_moved(), before, strict=True)]
        assert planted(store) == set()
    return cost


@pytest.mark.skipif(sys.platform != "linux", reason="Linux counts the bytes.")
@pytest.mark.parametrize("one_by_one", [False, True])
async def test_ten_times_as_many_cost_at_most_fifteen_times_as_much(tmp_path, one_by_one):
    few, many = [await cost_of_deleting(tmp_path / str(count), count, one_by_one) for count in (20, 200)]
    assert many[1] <= 15 * few[1]
    assert sum(many) <= 15 * sum(few)


async def test_a_workspace_too_large_for_one_commit_goes_whole(tmp_path):
    async with opened(tmp_path) as agent:
        workspace = await agent.workspace("main")
        await asyncio.gather(*(workspace.new_conversation(plant(n)) for n in range(1100)))
        assert (await agent.delete_workspace(workspace.id, expected_revision=1)).left == {}
        assert planted(tmp_path) == set()


async def test_deleting_a_fork_does_not_read_all_its_siblings(tmp_path):
    async with raw(tmp_path) as store:
        builder = AgentBuilder.create(AgentConfig(), AgentStorage(store))
        async with await builder.with_provider(ScriptedModel("Done.")).build() as agent:
            workspace = await agent.workspace("main")
            template = await workspace.conversation("template")
            await template.prompt(plant("template"))
            forks = [await template.fork() for _ in range(40)]
            await workspace.delete_conversation(template.id)
            get, reads = store.get, []
            store.get = lambda key: reads.append(key) or get(key)
            for fork in forks:
                await workspace.delete_conversation(fork.id)
            assert len(reads) < 10 * len(forks)
            assert planted(tmp_path) == set()


@pytest.mark.parametrize("seed", range(2))
async def test_rows_that_moved_between_pages_leave_no_copy(tmp_path, seed):
    """Two connections write between the deletions, so both cached and checkpointed pages are at stake."""
    chance, living, made = random.Random(seed), set(), 0
    async with raw(tmp_path) as first, raw(tmp_path) as second:
        for step in range(25):
            living |= set(range(made, made := made + 4))
            for round in range(12):
                chosen = chance.sample(sorted(living), 4)
                puts = {
                    f"{n * 37 % 101}/{n}/{step}.{round}": plant(n).encode() * chance.randint(2, 130)
                    for n in chosen
                }
                await chance.choice([first, second]).commit(Batch(puts=puts))
            gone = chance.sample(sorted(living), 2)
            living -= set(gone)
            await chance.choice([first, second]).commit(Batch(clears={f"{n * 37 % 101}/{n}/" for n in gone}))
            assert planted(tmp_path) <= set(map(str, living))
        assert {entry.key.split("/")[1] for entry in await first.scan("", limit=10**6)} == planted(tmp_path)
    with closing(sqlite3.connect(tmp_path / "state.sqlite3")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
