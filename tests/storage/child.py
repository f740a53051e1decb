"""Roles that tests play in other processes: child.py ROLE KIND LOCATION."""

import asyncio
import itertools
import os
import random
import sys
from contextlib import suppress
from pathlib import Path

import storage_kit
from agents_kit import ConflictError, KitError
from storage_kit import ABSENT, Batch, StateStore


def config_for(kind, location):
    if kind == "sqlite":
        return storage_kit.SqliteStateStoreConfig(path=location)
    if kind in ("postgres", "pooled"):
        return storage_kit.PostgresStateStoreConfig(url=location)
    return storage_kit.LanceStateStoreConfig(path=None if kind == "memory" else location)


def say(message):
    sys.stdout.buffer.write(f"{message}\n".encode())  # The same bytes on every system.
    sys.stdout.flush()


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


async def contend(config):
    """Race other processes for the seat, and leave a mark while in it, in a room that is cleared meanwhile.

    A seat is taken by writing one's own key on condition that the keys of all others are absent.
    """
    say("ready")
    chance = random.Random(int(input()))
    seats = [f"seat/{n}" for n in range(12)]

    async def sit(store):
        own, room = chance.choice(seats), await store.get("room")
        if chance.random() < 0.15:
            await store.commit(Batch({"room": room.revision}, {"room": b""}, clears={"mark/"}))
        # Too many keys to lock one by one, now and then.
        unused = dict.fromkeys((f"unused/{n}" for n in range(chance.choice([0, 0, 0, 100]))), ABSENT)
        mark = {f"mark/{chance.random()}": b"%d" % room.revision}
        await store.commit(Batch({"room": room.revision, **unused}, mark))
        sitting = Batch(dict.fromkeys(seats, ABSENT), {own: b""})
        await store.commit(sitting)
        entries = await store.scan("")
        assert [entry.revision for entry in entries if entry.key in seats] == [sitting.revision]
        [room] = [entry for entry in entries if entry.key == "room"]
        assert {int(entry.value) for entry in entries if entry.key.startswith("mark/")} <= {room.revision}
        await store.commit(Batch({own: sitting.revision}, deletes={own}))

    async def keep_trying(store):
        for _ in range(40):
            with suppress(ConflictError):
                await sit(store)
                say(await increment(store))

    async with await StateStore.connect(config) as store:
        await asyncio.gather(*(keep_trying(store) for _ in range(3)))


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
    import resource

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
