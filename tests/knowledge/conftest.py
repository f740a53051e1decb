import asyncio

import pytest

import agents_kit
from providers_kit.testing import HashEmbedder
from tests.knowledge.helpers import GatedEmbedder


@pytest.fixture
def embedder(request):
    """With a word as its parameter, one that stops at that word."""
    return GatedEmbedder(request.param) if hasattr(request, "param") else HashEmbedder()


@pytest.fixture
async def agent(tmp_path, embedder):
    async with agents_kit.open_agent(tmp_path / "agent", embedder=embedder) as agent:
        yield agent


@pytest.fixture
def sql(postgres_server, postgres_url):
    """Runs a statement in the test's PostgreSQL database, as its superuser."""
    return lambda statement: asyncio.to_thread(postgres_server.execute, statement, postgres_url)
