from contextlib import AsyncExitStack

import pytest

from agents_kit import mxp, open_agent
from agents_kit._mxp import sockets
from agents_kit._mxp.addresses import Address
from providers_kit.testing import ScriptedModel
from tests.mxp.wire import Socket


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def open_socket(stack):
    async def open_socket(host="127.0.0.1"):
        transport = await sockets.open_socket(socket := Socket(), local=Address(host, 0))
        stack.callback(transport.close)
        return socket

    return open_socket


@pytest.fixture
async def client(open_socket):
    return await open_socket()


@pytest.fixture
def serve(stack):
    """Gives an agent, and the address of its endpoint."""

    async def serve(model=None, location=":memory:", listen=None, **options):
        opening = open_agent(location, provider=model or ScriptedModel(), **options)
        agent = await stack.enter_async_context(opening)
        return agent, await stack.enter_async_context(mxp.listen(agent, **listen or {}))

    return serve
