"""What a process that was forked with a store open can and cannot do."""

import asyncio
import os
import signal
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest

from storage_kit import Batch
from tests.storage.stores import POSTGRES
from tests.support.systems import needs_fork
from tests.support.waiting import until

pytestmark = needs_fork

KINDS = ["sqlite", "lance", POSTGRES]
sqlite = pytest.mark.parametrize("kind", ["sqlite"])


@asynccontextmanager
async def program(name, place):
    location = f"{place.location}.lance" if place.kind == "lance" else place.location
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        Path(__file__).with_name("forking.py"),
        name,
        location,
        start_new_session=True,
        **pipes,
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.communicate()


async def output_of(name, place):
    async with program(name, place) as process:
        return (await process.stdout.read()).decode().split()


@pytest.mark.parametrize("kind", KINDS)
async def test_a_childs_own_agent_loses_nothing_or_is_refused(place):
    expected = ["UnsupportedError:True", "1"] if place.kind == "sqlite" else ["ok", "5"]
    assert await output_of("child_outlives_parents_agent", place) == expected


@sqlite
async def test_a_child_can_open_another_store(place):
    assert await output_of("children_open_stores_of_their_own", place) == ["Done.", "child"] * 3


@pytest.mark.parametrize("kind", ["sqlite", POSTGRES])
async def test_an_inherited_agent_refuses_and_the_parent_goes_on(place):
    assert await output_of("child_uses_parents_agent", place) == [*["ClosedError:True"] * 4, "ok", "2"]


@sqlite
async def test_a_tool_can_use_a_pool_of_forked_processes(place):
    assert await output_of("tool_uses_a_pool", place) == ["go", "6", "Done."]


@sqlite
async def test_an_orphan_keeps_no_hold_alive_and_harms_nothing_as_it_exits(place):
    async with program("parent_dies", place) as orphan:
        assert await orphan.stdout.readline() == b"forked\n"
        async with await place.connect() as store:

            async def lapsed():
                return not await store.is_held("parent")

            await until(lapsed)
            await store.commit(Batch(puts={"between": b""}))
        writer = await place.spawn("count_for_ever")
        count = int([await writer.stdout.readline() for _ in range(3)][-1])
        writer.kill()  # Its commits are in a log that nobody has open.
        await writer.communicate()
        await orphan.communicate(b"")
    store = await place.connect()
    assert int((await store.get("head")).value) >= count
    assert await store.get("parent") and await store.get("between")


@pytest.mark.parametrize("kind", ["sqlite", POSTGRES])
async def test_a_follower_stays_with_the_parent(place):
    assert await output_of("parent_follows_across_a_fork", place) == ["ClosedError:True", "2"]
