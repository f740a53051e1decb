"""A pytest plugin for testing an agent offline. It needs pytest-asyncio.

Turn it on in `conftest.py` with `pytest_plugins = ["agents_kit.testing.fixtures"]`.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any

import pytest
import pytest_asyncio

from agents_kit._api.agent import Agent
from agents_kit._api.open import open_agent
from providers_kit.testing import HashEmbedder, ScriptedModel

__all__ = ["scripted_agent"]


@pytest_asyncio.fixture
async def scripted_agent() -> AsyncIterator[Callable[..., Awaitable[Agent]]]:
    """`await scripted_agent(*steps, **settings)` opens an agent on in-memory Lance that plays these steps.

    Give the steps of a `ScriptedModel`, or one such model, and any keywords of `open_agent`. Afterwards the
    agent is shut down, and a script that was not played to its end fails the test.
    """
    models: list[ScriptedModel] = []
    async with AsyncExitStack() as agents:

        async def open_scripted(*steps: Any, **settings: Any) -> Agent:
            is_model = len(steps) == 1 and isinstance(steps[0], ScriptedModel)
            models.append(model := steps[0] if is_model else ScriptedModel(*steps))
            # A test that fails in the middle of a run should not wait long for that run.
            defaults: dict[str, Any] = {"embedder": HashEmbedder(), "lifecycle_timeout": 2}
            return await agents.enter_async_context(
                open_agent(":memory:", provider=model, **defaults | settings)
            )

        yield open_scripted
    for model in models:
        try:
            model.assert_done()
        except AssertionError as fault:
            pytest.fail(str(fault), pytrace=False)
