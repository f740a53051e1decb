"""A shop's agent, whose effects are counted outside its store, and the means to run it in other processes."""

import asyncio
import json
import multiprocessing
from collections import Counter
from contextlib import AsyncExitStack, nullcontext

import pytest

from agents_kit import AgentBuilder, AgentConfig, AgentStorage, ToolContext, tool
from providers_kit.testing import ScriptedModel, call
from storage_kit import StateStore
from storage_kit.state._locks import locked
from tests.storage.child import config_for
from tests.support.postgres import SERVED
from tests.support.systems import WINDOWS
from tests.support.waiting import until

if WINDOWS:
    _processes = multiprocessing.get_context("spawn")
else:  # Forking from a server that has done the imports makes a real process cheap.
    _processes = multiprocessing.get_context("forkserver")
    _processes.set_forkserver_preload([__name__, "storage_kit.state._sqlite"])


def obey(request):
    """Call the tools that the prompt names: side by side, and one group after another at each `then`."""
    prompt = max(index for index, message in enumerate(request.messages) if message.role == "user")
    groups = request.messages[prompt].text.split(" then ")
    turn = sum(message.role == "assistant" for message in request.messages[prompt:])
    offered = {spec.name for spec in request.tools}
    names = [word for word in "".join(groups[turn : turn + 1]).split() if word in offered]
    return [
        call(name, task="charge reserve refund") if name == "delegate" else call(name) for name in names
    ] or "done"


class Shop(AsyncExitStack):
    """One store, with the agents and processes that a test opens on it."""

    def __init__(self, kind, location, folder):
        super().__init__()
        self.kind, self.location, self.folder = kind, location, folder

    def note(self, name, key=""):
        # On Windows, processes that append at the same moment overwrite each other.
        with locked(self.folder) if WINDOWS else nullcontext(), (self.folder / "effects").open("a") as file:
            file.write(json.dumps([name, key]) + "\n")

    def keys(self, name):
        return [key for noted, key in self._notes() if noted == name]

    @property
    def effects(self):
        return Counter(name for name, _ in self._notes())

    def _notes(self):
        file = self.folder / "effects"
        return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []

    def forget(self):
        (self.folder / "effects").unlink(missing_ok=True)

    async def reach(self, name, count=1):
        await until(lambda: self.effects[name] >= count)

    def tools(self):
        """Each has its effect at once. `linger` and `poll` then stay until someone notes `go`."""

        def declare(name, stays=False, **traits):
            async def act(context: ToolContext) -> str:
                self.note(name, context.idempotency_key)
                if stays:
                    await self.reach("go")
                return f"{name} done"

            return tool(act, name=name, description=name, **traits)

        return [
            declare("charge"),
            declare("reserve", idempotent=True),
            declare("refund", approval=True),
            declare("linger", stays=True),
            declare("poll", stays=True, idempotent=True),
        ]

    def model(self):
        def answer(request):
            self.note("request")
            return obey(request)

        return ScriptedModel.from_function(answer)

    async def connect(self):
        return await self.enter_async_context(await StateStore.connect(config_for(self.kind, self.location)))

    async def agent(self, store=None, *, model=None, tools=None, **settings):
        storage = AgentStorage(store or await self.connect())
        config = AgentConfig(**{"lifecycle_timeout": 0.01, **settings})
        known = [info.id for info in await storage.list_agents()]
        builder = (
            AgentBuilder.reopen(config, storage, *known) if known else AgentBuilder.create(config, storage)
        )
        builder.with_provider(model or self.model()).with_toolset(self.tools() if tools is None else tools)
        return await self.enter_async_context(await builder.build())

    async def chat(self, store=None, **options):
        """The one conversation, through an agent of its own."""
        return await chat_of(await self.agent(store, **options))

    def spawn(self, role, *arguments):
        """Run `await role(shop, *arguments)` in a new process."""
        place = self.kind, self.location, self.folder
        process = _processes.Process(target=_play, args=(place, role, arguments), daemon=True)
        process.start()
        self.callback(kill, process)
        return process

    async def run(self, role, *arguments):
        assert await exit_code(self.spawn(role, *arguments)) == 0

    async def race(self, count, role, *arguments):
        """Start processes that each call `line_up`, and return when all have ended well."""
        racers = [self.spawn(role, *arguments) for _ in range(count)]

        def all_are_ready():
            assert all(racer.is_alive() for racer in racers)
            return self.effects["ready"] >= count

        await until(all_are_ready)
        self.note("start")
        assert [await exit_code(racer) for racer in racers] == [0] * count

    async def line_up(self):
        self.note("ready")
        await self.reach("start")


def _play(place, role, arguments):
    async def main():
        async with Shop(*place) as shop:
            await role(shop, *arguments)

    asyncio.run(main())


async def chat_of(agent, name="chat"):
    return await (await agent.workspace("shop")).conversation(name)


async def results_of(chat):
    return {message.name: message for message in await chat.history() if message.role == "tool"}


async def statuses_of(chat):
    return [run.status for run in await chat.list_runs()]


async def exit_code(process):
    await until(lambda: not process.is_alive())
    return process.exitcode


def kill(process):
    process.kill()
    process.join()


async def send(shop, text):
    """The role of a process that sends one prompt."""
    await (await shop.chat()).prompt(text)


def on_stores(*kinds):
    marked = [pytest.param(kind, marks=[pytest.mark.live] * (kind in SERVED)) for kind in kinds]
    return pytest.mark.parametrize("shop", marked, indirect=True)
