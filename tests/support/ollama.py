"""The `ollama` fixture: a real server on loopback with SmolLM2-1.7B, for tests marked `live`."""

import asyncio
from dataclasses import dataclass

import pytest

# The sources of the fixture, for a process that is to start a server of its own on the same cache.
SOURCES = {
    "AGENTS_KIT_LOCAL_PROGRAM_SOURCES": "conda,path",
    "AGENTS_KIT_LOCAL_MODEL_SOURCES": "huggingface",
}


@dataclass(frozen=True)
class RealOllama:
    url: str
    model: str


def pytest_itemcollected(item):
    # The first set-up downloads gigabytes, which is no part of a test's own time.
    if "ollama" in getattr(item, "fixturenames", ()) and item.get_closest_marker("live"):
        item.add_marker(pytest.mark.ollama)
        own = item.get_closest_marker("timeout")
        seconds = own.args[0] if own and own.args else 600
        item.add_marker(pytest.mark.timeout(seconds, func_only=True), append=False)


@pytest.fixture(scope="session")
def ollama():
    from providers_kit.local import LocalOllama
    from providers_kit.local._sources import DownloadError

    with pytest.MonkeyPatch.context() as patch:
        for name, value in SOURCES.items():
            patch.setenv(name, value)
        local = LocalOllama()
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        try:
            url, model = runner.run(local.start())
        except DownloadError as error:
            pytest.skip(f"A download was refused: {error}")
        yield RealOllama(url, model)
        runner.run(local.close())
