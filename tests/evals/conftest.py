from contextlib import AsyncExitStack

import pytest

from agents_kit import open_agent
from providers_kit.testing import ScriptedModel


class Lab:
    """Opens agents on one SQLite store, as one process after another or side by side would."""

    def __init__(self, folder, agents):
        self.folder, self._agents = folder, agents

    async def open(self, answer, *, window=None, **settings):
        """`answer` is a function of the request, or the steps of a script."""
        if callable(answer):
            self.model = ScriptedModel.from_function(answer, context_window=window)
        else:
            self.model = ScriptedModel(*answer, context_window=window)
        settings = {"embedder": None, "lifecycle_timeout": 0.2, **settings}
        opening = open_agent(self.folder, provider=self.model, **settings)
        self.agent = await self._agents.enter_async_context(opening)
        return self.agent

    async def chat(self, name="ticket", workspace="shop", **fields):
        return await (await self.agent.workspace(workspace)).conversation(name, **fields)

    def has_on_disk(self, text):
        return any(text.encode() in path.read_bytes() for path in self.folder.rglob("*") if path.is_file())


@pytest.fixture
async def lab(tmp_path):
    async with AsyncExitStack() as agents:
        yield Lab(tmp_path / "store", agents)
