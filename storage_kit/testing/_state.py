"""The conformance suite of `StateStoreBackend`."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from _kit_core.conformance import raises
from _kit_core.errors import ClosedError, ConflictError, InvalidInputError, LimitError
from _kit_core.protocols import implements
from storage_kit.state._protocol import ABSENT, MAX_KEY_BYTES, Batch, Entry, StateStoreBackend

Connect: TypeAlias = Callable[[], Awaitable[StateStoreBackend]]

_AWKWARD_KEYS = ["%", "_", "a", "A", "a b", "a'b", 'a"b', "a\\", "a\n", "a\x01", "a%c", "é", "e\u0301"]
_AWKWARD_KEYS += ["NULL", "{}", "1", "\ud7ff", "\uffff", "😀", "\U0010ffff", "\U0010ffff" * 256]


async def _wins(store: StateStoreBackend, batch: Batch) -> bool:
    try:
        await store.commit(batch)
    except ConflictError:
        return False
    return True


def _keys(entries: list[Entry]) -> list[str]:
    return [entry.key for entry in entries]


class StateStoreConformance:
    """Subclass this as a test class, and supply a fixture named `connect`.

    `await connect()` opens a connection to one store, which is empty when the test starts. A store that
    cannot be shared may return the same connection each time. The fixture closes what it opened.
    """

    async def test_values_read_back_exactly(self, connect: Connect) -> None:
        store, other = await connect(), await connect()
        assert implements(store, StateStoreBackend)
        assert await other.get("empty") is None
        batch = Batch(puts={"empty": b"", "bytes": bytes(range(256)), "large": bytes(range(256)) * 4096})
        await store.commit(batch)
        for key, value in batch.puts.items():
            assert await other.get(key) == Entry(key, value, batch.revision)
        swap = Batch(puts={"large": b"small", "empty": b"x" * 5000})
        await other.commit(swap)
        for key, value in swap.puts.items():
            assert await store.get(key) == Entry(key, value, swap.revision)

    async def test_keys_are_literal_and_ordered_by_their_bytes(self, connect: Connect) -> None:
        store = await connect()
        batch = Batch(puts={key: key.encode() for key in _AWKWARD_KEYS})
        await store.commit(batch)
        ordered = sorted(_AWKWARD_KEYS, key=str.encode)
        for prefix in ["", *ordered]:
            assert _keys(await store.scan(prefix)) == [key for key in ordered if key.startswith(prefix)]
        await store.commit(Batch(expects=dict.fromkeys(ordered, batch.revision), deletes=set(ordered)))
        assert await store.scan("") == []

    async def test_scans_page_both_ways(self, connect: Connect) -> None:
        store = await connect()
        await store.commit(Batch(puts=dict.fromkeys(["a", "b/1", "b/2", "b/20", "b/3", "b0", "c"], b"")))
        assert _keys(await store.scan("b/", limit=2)) == ["b/1", "b/2"]
        assert _keys(await store.scan("b/", after="b/2")) == ["b/20", "b/3"]
        assert _keys(await store.scan("b/", limit=2, reverse=True)) == ["b/3", "b/20"]
        assert _keys(await store.scan("b/", after="b/20", reverse=True)) == ["b/2", "b/1"]
        assert _keys(await store.scan("b/", after="a", limit=1)) == ["b/1"]
        assert _keys(await store.scan("b/", after="z", limit=1, reverse=True)) == ["b/3"]
        assert await store.scan("b/", after="z") == await store.scan("b/", after="a", reverse=True) == []

    async def test_a_failed_expectation_writes_nothing(self, connect: Connect) -> None:
        store = await connect()
        first = Batch(puts={"guard": b"1", "x": b"1", "y/1": b"1"})
        await store.commit(first)
        before = await store.scan("")
        for expects in ({"guard": ABSENT}, {"guard": first.revision + 1}, {"missing": first.revision}):
            expects["x"] = first.revision
            with raises(ConflictError):
                await store.commit(Batch(expects, {"new": b""}, {"x"}, {"y/"}))
            with raises(ConflictError):
                await store.commit(Batch(expects))
        await store.commit(Batch({"guard": first.revision, "missing": ABSENT}))
        assert await store.scan("") == before

    async def test_clears_come_before_deletes_and_puts(self, connect: Connect) -> None:
        store = await connect()
        await store.commit(Batch(puts=dict.fromkeys(["a%/1", "a%/2", "ab/1", "b", "c"], b"old")))
        puts = {"a%/2": b"new", "b": b"new"}
        await store.commit(Batch(puts=puts, deletes={"b", "c", "missing"}, clears={"a%/"}))
        stored = {entry.key: entry.value for entry in await (await connect()).scan("")}
        assert stored == {**puts, "ab/1": b"old"}

    async def test_one_of_many_racing_writers_wins(self, connect: Connect) -> None:
        stores = [await connect(), await connect()]
        batches = [Batch({"head": ABSENT}, {"head": b"", f"row/{n}": b""}) for n in range(20)]
        won = await asyncio.gather(*(_wins(stores[n % 2], batch) for n, batch in enumerate(batches)))
        assert won.count(True) == 1
        assert _keys(await stores[0].scan("row/")) == [f"row/{won.index(True)}"]

    async def test_expectations_on_unwritten_keys_allow_no_write_skew(self, connect: Connect) -> None:
        one, two = await connect(), await connect()
        for n in range(5):
            left, right = Batch({f"r{n}": ABSENT}, {f"l{n}": b""}), Batch({f"l{n}": ABSENT}, {f"r{n}": b""})
            assert sorted(await asyncio.gather(_wins(one, left), _wins(two, right))) == [False, True]

    async def test_a_guarded_put_never_outlives_a_clear(self, connect: Connect) -> None:
        one, two = await connect(), await connect()
        for _ in range(3):
            parent = Batch(puts={"parent": b""})
            await one.commit(parent)
            puts = [_wins(one, Batch({"parent": parent.revision}, {f"child/{n}": b""})) for n in range(6)]
            clear = _wins(two, Batch(deletes={"parent"}, clears={"child/"}))
            await asyncio.gather(*puts[:3], clear, *puts[3:])
            assert await one.scan("") == []

    async def test_a_scan_never_sees_half_a_batch(self, connect: Connect) -> None:
        writer, reader = await connect(), await connect()
        for _ in range(8):
            commit = asyncio.ensure_future(writer.commit(Batch(puts={f"k{n}": b"" for n in range(20)})))
            while not commit.done():
                entries = await reader.scan("k")
                assert (len(entries), len({entry.revision for entry in entries})) in ((0, 0), (20, 1))
                await asyncio.sleep(0.001)
            await commit

    async def test_a_cancelled_commit_is_whole_and_recognisable(self, connect: Connect) -> None:
        store = await connect()
        for n in range(6):
            batch = Batch(puts={f"{n}/a": b"", f"{n}/b": b""})
            commit = asyncio.ensure_future(store.commit(batch))
            await asyncio.sleep(n / 2000)
            commit.cancel()
            await asyncio.wait([commit])
            await store.commit(Batch(puts={"later": b""}))
            assert [entry.revision for entry in await store.scan(f"{n}/")] in ([], [batch.revision] * 2)

    async def test_bad_input_is_refused_whole(self, connect: Connect) -> None:
        store = await connect()
        for key in ("", "a\0b", "\ud800"):
            with raises(InvalidInputError):
                await store.get(key)
            with raises(InvalidInputError):
                await store.commit(Batch(puts={"good": b"", key: b""}))
        with raises(InvalidInputError):
            await store.commit(Batch(puts={"good": b""}, clears={""}))
        with raises(LimitError):
            await store.commit(Batch(puts={"é" * (MAX_KEY_BYTES // 2 + 1): b""}))
        assert await store.scan("") == []

    async def test_a_hold_lasts_until_it_is_released(self, connect: Connect) -> None:
        store, other = await connect(), await connect()
        assert not await other.is_held("../owner")
        await store.hold("../owner", ttl=60)
        await store.hold("second", ttl=60)
        assert await store.is_held("../owner")
        assert await other.is_held("../owner")
        for _ in range(2):
            await store.release("../owner")
            assert not await other.is_held("../owner")
        assert await other.is_held("second")

    async def test_connections_share_a_clock_in_seconds(self, connect: Connect) -> None:
        store, other = await connect(), await connect()
        assert await store.now() <= await other.now()
        assert abs(await store.now() - time.time()) < 3600

    async def test_close_finishes_commits_and_ends_holds(self, connect: Connect) -> None:
        store, other = await connect(), await connect()
        await store.hold("owner", ttl=60)
        commits = [asyncio.ensure_future(store.commit(Batch(puts={f"k{n}": b""}))) for n in range(10)]
        await asyncio.sleep(0)
        await asyncio.gather(store.close(), store.close(), *commits)
        reads = store.get("k"), store.scan(""), store.is_held("owner"), store.now()
        for call in (*reads, store.commit(Batch()), store.hold("owner", ttl=1), store.release("owner")):
            with raises(ClosedError):
                await call
        if other is not store:
            assert len(await other.scan("k")) == 10
            assert not await other.is_held("owner")
