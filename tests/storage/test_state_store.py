"""What `StateStore` adds to the protocol."""

import asyncio
import random
import threading

import pytest

from agents_kit import ConflictError, InvalidConfigError, InvalidInputError, LimitError
from storage_kit import (
    ABSENT,
    Batch,
    Entry,
    LanceStateStoreConfig,
    PostgresStateStoreConfig,
    SqliteStateStoreConfig,
    StateStore,
)
from tests.storage.stores import ALL

every_store = pytest.mark.parametrize("kind", ALL)


def random_batch(chance, model):
    keys = [f"{group}/{n}" for group in "abc" for n in range(3)]
    expects = {key: model[key].revision if key in model else ABSENT for key in chance.sample(keys, 2)}
    if chance.random() < 0.2:
        expects[chance.choice(keys)] = ABSENT
    puts = {key: chance.randbytes(chance.choice([0, 9, 2000])) for key in chance.sample(keys, 2)}
    clears = {chance.choice("abc")} if chance.random() < 0.15 else set()
    return Batch(expects, puts, set(chance.sample(keys, 1)), clears)


def apply(batch, model):
    if any((model[key].revision if key in model else ABSENT) != want for key, want in batch.expects.items()):
        return False
    for key in [key for key in model if key in batch.deletes or key[0] in batch.clears]:
        del model[key]
    model.update({key: Entry(key, value, batch.revision) for key, value in batch.puts.items()})
    return True


@every_store
async def test_commits_that_share_a_transaction_act_as_if_one_at_a_time(place):
    store, chance, model = await place.connect(), random.Random(7), {}
    for _ in range(8):
        commits, expected = [], []
        for _ in range(25):
            batch = random_batch(chance, model)
            commits.append(store.commit(batch))
            expected.append(type(None) if apply(batch, model) else ConflictError)
        assert list(map(type, await asyncio.gather(*commits, return_exceptions=True))) == expected
        assert await (await place.connect()).scan("") == sorted(model.values())


@every_store
async def test_a_read_after_a_cancelled_commit_is_final(place):
    store = await place.connect()
    for n in range(12):
        commit = asyncio.ensure_future(store.commit(Batch(puts={f"key{n}": b""})))
        await asyncio.sleep(n % 4 / 2000)
        commit.cancel()
        await asyncio.wait([commit])
        seen = await store.get(f"key{n}")
        await store.commit(Batch())
        assert await store.get(f"key{n}") == seen


@every_store
async def test_a_backup_of_a_live_store_is_one_moment(place, tmp_path):
    store = await place.connect()
    keys = [f"key{n:03}" for n in range(300)]
    await store.commit(Batch(puts={**dict.fromkeys(keys, b"x"), "large": b"x" * 100_000}))
    backup = asyncio.ensure_future(store.backup(tmp_path / "copy"))
    while not backup.done():
        await store.commit(Batch(puts=dict.fromkeys(keys, b"y")))
    await backup
    async with await StateStore.connect(SqliteStateStoreConfig(path=tmp_path / "copy")) as copy:
        entries = await copy.scan("key")
        assert (len(entries), len({entry.revision for entry in entries})) == (300, 1)
        assert await copy.get("large") == await store.get("large")
    with pytest.raises(InvalidConfigError, match="new or empty"):
        await store.backup(tmp_path / "copy")


@every_store
async def test_no_thread_outlives_a_cancelled_close(place):
    store = await place.connect()
    await store.hold("owner", ttl=60)
    before = {thread for thread in threading.enumerate() if thread.name.startswith("state-")}
    other = await place.connect()
    await other.hold("owner", ttl=60)
    closing = asyncio.ensure_future(other.close())
    await asyncio.sleep(0)
    closing.cancel()
    await asyncio.wait([closing])
    after = {thread for thread in threading.enumerate() if thread.name.startswith("state-")}
    assert after < before if other is store else after == before


async def test_bad_arguments_are_refused(tmp_path):
    async with await StateStore.connect(SqliteStateStoreConfig(path=tmp_path)) as store:
        batches = [Batch(puts={"k": "text"}), Batch(clears="log/"), Batch({"k": None}), Batch(revision=0), {}]
        for call in [*map(store.commit, batches), store.scan("", limit=-1), store.hold("owner", ttl=0)]:
            with pytest.raises(InvalidInputError):
                await call
        with pytest.raises(LimitError):
            await store.commit(Batch(puts={"k": bytes(64 * 2**20 + 1)}))


async def test_bad_configs_are_refused():
    for path in ("", "s3://bucket/store", "a\0b"):
        with pytest.raises(InvalidConfigError):
            LanceStateStoreConfig.directory(path)
    with pytest.raises(InvalidConfigError, match="postgresql://"):
        PostgresStateStoreConfig(url="mysql://host/database")
    with pytest.raises(InvalidConfigError, match="SqliteStateStoreConfig"):
        await StateStore.connect("./folder")
