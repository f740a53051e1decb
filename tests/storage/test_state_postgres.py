"""Faults that only a server has."""

import asyncio
import socket
import traceback
from urllib.parse import quote, urlsplit

import psycopg
import pytest

from agents_kit import IntegrationError, InvalidConfigError, KitError, LimitError, UnsupportedError
from storage_kit import ABSENT, Batch, PostgresStateStoreConfig, StateStore
from tests.storage.stores import Place
from tests.support.postgres import SERVED
from tests.support.waiting import until


@pytest.fixture(params=SERVED)
def kind(request):
    return request.param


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


async def test_a_missing_schema_is_named(any_postgres_url):
    url = f"{any_postgres_url}?options=-csearch_path%3Dmissing"
    with pytest.raises(InvalidConfigError, match=r"no schema.*Create the one"):
        await StateStore.connect(PostgresStateStoreConfig(url=url))


@pytest.mark.live
async def test_a_url_may_end_with_a_line_break(postgres_url):
    async with await StateStore.connect(PostgresStateStoreConfig(url=f"{postgres_url}\n")) as store:
        assert await store.get("key") is None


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
@pytest.mark.parametrize("kind", ["postgres"])
async def test_the_wait_for_a_server_is_bounded(place, postgres_server):
    store = await place.connect()
    await asyncio.to_thread(postgres_server.stop)
    try:
        with pytest.raises(IntegrationError, match=f"127.0.0.1:{postgres_server.port}"):
            await store.commit(Batch(puts={"key": b""}))
    finally:
        await asyncio.to_thread(postgres_server.start)
    assert await store.get("key") is None


@pytest.fixture(scope="session")
def tenant(postgres_server):
    """A role without rights of its own, which the pooler knows."""
    postgres_server.execute(f"CREATE ROLE tenant LOGIN PASSWORD '{postgres_server.password}'")
    postgres_server.execute("ALTER ROLE tenant SET default_transaction_isolation = serializable")
    return "tenant"


@pytest.mark.live
async def test_each_schema_is_a_store_for_a_role_that_may_only_create_there(place, postgres_server, tenant):
    names = ["plain", "Odd %s {entries}'\"; --"]
    postgres_server.execute(f"REVOKE TEMPORARY ON DATABASE {urlsplit(place.location).path[1:]} FROM PUBLIC")
    postgres_server.execute("REVOKE USAGE ON LANGUAGE plpgsql FROM PUBLIC", place.location)
    stores = []
    for name in names:
        schema = '"' + name.replace('"', '""') + '"'
        grant = f"CREATE SCHEMA {schema}; GRANT USAGE, CREATE ON SCHEMA {schema} TO {tenant}"
        postgres_server.execute(grant, place.location)
        options = quote("-csearch_path=" + schema.replace(" ", "\\ "))
        url = f"{place.location.replace('//kit:', f'//{tenant}:')}?options={options}"
        stores.append(await (await place.enter_async_context(Place(place.kind, url))).connect())

    for store, name in zip(stores, names, strict=True):
        await store.commit(Batch({"key": ABSENT}, {"key": name.encode()}, clears={"k"}))
        await store.hold(name, ttl=60)
    for store, name in zip(stores, names, strict=True):
        assert [entry.value.decode() for entry in await store.scan("")] == [name]
        assert [await store.is_held(owner) for owner in names] == [owner == name for owner in names]


@pytest.mark.live
async def test_text_that_looks_like_sql_stays_text(place, postgres_server):
    database = urlsplit(place.location).path.strip("/")
    postgres_server.execute(f"ALTER DATABASE {database} SET standard_conforming_strings = off")
    store = await place.connect()
    keys = [
        "'; DROP TABLE agents_kit_entries; --",
        "\\'",
        '\\"}',
        "%(lane)s",
        "{entries}",
        "$1",
        " a, b ",
        "null",
    ]
    batch = Batch(dict.fromkeys(keys, ABSENT), {key: key.encode() for key in keys})
    await store.commit(batch)
    assert await store.scan("") == sorted((key, key.encode(), batch.revision) for key in keys)
    for key in keys:
        await store.hold(key, ttl=60)
        assert await store.is_held(key)
        await store.commit(Batch({key: batch.revision}, clears={key}))
    assert await store.scan("") == []


@pytest.mark.live
async def test_a_batch_may_have_more_keys_than_the_server_has_locks(place):
    store = await place.connect()
    keys = [f"key/{n}" for n in range(40_000)]
    batch = Batch(dict.fromkeys(keys, ABSENT), dict.fromkeys(keys, b""))
    await store.commit(batch)
    await store.commit(Batch(dict.fromkeys(keys, batch.revision), deletes=set(keys[1:])))
    assert [entry.key for entry in await store.scan("")] == keys[:1]


@pytest.mark.live
@pytest.mark.parametrize("kind", ["postgres"])
async def test_a_batch_too_large_for_a_message_is_refused_alone(place):
    store, value = await place.connect(), bytes(64 * 2**20)
    batches = Batch(puts={f"huge/{n}": value for n in range(11)}), Batch(puts={"a": b"small"})
    refusal, outcome = await asyncio.gather(*map(store.commit, batches), return_exceptions=True)
    assert (type(refusal), outcome) == (LimitError, None)
    assert [len(entry.value) for entry in await store.scan("")] == [5]


@pytest.mark.live
async def test_nothing_is_left_in_a_poolers_sessions(pooled_url, postgres_server, tmp_path):
    async with Place("pooled", f"{pooled_url}?options=-csearch_path%3Dpublic") as place:
        store = await place.connect()
        await store.hold("owner", ttl=60)
        for _ in range(8):
            await asyncio.gather(store.commit(Batch(puts={"key": b""})), store.get("key"), store.now())
        await store.backup(tmp_path / "copy")
        leftovers = """
            SELECT name FROM pg_settings
            WHERE source = 'session'
                AND name NOT IN ('application_name', 'client_encoding', 'transaction_isolation')
            UNION ALL SELECT name FROM pg_prepared_statements
            UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
        """
        for _ in range(10):  # The pooler takes its sessions in turn.
            assert postgres_server.execute(leftovers, pooled_url) == []


@pytest.mark.live
async def test_clearing_a_narrow_prefix_waits_only_for_writers_under_it(postgres_url, postgres_server):
    def waiting():
        return postgres_server.execute("SELECT count(*) FROM pg_locks WHERE NOT granted")[0][0]

    async with Place("postgres", postgres_url) as place:
        writer, clearer = await place.connect(), await place.connect()
        await writer.commit(Batch(puts={"a/b/c/d/held": b"", "a/b/c/e/other": b""}))
        with psycopg.connect(postgres_url) as blocker:
            blocker.execute("SELECT FROM agents_kit_entries WHERE key = 'a/b/c/d/held' FOR UPDATE")
            writing = asyncio.create_task(
                writer.commit(Batch(puts={"a/b/c/d/held": b"", "a/b/c/d/new": b""}))
            )
            await until(lambda: asyncio.to_thread(waiting))
            await clearer.commit(Batch(clears={"a/b/c/e/"}))
            clearing = asyncio.create_task(clearer.commit(Batch(clears={"a/b/c/d/"})))
            await until(lambda: asyncio.to_thread(lambda: waiting() == 2))
        await asyncio.gather(writing, clearing)
        assert await writer.scan("a/") == []
