import asyncio

import pytest

import agents_kit
from providers_kit.testing import HashEmbedder


@pytest.fixture
def embedder():
    return HashEmbedder()


@pytest.fixture
async def agent(tmp_path, embedder):
    async with agents_kit.open_agent(tmp_path / "agent", embedder=embedder) as agent:
        yield agent


@pytest.fixture
def sql(postgres_server, postgres_url):
    """Runs a statement in the test's PostgreSQL database, as its superuser."""
    return lambda statement: asyncio.to_thread(postgres_server.execute, statement, postgres_url)
