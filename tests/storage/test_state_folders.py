"""What the embedded stores accept as a folder, and what they leave in it."""

import asyncio
import os
import random
import sqlite3
from contextlib import closing

import pytest

from agents_kit import InvalidConfigError, InvalidStateError, UnsupportedError
from storage_kit import Batch
from tests.storage.stores import EMBEDDED, Place

embedded = pytest.mark.parametrize("kind", EMBEDDED)
sqlite = pytest.mark.parametrize("kind", ["sqlite"])
lance = pytest.mark.parametrize("kind", ["lance"])


async def fill(place, puts):
    async with await place.connect() as store:
        await store.commit(Batch(puts=puts))


def run_sql(place, sql):
    with closing(sqlite3.connect(place.location / "state.sqlite3")) as connection:
        connection.executescript(sql)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


async def assert_refused_untouched(place, error, words):
    before = contents(place.location.parent)
    with pytest.raises(error, match=words) as refusal:
        await place.connect()
    assert str(place.location) in str(refusal.value)
    assert "\n" not in str(refusal.value)
    assert contents(place.location.parent) == before


@embedded
async def test_litter_and_a_knowledge_folder_are_no_obstacle(place):
    place.location.mkdir()
    (place.location / ".DS_Store").touch()
    await fill(place, {"key": b"value"})
    (place.location / "knowledge").mkdir()
    store = await place.connect()
    assert (await store.get("key")).value == b"value"
    assert store.folder == place.location.resolve()
    assert list(place.location.parent.iterdir()) == [place.location]


@embedded
async def test_a_file_or_a_folder_of_other_things_is_refused(place):
    place.location.write_text("mine")
    await assert_refused_untouched(place, InvalidConfigError, "is a file")
    place.location.unlink()
    place.location.mkdir()
    (place.location / "notes.txt").write_text("mine")
    await assert_refused_untouched(place, InvalidConfigError, r"notes\.txt")


@embedded
async def test_another_kind_of_store_is_refused(place):
    await fill(place, {"key": b""})
    other = Place("lance" if place.kind == "sqlite" else "sqlite", place.location)
    await assert_refused_untouched(other, InvalidConfigError, f"{place.kind.title()}StateStoreConfig")


@sqlite
async def test_a_foreign_file_is_refused(place):
    place.location.mkdir()
    run_sql(place, "CREATE TABLE mine (x)")
    await assert_refused_untouched(place, InvalidConfigError, "another program")
    (place.location / "state.sqlite3").write_text("not a database " * 100)
    await assert_refused_untouched(place, InvalidConfigError, "not a SQLite database")


@sqlite
async def test_a_newer_sqlite_format_is_refused(place):
    await fill(place, {"key": b""})
    run_sql(place, "PRAGMA user_version = 2")
    await assert_refused_untouched(place, UnsupportedError, "Upgrade")


@lance
@pytest.mark.parametrize(
    ("metadata", "error", "words"),
    [({"agents_kit.state.format": "2"}, UnsupportedError, "Upgrade"), (None, InvalidConfigError, "another")],
)
async def test_a_newer_or_foreign_lance_table_is_refused(place, metadata, error, words):
    import lancedb
    import pyarrow as pa

    lancedb.connect(place.location).create_table("state", schema=pa.schema([("x", pa.int8())], metadata))
    await assert_refused_untouched(place, error, words)


@embedded
async def test_a_store_whose_making_was_cut_short_is_finished(place):
    place.location.mkdir()
    if place.kind == "sqlite":
        (place.location / "state.sqlite3").touch()
    else:
        (place.location / "state.lance" / "_versions").mkdir(parents=True)
    await fill(place, {"key": b"value"})
    assert (await (await place.connect()).get("key")).value == b"value"


@embedded
@pytest.mark.parametrize("padding", [0, 3000])
async def test_a_flipped_byte_names_its_key(place, padding):
    await fill(place, {"bad": b"pay 100 euros" + random.Random(1).randbytes(padding), "good": b"fine"})
    for file, data in contents(place.location).items():
        if data:
            file.write_bytes(data.replace(b"pay 100", b"pay 900"))
    store = await place.connect()
    for read in (store.get("bad"), store.scan(""), store.backup(place.location.parent / "copy")):
        with pytest.raises(InvalidStateError, match="'bad'"):
            await read
    assert (await store.get("good")).value == b"fine"
    assert contents(place.location.parent / "copy") == {}


@embedded
async def test_a_truncated_file_is_reported_as_damage(place):
    await fill(place, {f"key{n}": b"x" * 500 for n in range(100)})
    for file in place.location.rglob("*"):
        if file.is_file() and file.suffix in (".sqlite3", ".lance"):
            os.truncate(file, file.stat().st_size // 2)
    with pytest.raises(InvalidStateError, match="damaged"):
        await (await place.connect()).scan("")


@sqlite
async def test_reads_and_holds_do_not_wait_for_another_writer(place):
    await fill(place, {"key": b"value"})
    with closing(sqlite3.connect(place.location / "state.sqlite3")) as other:
        other.execute("BEGIN IMMEDIATE")
        store = await place.connect()
        commit = asyncio.ensure_future(store.commit(Batch(puts={"key": b"late"})))
        await store.hold("owner", ttl=60)
        assert (await store.get("key")).value == b"value"
        assert not commit.done()
    await commit


@embedded
async def test_cleared_text_leaves_the_files(place):
    chance = random.Random(1)
    store = await place.connect()
    for step in range(30):
        chats = chance.sample(range(30), 12)
        puts = {f"log/{n}/{step:05}": b"<secret %d>" % n * chance.randint(3, 130) for n in chats}
        await store.commit(Batch(puts=puts))
    marker = chance.randbytes(16)
    await store.commit(Batch(puts={"log/0/marker": marker}))
    assert marker in place.stored_bytes()
    for n in range(12):
        await store.commit(Batch(clears={f"log/{n}/"}))
        assert b"<secret %d>" % n not in place.stored_bytes()
    assert marker not in place.stored_bytes()


@embedded
async def test_deleted_text_has_left_the_files_after_close(place):
    await fill(place, {"key": b"a secret"})
    assert b"a secret" in place.stored_bytes()
    async with await place.connect() as store:
        await store.commit(Batch(deletes={"key"}))
    assert b"a secret" not in place.stored_bytes()


@sqlite
async def test_two_hundred_steps_take_little_more_than_their_bytes(place):
    async with await place.connect() as store:
        for n in range(0, 600, 3):
            keys = [f"log/conversation_{'0' * 32}/{n + offset:010}" for offset in range(3)]
            await store.commit(Batch(puts=dict.fromkeys(keys, b"x" * 300)))
        assert (place.location / "state.sqlite3-wal").stat().st_size < 500_000
    assert len(place.stored_bytes()) < 275_000


@sqlite
async def test_a_busy_log_grows_once_and_is_recovered_whole(place, tmp_path_factory):
    log, sizes = place.location / "state.sqlite3-wal", []
    async with await place.connect() as store:
        for n in range(25):
            await store.commit(Batch(puts={f"key/{n}": b"x" * 100}))
            sizes.append(log.stat().st_size)
        left_by_crash = tmp_path_factory.mktemp("crashed")
        for file in (place.location / "state.sqlite3", log):
            (left_by_crash / file.name).write_bytes(file.read_bytes())
    assert len(set(sizes[10:])) == 1
    async with Place("sqlite", left_by_crash) as copy:
        assert len(await (await copy.connect()).scan("key/")) == 25


@sqlite
async def test_connections_that_each_write_little_do_not_grow_the_log(place):
    async with await place.connect() as idle:
        await idle.commit(Batch(puts={"large": b"x" * 5_000_000}))
        for _ in range(60):
            async with await place.connect() as brief:
                await brief.commit(Batch(puts={"key": os.urandom(60_000)}))
        assert (place.location / "state.sqlite3-wal").stat().st_size < 1_500_000


@lance
async def test_lance_compacts_itself_and_an_idle_reader_keeps_up(place):
    store, reader = await place.connect(), await place.connect()
    await store.commit(Batch(puts={"gone": b""}))
    assert await reader.get("gone")
    for n in range(100):
        await store.commit(Batch(puts={"key": b"%d" % n}, deletes={"gone"}))
    assert len(contents(place.location)) < 30
    assert [entry[:2] for entry in await reader.scan("")] == [("key", b"99")]
