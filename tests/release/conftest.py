import os
from pathlib import Path

import pytest

from tests.providers.server import Server
from tests.providers.vendors import Ollama

ROOT = Path(__file__).parents[2]


@pytest.fixture
async def example_ollama(tmp_path, monkeypatch):
    server = Server(Ollama(), [])
    await server.start()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    monkeypatch.setenv("SUPPORT_MODEL", "ollama/qwen3")
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}{os.pathsep}{ROOT / 'examples'}")
    yield server
    await server.close()
    assert server.violations == []
