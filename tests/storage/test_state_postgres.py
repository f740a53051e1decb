"""Faults that only a server has."""

import asyncio
import socket
import traceback
from contextlib import asynccontextmanager, closing, suppress

import pytest

from agents_kit import IntegrationError, InvalidConfigError, KitError, UnsupportedError
from storage_kit import ABSENT, Batch, PostgresStateStoreConfig, StateStore
from tests.storage.stores import Place


@pytest.fixture
def kind():
    return "postgres"


@pytest.mark.parametrize("password", ["hunter2", "hunter2%zz", "hunter2/x", "x@hunter2"])
async def test_a_failed_connection_shows_no_password(password):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"postgresql://me:{password}@127.0.0.1:{unused.getsockname()[1]}/db"
        config = PostgresStateStoreConfig(url=url)
        with pytest.raises(KitError) as failure:
            await StateStore.connect(config)
    assert failure.type is (IntegrationError if password == "hunter2" else InvalidConfigError)
    assert "\n" not in str(failure.value)
    shown = [repr(config), config.model_dump_json(), *traceback.format_exception(failure.value)]
    assert "hunter2" not in "".join(shown)


@pytest.mark.live
async def test_a_wrong_password_or_database_is_a_config_error(postgres_server):
    for url in (postgres_server.url("missing"), postgres_server.url().replace("s3cret", "wrong")):
        with pytest.raises(InvalidConfigError, match="Check the URL"):
            await StateStore.connect(PostgresStateStoreConfig(url=url))


@pytest.mark.live
async def test_a_newer_format_is_refused(place, postgres_server):
    assert postgres_server.password not in repr(await place.connect())
    postgres_server.execute("UPDATE agents_kit_format SET version = 2", place.location)
    with pytest.raises(UnsupportedError, match="Upgrade"):
        await place.connect()


@pytest.mark.live
async def test_calls_wait_out_a_server_crash(place, postgres_server):
    store = await place.connect()
    first = Batch(puts={"key": b"1"})
    await store.commit(first)
    await store.hold("owner", ttl=60)
    postgres_server.execute("UPDATE agents_kit_holds SET renewed = now() - interval '1 hour'", place.location)
    await asyncio.to_thread(postgres_server.stop, "immediate")
    calls = asyncio.gather(
        store.commit(Batch({"key": first.revision}, {"key": b"2"})), store.is_held("owner")
    )
    await asyncio.to_thread(postgres_server.start)
    assert await calls == [None, True]
    assert (await store.get("key")).value == b"2"


@pytest.mark.live
async def test_the_wait_for_a_server_is_bounded(place, postgres_server):
    store = await place.connect()
    await asyncio.to_thread(postgres_server.stop)
    try:
        with pytest.raises(IntegrationError, match=f"127.0.0.1:{postgres_server.port}"):
            await store.commit(Batch(puts={"key": b""}))
    finally:
        await asyncio.to_thread(postgres_server.start)
    assert await store.get("key") is None


@asynccontextmanager
async def cutting_proxy(port, cuts):
    """Relay to the server, and hang up in place of relaying each message in `cuts`, once."""

    async def relay(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                if cuts and cuts[0] in data:
                    cuts.pop(0)
                    break
                writer.write(data)
        writer.close()

    async def serve(client_reader, client_writer):
        with closing(client_writer):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            with closing(writer):
                await asyncio.gather(relay(client_reader, writer), relay(reader, client_writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1]


@pytest.mark.live
@pytest.mark.parametrize("lost", [b"Q\0\0\0\x0bCOMMIT", b"C\0\0\0\x0bCOMMIT"], ids=["request", "reply"])
async def test_a_commit_of_unknown_outcome_is_resolved(postgres_server, postgres_url, lost):
    cuts = []
    async with (
        cutting_proxy(postgres_server.port, cuts) as port,
        Place("postgres", postgres_url.replace(f":{postgres_server.port}/", f":{port}/")) as place,
    ):
        store = await place.connect()
        batch = Batch({"key": ABSENT}, {"key": b"once"})
        cuts.append(lost)
        await store.commit(batch)
        assert not cuts
        cuts.append(lost)
        await store.commit(Batch({"key": batch.revision}, deletes={"key"}))
        assert not cuts
        assert await store.get("key") is None
