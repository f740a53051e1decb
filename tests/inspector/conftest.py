from contextlib import AsyncExitStack

import aiohttp
import pytest

from agents_kit import open_agent
from agents_kit.inspector._server import serving
from agents_kit.inspector._subjects import inspector_of
from providers_kit.testing import ScriptedModel
from tests.inspector.helpers import Api


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def program(stack, tmp_path):
    """Opens an agent on the test's store, whose model plays these steps."""

    async def open_one(*steps, embedder=None, **settings):
        opening = open_agent(
            tmp_path / "store", provider=ScriptedModel(*steps), embedder=embedder, **settings
        )
        return await stack.enter_async_context(opening)

    return open_one


@pytest.fixture
def inspect(stack, program):
    """Serves a program's agent or, without one, the store through an agent that has no tools."""

    async def serve(agent=None, *, read_only=False):
        inspector = inspector_of(agent or await program(), "test", read_only=read_only)
        inspector.has_program = agent is not None
        address = await stack.enter_async_context(serving(inspector, 0))
        return Api(await stack.enter_async_context(aiohttp.ClientSession()), address)

    return serve
