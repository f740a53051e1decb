from contextlib import AsyncExitStack

import pytest

from agents_kit import open_agent
from providers_kit.testing import ScriptedModel
from tests.agent.helpers import Bench


@pytest.fixture
async def bench(tmp_path):
    """Opens agents on one SQLite store, each with its own script and the same conversation."""
    async with AsyncExitStack() as stack:
        models = []

        async def open_bench(*steps, provider=None, **settings):
            model = provider or ScriptedModel(*steps)
            models.append(model)
            settings = {"embedder": None, "lifecycle_timeout": 0.2, **settings}
            agent = await stack.enter_async_context(
                open_agent(tmp_path / "store", provider=model, **settings)
            )
            workspace = await agent.workspace("main")
            return Bench(agent, workspace, await workspace.conversation("chat"), model)

        yield open_bench
        for model in models:
            model.assert_done()
