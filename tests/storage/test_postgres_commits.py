"""Commits to PostgreSQL: what they cost, what they wait for, and what becomes of them when a line is cut."""

import asyncio
import itertools
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from urllib.parse import urlsplit

import psycopg
import pytest

from agents_kit import ConflictError, open_agent
from benchmarks.latency import LatencyProxy
from providers_kit.testing import ScriptedModel, call
from storage_kit import ABSENT, Batch
from tests.storage.stores import Place
from tests.support.postgres import SERVED
from tests.support.waiting import until

pytestmark = [pytest.mark.live, pytest.mark.parametrize("kind", SERVED)]

REQUEST, REPLY = b"unnest", b"conflict\0"
"""Bytes that only a commit has, and only its answer."""


class Line:
    """Relays to a server, and hangs up on the client in place of relaying the next message with `cut_at`."""

    def __init__(self, port):
        self.cut_at = None
        self._port = port
        self._deliver, self._delivered = asyncio.Event(), asyncio.Event()

    async def deliver_late(self):
        """Let the message that was cut reach the server after all, and wait until that has answered."""
        self._deliver.set()
        await self._delivered.wait()

    async def serve(self, client_reader, client_writer):
        with closing(client_writer):
            reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
            with closing(writer):
                answering = asyncio.create_task(self._relay(reader, client_writer, client_writer))
                held = await self._relay(client_reader, writer, client_writer)
                answering.cancel()
                await asyncio.wait([answering])
                if held:
                    await self._deliver.wait()
                    writer.write(held)
                    await reader.readuntil(b"Z\0\0\0\x05")
                    self._delivered.set()

    async def _relay(self, reader, writer, client_writer):
        with closing(client_writer), suppress(ConnectionError):
            while data := await reader.read(65536):
                if self.cut_at and self.cut_at in data:
                    self.cut_at = None
                    return data
                writer.write(data)
        return None


@asynccontextmanager
async def behind_a_line(place):
    port = urlsplit(place.location).port
    line = Line(port)
    async with await asyncio.start_server(line.serve, "127.0.0.1", 0) as server:
        url = place.location.replace(f":{port}/", f":{server.sockets[0].getsockname()[1]}/")
        async with Place(place.kind, url) as far:
            yield line, await far.connect()


async def test_each_commit_of_a_group_whose_answer_is_lost_has_one_outcome(place):
    async with behind_a_line(place) as (line, store):
        for n in range(3):
            first = Batch({f"key{n}": ABSENT}, {f"key{n}": b"first"})
            rival = Batch({f"key{n}": ABSENT}, {f"key{n}": b"rival"})
            line.cut_at = REPLY
            outcomes = await asyncio.gather(store.commit(first), store.commit(rival), return_exceptions=True)
            assert (line.cut_at, *map(type, outcomes)) == (None, type(None), ConflictError)
            line.cut_at = REPLY
            await store.commit(Batch({f"key{n}": first.revision}, deletes={f"key{n}"}))
            assert (line.cut_at, await store.scan("")) == (None, [])


async def test_a_commit_that_arrives_after_its_second_attempt_is_not_applied(place):
    async with behind_a_line(place) as (line, store):
        line.cut_at = REQUEST
        await store.commit(Batch({"key": ABSENT}, {"key": b"once"}))
        assert (line.cut_at, (await store.get("key")).value) == (None, b"once")
        await store.commit(Batch(deletes={"key"}))
        await store.close()
        await line.deliver_late()
    assert await (await place.connect()).get("key") is None


@pytest.mark.parametrize("count", [40, 400])
async def test_a_burst_of_commits_keeps_its_order_however_it_is_split(place, count):
    store = await place.connect()
    batches = [
        Batch({f"{n // 2}": ABSENT}, {f"{n // 2}": b"", f"by/{n}": b"", "last": b""}) for n in range(count)
    ]
    outcomes = await asyncio.gather(*map(store.commit, batches), return_exceptions=True)
    assert list(map(type, outcomes)) == [type(None), ConflictError] * (count // 2)
    assert {entry.key for entry in await store.scan("by/")} == {f"by/{n}" for n in range(0, count, 2)}
    assert (await store.get("last")).revision == batches[-2].revision


@asynccontextmanager
async def locking(url, statement):
    """Hold locks as another client. Gives a way to wait until so many others wait for a lock."""
    with await asyncio.to_thread(psycopg.connect, url) as connection:
        execute = partial(asyncio.to_thread, connection.execute)
        await execute(statement)

        async def waiters(count):
            async def are_waiting():
                cursor = await execute("SELECT FROM pg_locks WHERE NOT granted", prepare=False)
                return cursor.rowcount == count

            await until(are_waiting)

        yield waiters


async def test_a_commit_that_waits_holds_up_only_those_that_meet_it(place):
    store, other = await place.connect(), await place.connect()
    shared = Batch(puts={"workspace": b"", "slow": b"0"})
    await store.commit(shared)
    checks = {"workspace": shared.revision}
    async with locking(
        place.location, "SELECT FROM agents_kit_entries WHERE key = 'slow' FOR UPDATE"
    ) as waiters:
        slow = asyncio.ensure_future(store.commit(Batch({**checks, "fence": ABSENT}, {"slow": b"1"})))
        await waiters(1)
        for n, writer in enumerate((store, other)):
            await writer.commit(Batch({**checks, "fence": ABSENT}, {f"quick{n}": b""}))
        fencing = asyncio.ensure_future(other.commit(Batch(puts={"fence": b""})))
        await waiters(2)
        later = asyncio.ensure_future(store.commit(Batch(puts={"slow": b"2"})))
        assert [entry.key for entry in await store.scan("")] == ["quick0", "quick1", "slow", "workspace"]
    await asyncio.gather(slow, fencing, later)
    assert (await other.get("slow")).value == b"2"


async def test_a_commit_waits_for_a_writer_of_an_earlier_version(place):
    store = await place.connect()
    its_turn = """
        SELECT pg_advisory_xact_lock(1095461236, 'agents_kit_entries'::regclass::oid::integer);
        INSERT INTO agents_kit_entries VALUES ('key', '', 1, 0)
    """
    async with locking(place.location, its_turn) as waiters:
        commit = asyncio.ensure_future(store.commit(Batch({"key": ABSENT}, {"other": b""})))
        await waiters(1)
    with pytest.raises(ConflictError, match="'key'"):
        await commit


async def test_a_step_takes_two_round_trips(place):
    trips = []

    async def count() -> str:
        """Note the round trips so far."""
        trips.append(proxy.round_trips)
        return "noted"

    proxy = LatencyProxy(place.location, delay=0)
    await asyncio.to_thread(proxy.__enter__)
    place.push_async_callback(asyncio.to_thread, proxy.__exit__)
    model = ScriptedModel(*[call("count")] * 20, "Done.")
    async with open_agent(proxy.url, provider=model, tools=[count], embedder=None) as agent:
        await (await (await agent.workspace("w")).conversation("c")).prompt("Count.")
    # The least, since holds are renewed and signals are looked for beside the run.
    assert min(after - before for before, after in itertools.pairwise(trips)) == 2
