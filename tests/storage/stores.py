"""The store set-ups, and a way to run one in another process."""

import asyncio
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import pytest

from storage_kit import StateStore
from tests.storage.child import config_for

POSTGRES = pytest.param("postgres", marks=pytest.mark.live)
POOLED = pytest.param("pooled", marks=pytest.mark.live)
EMBEDDED = ["sqlite", "lance"]
SHARED = [*EMBEDDED, POSTGRES, POOLED]
ALL = ["memory", *SHARED]


class Place(AsyncExitStack):
    """One store, with the connections and processes that a test opens on it."""

    def __init__(self, kind, location):
        super().__init__()
        self.kind, self.location = kind, location
        self._last = None

    async def connect(self):
        if self.kind != "memory" or self._last is None:
            store = await StateStore.connect(config_for(self.kind, self.location))
            self._last = await self.enter_async_context(store)
        return self._last

    async def spawn(self, role, **options):
        """Start a role of `child.py`."""
        script = Path(__file__).with_name("child.py")
        pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(
            sys.executable, script, role, self.kind, self.location, **pipes, **options
        )
        self.push_async_callback(kill, process)
        return process

    def stored_bytes(self):
        return stored_bytes(self.location)


async def kill(process):
    """Kill a process and return the output that was not yet read."""
    with suppress(ProcessLookupError):
        process.kill()
    return (await process.communicate())[0]


def stored_bytes(folder):
    """All files but the index of SQLite's log, which holds no text, and which Windows keeps from readers."""
    files = (file for file in folder.rglob("*") if not file.name.endswith("-shm"))
    return b"".join(file.read_bytes() for file in files if file.is_file())
