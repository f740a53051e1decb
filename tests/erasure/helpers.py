import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager

from agents_kit import open_agent
from providers_kit.testing import ScriptedModel, call
from storage_kit import SqliteStateStoreConfig, StateStore
from tests.cli.helpers import run

_SEARCH = """
import pathlib, re, sys
files = (path for path in pathlib.Path(sys.argv[1]).rglob("*") if path.is_file())
files = (path for path in files if not path.name.endswith("-shm"))  # It has no text, and Windows locks it.
print(*{word.decode() for path in files for word in re.findall(rb"PLANT_([a-z0-9]+)_", path.read_bytes())})
"""


def plant(word):
    return f"PLANT_{word}_"


def planted(folder):
    """The planted words in any file. Another process looks, as closing a file would drop our locks on it."""
    return set(subprocess.check_output([sys.executable, "-IS", "-c", _SEARCH, folder], text=True).split())


def answer(request):
    """Writes a file for a prompt like "write PATH TEXT"."""
    last = request.messages[-1]
    if last.role == "user" and last.text.startswith("write "):
        _, path, content = last.text.split()
        return call("write", path=path, content=content)
    return "Done."


def opened(location, **settings):
    return open_agent(
        location, **{"provider": ScriptedModel.from_function(answer), "embedder": None, **settings}
    )


@asynccontextmanager
async def raw(location):
    async with await StateStore.connect(SqliteStateStoreConfig(path=location)) as store:
        yield store


async def doctor_on_erasure(store):
    result = await asyncio.to_thread(run, "doctor", "--json", "--store", store, "--model", "none/none")
    return [finding for finding in json.loads(result.stdout) if finding["check"] == "erasure"]


async def keys_in(location, prefix=""):
    async with raw(location) as store:
        return [entry.key for entry in await store.scan(prefix, limit=10**6)]
