from contextlib import AsyncExitStack

import pytest

from agents_kit import open_agent
from tests.service.helpers import TOKEN, Desk, client_for, hosted, obedient_model


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
def location(request, tmp_path):
    kind = getattr(request, "param", "sqlite")
    return tmp_path / "store" if kind == "sqlite" else request.getfixturevalue(f"{kind}_url")


@pytest.fixture
def new_agent(stack, desk, location):
    """Opens agents on the test's one store."""

    async def new_agent(**settings):
        settings = {"tools": desk.tools, "provider": obedient_model(), "lifecycle_timeout": 0.05, **settings}
        return await stack.enter_async_context(open_agent(location, embedder=None, **settings))

    return new_agent


@pytest.fixture
def mount(stack):
    """Mounts an agent's app in another, with no lifespan and no worker, and gives a client for it."""
    from starlette.applications import Starlette
    from starlette.routing import Mount

    from agents_kit.service import create_app

    async def mount(agent, **options):
        host = Starlette(routes=[Mount("/agent", create_app(agent, token=TOKEN, **options))])
        url = await stack.enter_async_context(hosted(host))
        return await stack.enter_async_context(client_for(f"{url}/agent"))

    return mount


@pytest.fixture
async def agent(new_agent):
    return await new_agent()


@pytest.fixture
async def client(agent, mount):
    return await mount(agent)
