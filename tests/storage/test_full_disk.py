"""A store that is opened on a disk without a free byte."""

import asyncio
import subprocess
import sys

import pytest

from tests.support.systems import needs_file_size_limit

_PROGRAM = """
import asyncio, contextlib, os, resource, sys
from agents_kit import IntegrationError, open_agent
from providers_kit.testing import ScriptedModel

folder, how = sys.argv[1:]

def opened():
    return open_agent(folder + "/store", provider=ScriptedModel("Hello.", "Again."), embedder=None)

async def chat_of(agent):
    return await (await agent.workspace("main")).conversation("chat")

def set_full(full):
    if how == "limit":
        resource.setrlimit(resource.RLIMIT_FSIZE, (0 if full else -1, -1))
    elif full:
        with contextlib.suppress(OSError), open(folder + "/ballast", "wb", buffering=0) as file:
            while file.write(bytes(4096)):
                pass
    else:
        os.unlink(folder + "/ballast")

async def main():
    async with opened() as agent:
        await (await chat_of(agent)).prompt("Hi")
    set_full(True)
    async with opened() as agent, opened() as other:
        chat = await chat_of(agent)
        print(len(await chat.history()), len(await (await chat_of(other)).history()))
        try:
            await chat.prompt("More")
        except IntegrationError as error:
            print("is full" in str(error))
        set_full(False)
        await chat.prompt("More")
        print(len(await (await chat_of(other)).history()))

asyncio.run(main())
"""
_ON_A_SMALL_DISK = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=2m none "$4" && exec "$@"', "sh"]


@pytest.mark.parametrize("how", ["limit", pytest.param("disk", marks=pytest.mark.live)])
@needs_file_size_limit
async def test_it_reads_names_the_cause_and_writes_once_there_is_room(tmp_path, how):
    command = [*(_ON_A_SMALL_DISK if how == "disk" else []), sys.executable, "-c", _PROGRAM, tmp_path, how]
    output = await asyncio.to_thread(subprocess.check_output, command, text=True)
    assert output.split() == ["2", "2", "True", "4"]
