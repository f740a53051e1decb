from contextlib import AsyncExitStack

import pytest

from agents_kit import open_agent
from providers_kit.testing import ScriptedModel


def echo(request):
    return f"re: {request.messages[-1].text}"


class Office:
    """Opens agents on one SQLite store, as one process after another or side by side would."""

    def __init__(self, folder, agents):
        self.folder, self._agents = folder, agents

    async def open(self, model=echo, **settings):
        self.model = model if isinstance(model, ScriptedModel) else ScriptedModel.from_function(model)
        settings = {"embedder": None, "lifecycle_timeout": 0.2, **settings}
        self.agent = await self._agents.enter_async_context(
            open_agent(self.folder, provider=self.model, **settings)
        )
        self.workspace = await self.agent.workspace("ops")
        return self.workspace

    async def reopen(self, *model, **settings):
        await self.agent.shutdown()
        return await self.open(*model, **settings)

    async def start(self, function, *args, name="job"):
        return await self.workspace.start_workflow(function, *args, name=name)

    async def run(self, function, *args, name="job"):
        return await (await self.start(function, *args, name=name)).wait()

    def has_on_disk(self, text):
        return any(text.encode() in path.read_bytes() for path in self.folder.rglob("*") if path.is_file())


@pytest.fixture
async def office(tmp_path):
    async with AsyncExitStack() as agents:
        office = Office(tmp_path / "store", agents)
        await office.open()
        yield office
