"""Roles that tests play in other processes: child.py ROLE KIND LOCATION."""

import asyncio
import itertools
import os
import resource
import sys
from pathlib import Path

import storage_kit
from agents_kit import ConflictError, KitError
from storage_kit import ABSENT, Batch, StateStore


def config_for(kind, location):
    if kind == "sqlite":
        return storage_kit.SqliteStateStoreConfig(path=location)
    if kind == "postgres":
        return storage_kit.PostgresStateStoreConfig(url=location)
    return storage_kit.LanceStateStoreConfig(path=None if kind == "memory" else location)


def say(message):
    print(message, flush=True)


async def increment(store):
    """Advance a counter together with a row for its new value, and return that value."""
    while True:
        head = await store.get("head")
        count, revision = (int(head.value) + 1, head.revision) if head else (1, ABSENT)
        try:
            await store.commit(Batch({"head": revision}, {"head": b"%d" % count, f"row/{count:06}": b"x"}))
        except ConflictError:
            continue
        return count


async def race(config):
    say("ready")
    input()
    async with await StateStore.connect(config) as store:
        for _ in range(8):
            say(await increment(store))


async def count_for_ever(config):
    store = await StateStore.connect(config)
    while True:
        say(await increment(store))


async def hold_with_a_blocked_loop(config):
    store = await StateStore.connect(config)
    await store.hold("brief", ttl=0.3)
    await store.hold("long", ttl=3600)
    say("holding")
    input()


async def forget_to_close(config):
    store = await StateStore.connect(config)
    await store.hold("owner", ttl=60)
    await increment(store)


async def fork(config):
    async def use(store):
        try:
            await store.get("key")
        except KitError as error:
            say(type(error).__name__)
        await store.close()

    def in_child(store):
        if os.fork() == 0:
            asyncio.run(use(store))
            os._exit(0)
        os.wait()

    async with await StateStore.connect(config) as store:
        await store.hold("owner", ttl=60)
        await asyncio.to_thread(in_child, store)
        say(await store.is_held("owner"))


async def fill_the_disk(config):
    async with await StateStore.connect(config) as store:
        unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, unlimited[1]))
        try:
            for n in itertools.count():
                await store.commit(Batch(puts={f"row/{n:06}": os.urandom(20_000 * n)}))
        except KitError as error:
            say(f"{n} {len(await store.scan('row/'))} {type(error).__name__} {error}")
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        await store.commit(Batch(puts={"after": b""}))


async def write_without_the_right(config):
    await (await StateStore.connect(config)).close()  # Loads all the code while it is still readable.
    for folder, _, _ in os.walk(config.path):
        Path(folder).chmod(0o555)
    if os.geteuid() == 0:  # Modes do not bind root.
        os.setuid(65534)
    async with await StateStore.connect(config) as store:
        say((await store.get("key")).value.decode())
        try:
            await store.commit(Batch(puts={"key": b"new"}))
        except KitError as error:
            say(f"{type(error).__name__} {error}")


if __name__ == "__main__":
    role, kind, location = sys.argv[1:]
    asyncio.run(globals()[role](config_for(kind, location)))
