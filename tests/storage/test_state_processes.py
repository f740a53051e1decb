"""Real processes that race, are killed, are paused, or never close their store."""

import asyncio
import tempfile
from pathlib import Path

import pytest

from storage_kit import Batch
from tests.storage.stores import POOLED, POSTGRES, Place, kill
from tests.support.systems import interpreter, needs_file_size_limit, needs_folder_modes, needs_fork
from tests.support.waiting import until

# Each process takes seconds to import Lance, so its longer cases run with the live tests.
SLOW_LANCE = ["sqlite", pytest.param("lance", marks=pytest.mark.live), POSTGRES, POOLED]


async def counted(store):
    count = int((await store.get("head")).value)
    rows = await store.scan("row/", limit=10**6)
    assert [entry.key for entry in rows] == [f"row/{n:06}" for n in range(1, count + 1)]
    return count


@pytest.mark.parametrize("kind", SLOW_LANCE)
async def test_eight_processes_make_one_store_and_lose_no_update(place):
    racers = [await place.spawn("race") for _ in range(8)]
    for racer in racers:
        assert await racer.stdout.readline() == b"ready\n"
    outputs = await asyncio.gather(*(racer.communicate(b"\n") for racer in racers))
    assert [racer.returncode for racer in racers] == [0] * 8
    assert sorted(int(line) for output, _ in outputs for line in output.split()) == list(range(1, 65))
    assert await counted(await place.connect()) == 64


@pytest.mark.parametrize("kind", [POSTGRES, POOLED])
async def test_processes_that_race_checks_absent_keys_and_clears_act_one_at_a_time(place, postgres_server):
    store = await place.connect()
    await store.commit(Batch(puts={"room": b""}))
    # Each write lingers before it commits, so that a missing lock shows.
    lingering = """
        CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM pg_sleep(0.002); RETURN NULL; END';
        CREATE TRIGGER linger AFTER INSERT ON agents_kit_entries EXECUTE FUNCTION linger()
    """
    postgres_server.execute(lingering, place.location)
    racers = [await place.spawn("contend") for _ in range(4)]
    for racer in racers:
        assert await racer.stdout.readline() == b"ready\n"
    outputs = await asyncio.gather(*(racer.communicate(b"%d\n" % n) for n, racer in enumerate(racers)))
    assert [racer.returncode for racer in racers] == [0] * 4
    turns = sorted(int(line) for output, _ in outputs for line in output.split())
    assert turns == list(range(1, await counted(store) + 1))


@pytest.mark.parametrize("kind", SLOW_LANCE)
async def test_a_kill_loses_nothing_that_was_acknowledged(place):
    for commits in (3, 45, 60):
        writer = await place.spawn("count_for_ever")
        lines = [await writer.stdout.readline() for _ in range(commits)]
        acknowledged = int([*lines, *(await kill(writer)).split()][-1])
        assert await counted(await place.connect()) in (acknowledged, acknowledged + 1)


@pytest.mark.parametrize("kind", ["sqlite", POSTGRES, POOLED])
async def test_a_hold_follows_the_life_of_its_process(place):
    store = await place.connect()
    holder = await place.spawn("hold_with_a_blocked_loop")
    assert await holder.stdout.readline() == b"holding\n"

    async def lapsed():
        return not await store.is_held("brief")

    interpreter(holder.pid).suspend()
    await until(lapsed)
    assert await store.is_held("long")
    interpreter(holder.pid).resume()
    await until(lambda: store.is_held("brief"))
    await kill(holder)
    assert not await store.is_held("long")


@pytest.mark.parametrize("kind", SLOW_LANCE)
async def test_a_script_that_forgets_to_close_exits_with_its_data(place):
    assert await (await place.spawn("forget_to_close")).wait() == 0
    store = await place.connect()
    assert await counted(store) == 1
    assert not await store.is_held("owner")
    await store.hold("next", ttl=60)
    await store.close()
    assert store.folder is None or list((store.folder / "holds").iterdir()) == []


@pytest.mark.parametrize("kind", SLOW_LANCE[:2])
@needs_file_size_limit
async def test_a_disk_that_takes_no_more_is_named_and_survived(place):
    writer = await place.spawn("fill_the_disk")
    output, _ = await writer.communicate()
    acknowledged, readable, error, message = output.decode().split(" ", 3)
    assert (writer.returncode, readable, error) == (0, acknowledged, "IntegrationError")
    assert str(place.location) in message
    assert len(await (await place.connect()).scan("")) == int(acknowledged) + 1


@pytest.mark.parametrize("kind", SLOW_LANCE[:2])
@needs_folder_modes
async def test_a_read_only_folder_reads_and_refuses_commits(kind):
    with tempfile.TemporaryDirectory() as folder:  # Other users cannot enter pytest's own folder.
        async with Place(kind, Path(folder)) as place:
            async with await place.connect() as store:
                await store.commit(Batch(puts={"key": b"old"}))
            output, _ = await (await place.spawn("write_without_the_right")).communicate()
    value, error = output.decode().splitlines()
    assert value == "old"
    assert error.startswith(f"IntegrationError The store at {store.folder} is read-only")


@pytest.mark.parametrize("kind", ["sqlite"])
@needs_fork
async def test_a_forked_child_is_refused_and_leaves_the_parent_alone(place):
    output, _ = await (await place.spawn("fork")).communicate()
    assert output.split() == [b"ClosedError", b"True"]
