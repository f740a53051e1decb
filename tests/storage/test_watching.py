"""The watcher of a store, and the notices by which it spares itself looks."""

import asyncio
import os
import signal
import threading
from contextlib import asynccontextmanager
from functools import partial
from uuid import uuid4

import pytest

from storage_kit import ABSENT, Batch, PostgresStateStoreConfig, SqliteStateStoreConfig, StateStore
from storage_kit.state._marks import Watch
from storage_kit.state._notices import notice_of, topic_of
from storage_kit.state._sqlite import SqliteEngine
from storage_kit.state._store import watcher_of
from storage_kit.state._watcher import Watcher
from tests.support.systems import not_on_windows
from tests.support.waiting import until

LISTENERS = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ShareLock' AND classid = {}"
LISTENERS = LISTENERS.format(int.from_bytes(b"AKfo"))
KINDS = ["sqlite", *(pytest.param(kind, marks=pytest.mark.live) for kind in ("postgres", "pooled"))]


@pytest.fixture
def config(request, tmp_path):
    if request.param == "sqlite":
        return SqliteStateStoreConfig(path=tmp_path)
    return PostgresStateStoreConfig(url=request.getfixturevalue(f"{request.param}_url"))


@pytest.fixture
async def stores(config):
    async with await StateStore.connect(config) as watching, await StateStore.connect(config) as writing:
        yield watching, writing


def on(*kinds):
    return pytest.mark.parametrize("config", kinds, indirect=True)


def watch(store, key, revision=ABSENT, **options):
    rung = threading.Event()
    watcher_of(store).add(Watch(key, revision, rung.set, **options))
    return rung


async def put(store, *keys):
    await store.commit(batch := Batch(puts=dict.fromkeys(keys, b"")))
    return batch.revision


async def round_passes(watching, writing):
    rung = watch(watching, key := f"round/{uuid4()}")
    await put(writing, key)
    await until(rung.is_set)


@on(*KINDS)
async def test_only_the_watches_of_what_changed_ring(stores):
    watching, writing = stores
    odd = 'a/"it\'s" 100% \\ 雪 {}'
    kept, dropped = await put(writing, "kept"), await put(writing, "dropped")
    await put(writing, "early")
    ringing = [
        watch(watching, "early"),
        watch(watching, odd),
        watch(watching, "due/a/"),
        watch(watching, "dropped", dropped, urgent=False),
    ]
    silent = [watch(watching, "kept", kept), watch(watching, "absent"), watch(watching, "due/b/")]
    await round_passes(*stores)
    assert [rung.is_set() for rung in ringing] == [True, False, False, False]

    await writing.commit(Batch(puts={odd: b"", "due/a/雪/1": b"", "due/bb/1": b""}, deletes={"dropped"}))
    await until(lambda: all(rung.is_set() for rung in ringing))
    await round_passes(*stores)
    assert not any(rung.is_set() for rung in silent)


@asynccontextmanager
async def closing_in_thread(thing):
    try:
        yield thing
    finally:
        await asyncio.to_thread(thing.close)


class Told:
    """A lookout that claims to hear writers. It passes on `notices`, and notes what it is asked about."""

    def __init__(self, hear):
        self.revisions, self.notices, self.asked, self._hear = {}, [], [], hear

    def listen(self):
        while self.notices:
            self._hear(self.notices.pop())
        return True

    def version(self):
        return dict(self.revisions)

    def changed(self, seen):
        self.asked.append(set(seen))
        return {key: self.revisions.get(key, ABSENT) for key in seen}

    def close(self):
        pass


async def test_a_notice_narrows_the_look_and_a_change_without_one_is_still_found():
    """The latter is what a writer leaves that dies after its commit, or is of an older version."""
    lookouts, rung = [], []
    async with closing_in_thread(Watcher(lambda hear: lookouts.append(Told(hear)) or lookouts[0])) as watcher:
        for key in ("named", "unnamed"):
            watcher.add(Watch(key, ABSENT, partial(rung.append, key)))
        [lookout] = await until(lambda: lookouts)
        await until(lambda: any("unnamed" in keys for keys in lookout.asked))
        lookout.asked.clear()

        def looks_at_the_named_alone():
            lookout.notices.append(notice_of({"named", "unwatched"}))
            return {"named"} in lookout.asked

        await until(looks_at_the_named_alone)
        lookout.revisions["unnamed"] = 1
        assert await until(lambda: rung) == ["unnamed"]


@on(*KINDS[:2])
async def test_a_lookout_that_says_it_listens_hears_the_next_commit(config):
    engine = await asyncio.to_thread(open_engine, config)
    heard = []
    async with (
        closing_in_thread(engine),
        closing_in_thread(engine.open_lookout(heard.append)) as lookout,
        await StateStore.connect(config) as writing,
    ):
        await until(lambda: asyncio.to_thread(lookout.listen))
        await put(writing, "due/a/1")
        await until(lambda: asyncio.to_thread(lambda: lookout.listen() and heard))
    assert set(heard[0].split()) == {topic_of("due/a/1"), topic_of("due/a/")}


def open_engine(config):
    if isinstance(config, SqliteStateStoreConfig):
        return SqliteEngine(config.path)
    from storage_kit.state._postgres import PostgresEngine

    return PostgresEngine(config.url, create=True, given_up=threading.Event())


@on("sqlite")
async def test_sqlite_writes_notices_only_once_followed_and_keeps_them_short_and_without_text(stores):
    watching, writing = stores
    notices = watching.folder / "state.sqlite3-notices"
    await put(writing, "before")
    assert not notices.exists()
    watch(watching, "anything")

    async def is_announced():
        await put(writing, "timer/secret")
        return notices.exists() and notices.stat().st_size

    await until(is_announced)
    assert b"secret" not in notices.read_bytes()
    for number in range(60):
        await put(writing, *(f"many/{number}/{part}" for part in range(250)))
    assert notices.stat().st_size < 80_000
    await round_passes(*stores)


@pytest.mark.live
@on("postgres")
async def test_postgres_notifies_only_while_someone_listens_and_without_text(stores, postgres_url):
    import psycopg

    watching, writing = stores
    with psycopg.connect(postgres_url, autocommit=True) as bystander:
        bystander.execute("LISTEN agents_kit")
        async with await StateStore.connect(PostgresStateStoreConfig(url=postgres_url)) as lone:
            await put(lone, "unheard")
        bystander.execute("SELECT")
        assert not list(bystander.notifies(timeout=0))

        watch(watching, "anything")

        async def notified():
            await put(writing, "timer/secret")
            return list(bystander.notifies(timeout=0))

        assert not any("secret" in notification.payload for notification in await until(notified))


@pytest.mark.live
@on("postgres")
async def test_a_listener_that_is_cut_off_misses_nothing_and_comes_back(stores, postgres_server):
    watching, writing = stores
    rung = watch(watching, "meanwhile")
    [(first,)] = await until(lambda: postgres_server.execute(LISTENERS))
    postgres_server.execute(f"SELECT pg_terminate_backend({first})")
    await put(writing, "meanwhile")
    await until(rung.is_set)
    await until(lambda: postgres_server.execute(f"{LISTENERS} AND pid != {first}"))
    await watching.close()
    await until(lambda: not postgres_server.execute(LISTENERS))


@pytest.mark.live
@on("postgres")
@not_on_windows("The server runs outside Wine, where its processes cannot be paused.")
async def test_a_listener_that_falls_silent_misses_nothing_and_lets_the_store_close(stores, postgres_server):
    watching, writing = stores
    rung = watch(watching, "meanwhile")
    [(backend,)] = await until(lambda: postgres_server.execute(LISTENERS))
    os.kill(backend, signal.SIGSTOP)
    try:
        await put(writing, "meanwhile")
        await until(rung.is_set)
        await watching.close()
    finally:
        os.kill(backend, signal.SIGCONT)


@pytest.mark.live
@on("pooled")
async def test_no_session_of_a_pooler_is_left_listening(stores, postgres_server, pooled_url):
    await round_passes(*stores)
    await until(lambda: not any(thread.name == "state-listener" for thread in threading.enumerate()))
    for _ in range(20):  # The pooler takes its sessions in turn.
        assert not postgres_server.execute("SELECT pg_listening_channels()", pooled_url)
    assert not postgres_server.execute(LISTENERS)
    await round_passes(*stores)
