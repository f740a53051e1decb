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
