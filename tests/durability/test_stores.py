"""A store that grows, fills up, cannot be written, is damaged or goes away."""

import asyncio
import os
import secrets
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import pytest

from agents_kit import BusyError, IntegrationError, InvalidInputError, InvalidStateError
from providers_kit import Image
from providers_kit.testing import ScriptedModel
from storage_kit import Batch
from tests.durability.shop import Shop, chat_of, on_stores, results_of, statuses_of
from tests.support.systems import needs_file_size_limit, needs_folder_modes


async def stored_bytes(store):
    return sum(len(entry.key) + len(entry.value) for entry in await store.scan("", limit=100_000))


async def test_the_store_grows_in_step_with_the_turns_and_holds_an_attachment_once(shop):
    store = await shop.connect()
    model = ScriptedModel.from_function(lambda request: model.requests.clear() or "done")
    chat, sizes = await shop.chat(store, model=model), []
    for _ in range(2):
        for _ in range(100):
            await chat.prompt("hello")
        sizes.append(await stored_bytes(store))
    assert sizes[1] <= 2.3 * sizes[0]

    await chat.prompt("look", images=[Image(data="A" * 1_000_000, media_type="image/png")])
    await (await chat.fork()).prompt("hello")
    await chat.prompt("hello")
    assert 1_000_000 < await stored_bytes(store) - sizes[1] < 1_100_000


async def test_a_value_that_cannot_be_stored_is_refused_when_it_is_written(shop):
    chat = await shop.chat()
    for value in (object(), float("nan"), "\ud800"):
        with pytest.raises(InvalidInputError):
            await chat.prompt("hello", context={"value": value})
    assert await chat.history() == []


async def fill_the_disk(shop):
    import resource

    chat, answered = await shop.chat(), 0
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, unlimited[1]))
    with pytest.raises(IntegrationError, match=str(shop.location)):
        while True:
            await chat.prompt(f"charge {secrets.token_hex(5000)}")
            answered += 1
    assert (await statuses_of(chat))[:answered] == ["completed"] * answered != []

    resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
    await chat.resume()
    await chat.prompt("charge")
    runs = await chat.list_runs()
    assert [run.tool_calls[0].result.text for run in runs] == ["charge done"] * shop.effects["charge"]


@needs_file_size_limit
async def test_a_full_disk_is_a_typed_error_and_the_run_goes_on_once_there_is_room(shop):
    await shop.run(fill_the_disk)


async def write_without_the_right(shop):
    await (await shop.chat()).prompt("charge")  # This also loads the code while it is readable.
    await shop.aclose()
    for folder in (shop.location, shop.location / "holds"):
        folder.chmod(0o555)
    if os.geteuid() == 0:  # Modes do not bind root.
        os.setuid(65534)
    chat = await shop.chat()
    with pytest.raises(IntegrationError, match=f"{shop.location} is read-only"):
        await chat.prompt("charge")
    assert (await statuses_of(chat), shop.effects["charge"]) == (["completed"], 1)


@needs_folder_modes
async def test_a_read_only_folder_is_a_typed_error_and_still_reads():
    with tempfile.TemporaryDirectory() as name:  # Other users cannot enter pytest's own folders.
        folder = Path(name)
        folder.chmod(0o755)
        async with Shop("sqlite", folder / "store", folder) as shop:
            await shop.run(write_without_the_right)


@pytest.mark.parametrize(
    "value",
    [
        None,
        b'{"type": "repl',
        b'{"type": "from_the_future"}',
        b'{"v": 2, "type": "abort_requested"}',
        "flipped",
    ],
    ids=["missing", "torn", "unknown kind", "newer version", "bad checksum"],
)
async def test_a_damaged_record_is_named_and_nothing_is_rewritten(shop, value):
    store = await shop.connect()
    agent = await shop.agent(store)
    chat = await chat_of(agent)
    await chat.prompt("charge then refund")
    await (await chat_of(agent, "sound")).prompt("hello")
    key = f"log/{chat.id}/{2:010d}"
    if value == "flipped":
        execute(shop, "UPDATE entries SET value = x'7b7d' WHERE key = ?", key)
    else:
        await store.commit(Batch(puts={key: value}) if value else Batch(deletes={key}))
    before = execute(shop, "SELECT * FROM entries")

    agent = await shop.agent(store)
    chat = await chat_of(agent)
    for work in (chat.history(), chat.resume(), chat.prompt("hello"), chat.undo()):
        with pytest.raises(InvalidStateError, match=f"Record 2 of {chat.id}|{key}"):
            await work

    assert [(report.status, chat.id in report.detail) for report in await agent.recover()] == [
        ("skipped", True)
    ]
    assert await statuses_of(await chat_of(agent, "sound")) == ["completed"]
    assert execute(shop, "SELECT * FROM entries") == before


def execute(shop, sql, *arguments):
    with closing(sqlite3.connect(shop.location / "state.sqlite3")) as connection, connection:
        return connection.execute(sql, arguments).fetchall()


@on_stores("postgres", "pooled")
@pytest.mark.parametrize("mode", ["fast", "immediate"])
async def test_a_run_outlives_a_restart_of_the_server(shop, postgres_server, mode):
    chat, rival = await shop.chat(), await shop.chat()
    run = await chat.start("linger then charge")
    await shop.reach("linger")

    await asyncio.to_thread(postgres_server.stop, mode)
    shop.note("go")  # The tool ends while its result cannot be stored.
    await asyncio.to_thread(postgres_server.start)

    with suppress(BusyError):
        assert await rival.resume() is None
    assert (await run.wait()).unknown_outcomes == []
    assert (await results_of(rival))["linger"].text == "linger done"
    assert (shop.effects["linger"], shop.effects["charge"], shop.effects["request"]) == (1, 1, 3)


@on_stores("postgres", "pooled")
async def test_runs_outlive_dropped_connections(shop, postgres_server):
    drop = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database()"
    chat, dropped = await shop.chat(), 0
    while dropped < 60:
        run = asyncio.create_task(chat.prompt("charge then charge then charge"))
        ended = await asyncio.to_thread(
            postgres_server.execute, f"{drop} AND pid != pg_backend_pid()", shop.location
        )
        dropped += len(ended)
        assert (await run).unknown_outcomes == []

    runs = await statuses_of(chat)
    assert set(runs) == {"completed"}
    assert (shop.effects["charge"], shop.effects["request"]) == (3 * len(runs), 4 * len(runs))
