"""A store that stops answering. Without a deadline, each of these would wait far past `promptly`."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing, suppress

import pytest

from agents_kit import AbortedError, DeadlineError, IntegrationError, KitError, open_agent
from providers_kit.testing import ScriptedModel
from storage_kit import ABSENT, Batch, PostgresStateStoreConfig, StateStore
from tests.durability.shop import Shop, chat_of, on_stores, results_of, statuses_of
from tests.support.waiting import until


def promptly():
    """Well below `store_timeout`, and well above what any deadline here needs."""
    return asyncio.timeout(25)


class SilentStore:
    """Someone else's store, whose calls hang while it is silent. A `stubborn` one ignores cancellation."""

    def __init__(self, store, *, stubborn=False):
        self.answering, self.hung = asyncio.Event(), asyncio.Event()
        self.answering.set()
        self._store, self._stubborn = store, stubborn
        self._commits_left = None
        for name in ("get", "scan", "hold", "release", "is_held", "now"):
            setattr(self, name, self._gated(getattr(store, name)))

    def fall_silent_at_commit(self, number, *, landed):
        self._commits_left, self._landed = number, landed

    async def commit(self, batch):
        if self._commits_left is not None:
            self._commits_left -= 1
        if self._commits_left != 0:
            return await self._gated(self._store.commit)(batch)
        if self._landed:
            await self._store.commit(batch)
        self.answering.clear()
        return await self._hang()

    async def close(self):
        """The real store is closed by whoever connected it."""

    def _gated(self, method):
        async def gated(*arguments, **options):
            await self._hang()
            return await method(*arguments, **options)

        return gated

    async def _hang(self):
        while not self.answering.is_set():
            self.hung.set()
            with suppress(*[asyncio.CancelledError] * self._stubborn):
                await self.answering.wait()


@pytest.mark.parametrize("stubborn", [False, True])
async def test_prompts_aborts_and_shutdown_keep_their_deadlines(shop, stubborn):
    store = SilentStore(await shop.connect(), stubborn=stubborn)
    agent = await shop.agent(store)
    names = ("late", "timed", "cancelled", "admitting", "aborted", "left")
    late, timed, cancelled, admitting, aborted, left = [await chat_of(agent, name) for name in names]
    giving_up = asyncio.create_task(cancelled.prompt("linger"))
    doomed, _ = await aborted.start("linger"), await left.start("linger")
    await shop.reach("linger", 3)
    overdue = await timed.start("linger", timeout=1)
    store.answering.clear()
    entering = asyncio.create_task(admitting.prompt("charge"))
    await store.hung.wait()

    async with promptly():
        giving_up.cancel()
        entering.cancel()
        waits = late.prompt("charge", timeout=0.1), overdue.wait(), aborted.abort(), doomed.wait()
        outcomes = await asyncio.gather(*waits, giving_up, entering, return_exceptions=True)
        report = await agent.shutdown()

    cancellations = [asyncio.CancelledError] * 2
    assert [type(outcome) for outcome in outcomes] == [*[DeadlineError] * 3, AbortedError, *cancellations]
    assert report.interrupted == (left.id,)
    assert shop.effects["charge"] == 0


async def test_a_caller_does_not_wait_behind_one_with_more_patience(shop):
    store = SilentStore(await shop.connect())
    chat = await shop.chat(store)
    await chat.prompt("hello")
    store.answering.clear()
    patient = asyncio.create_task(chat.history())
    await store.hung.wait()
    with pytest.raises(DeadlineError, match="did not answer"):
        async with promptly():
            await chat.prompt("hello", timeout=0.1)
    store.answering.set()
    assert len(await patient) == 2


@pytest.mark.parametrize("landed", [False, True])
@pytest.mark.parametrize("number", [1, 2, 3, 4])
async def test_a_commit_without_an_answer_causes_no_second_effect(shop, number, landed):
    real = await shop.connect()
    store = SilentStore(real)
    chat = await shop.chat(store, store_timeout=0.15)
    store.fall_silent_at_commit(number, landed=landed)
    with pytest.raises(IntegrationError, match="did not answer"):
        async with promptly():
            await chat.prompt("charge", idempotency_key="once")

    store.answering.set()

    async def is_answered():  # With so short a timeout, a busy machine's disk may seem silent too.
        with suppress(IntegrationError):
            return await chat.prompt("charge", idempotency_key="once")

    await until(is_answered)
    reader = await shop.chat(real)
    assert await statuses_of(reader) == ["completed"]
    assert ((await results_of(reader))["charge"].text, shop.effects["charge"]) == ("charge done", 1)


async def test_opening_gives_up(shop):
    store = SilentStore(await shop.connect())
    store.fall_silent_at_commit(1, landed=False)
    with pytest.raises(DeadlineError, match="did not answer"):
        async with promptly():
            await shop.agent(store)


async def work_until_the_file_is_locked(shop):
    agent = await open_agent(shop.location, provider=shop.model(), embedder=None, lifecycle_timeout=0.1)
    chat = await chat_of(agent)
    await shop.line_up()
    with pytest.raises(DeadlineError):
        await chat.prompt("hello", timeout=0.1)
    with pytest.raises(IntegrationError, match="did not close"):
        await agent.shutdown()


async def test_a_process_ends_while_another_keeps_sqlite_locked(shop):
    working = asyncio.create_task(shop.run(work_until_the_file_is_locked))
    await shop.reach("ready")
    with closing(sqlite3.connect(shop.location / "state.sqlite3")) as connection:
        connection.execute("BEGIN IMMEDIATE")
        shop.note("start")
        async with promptly():
            await working


async def test_shutdown_waits_for_a_busy_store_to_end_a_cancelled_run(tmp_path):
    asked = asyncio.Event()

    async def never(request):
        asked.set()
        await asyncio.Future()

    with closing(sqlite3.connect(":memory:")) as other:
        async with open_agent(tmp_path, provider=ScriptedModel(never)) as agent:
            prompting = asyncio.create_task(
                (await (await agent.workspace("w")).conversation("c")).prompt("hi")
            )
            await asked.wait()
            other.execute("ATTACH ? AS store", [str(tmp_path / "state.sqlite3")])
            other.execute("BEGIN IMMEDIATE")
            prompting.cancel()
            await asyncio.wait([prompting])
            asyncio.get_running_loop().call_later(2.5, other.rollback)
    async with open_agent(tmp_path, provider=ScriptedModel()) as agent:
        assert await statuses_of(await (await agent.workspace("w")).conversation("c")) == ["aborted"]


class Proxy:
    """Relays to a server. While it is silent it keeps its sockets, and holds back what arrives."""

    def __init__(self, port):
        self.speaking = asyncio.Event()
        self.speaking.set()
        self.silent_at = None
        self.sockets = []
        self._port = port

    async def serve(self, client_reader, client_writer):
        with closing(client_writer):
            reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
            with closing(writer):
                self.sockets += [writer, client_writer]
                await asyncio.gather(self._relay(client_reader, writer), self._relay(reader, client_writer))

    async def _relay(self, reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                if self.silent_at and self.silent_at in data:
                    self.silent_at = None
                    self.speaking.clear()
                await self.speaking.wait()
                writer.write(data)
        writer.close()


@asynccontextmanager
async def proxied(server, url):
    proxy = Proxy(server.port)
    async with await asyncio.start_server(proxy.serve, "127.0.0.1", 0) as listener:
        try:
            yield proxy, url.replace(f":{server.port}/", f":{listener.sockets[0].getsockname()[1]}/")
        finally:
            proxy.speaking.set()
            for writer in proxy.sockets:
                writer.close()


async def work_until_the_server_is_silent(shop):
    options = {"provider": shop.model(), "tools": shop.tools(), "embedder": None, "lifecycle_timeout": 0.5}
    agent = await open_agent(shop.location, **options)
    chat, other = await chat_of(agent), await chat_of(agent, "other")
    worker = asyncio.create_task(agent.work())
    await chat.start("linger")
    await shop.reach("silent")
    with pytest.raises(DeadlineError):
        await other.prompt("charge", timeout=0.5)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(other.prompt("charge"), 0.5)
    assert (await agent.shutdown()).interrupted == (chat.id,)
    await worker


@on_stores("postgres")
async def test_a_process_ends_while_postgres_is_silent(shop, postgres_server):
    async with (
        proxied(postgres_server, shop.location) as (proxy, url),
        Shop("postgres", url, shop.folder) as far,
    ):
        working = asyncio.create_task(far.run(work_until_the_server_is_silent))
        await shop.reach("linger")
        proxy.speaking.clear()
        shop.note("silent")
        async with promptly():
            await working
    response = await (await shop.chat()).resume()
    assert [call.name for call in response.unknown_outcomes] == ["linger"]
    assert (shop.effects["linger"], shop.effects["charge"]) == (1, 0)


@pytest.mark.live
@pytest.mark.parametrize("stage", [b"user", b"SET ", b"pg_advisory"], ids=["login", "session", "schema"])
async def test_opening_a_silent_postgres_fails_or_can_be_cancelled(postgres_server, postgres_url, stage):
    async with proxied(postgres_server, f"{postgres_url}?connect_timeout=") as (proxy, url), promptly():
        proxy.silent_at = stage
        with pytest.raises(IntegrationError, match="reachable"):
            await open_agent(f"{url}2")
        proxy.speaking.set()
        proxy.silent_at = stage
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(open_agent(f"{url}100"), 0.5)


@pytest.mark.live
@pytest.mark.parametrize("held", [b"unnest", b"conflict\0"], ids=["request", "reply"])
async def test_a_commit_that_meets_silence_lands_at_most_once(postgres_server, postgres_url, held):
    async with proxied(postgres_server, postgres_url) as (proxy, url):
        store = await StateStore.connect(PostgresStateStoreConfig(url=url))
        batch = Batch({"key": ABSENT}, {"key": b"once"})
        proxy.silent_at = held
        with pytest.raises(KitError, match="reachable"):
            await store.commit(batch)
        proxy.speaking.set()
        async with store:
            entry = await store.get("key")
            await store.commit(Batch(puts={"later": b""}))
            assert await store.get("key") == entry
    assert entry in (("key", b"once", batch.revision), *[None] * (held == b"unnest"))
