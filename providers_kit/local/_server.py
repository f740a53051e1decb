"""Finding a running Ollama, or starting one on loopback."""

import asyncio
import os
import shutil
import socket
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from _kit_core.errors import IntegrationError, NotFoundError
from _kit_core.process import Child
from providers_kit._vendors import config_from_env
from providers_kit.local._api import answers, connect
from providers_kit.local._config import LocalConfig, ProgramSource
from providers_kit.local._install import install, install_line, installed
from providers_kit.local._sources import first_that_works

_START_SECONDS = 90
_DOWNLOADED = ("conda", "archive")


@dataclass(frozen=True)
class Server:
    url: str
    child: Child | None = None
    """Set if the server is ours to end."""
    private_models: Path | None = None
    """Set if its models lie in our cache, where nobody else writes."""


async def obtain_server(config: LocalConfig) -> Server:
    sources = list(config.program_sources)
    # Of the sources that download, one that already did goes first.
    cached = {s: await installed(_folder(config, s)) for s in sources if s in _DOWNLOADED}
    cached_first = iter(sorted((s for s in sources if s in cached), key=lambda s: not cached[s]))
    return await first_that_works(
        [next(cached_first) if source in _DOWNLOADED else source for source in sources],
        partial(_from_source, config),
        wanted="Ollama",
        remedy=f"Install it with: {install_line()}",
    )


def _folder(config: LocalConfig, source: ProgramSource) -> Path:
    return config.cache / "ollama" / source


async def _from_source(config: LocalConfig, source: ProgramSource) -> Server:
    if source == "running":
        return await _running()
    if source == "path":
        if not (on_path := await asyncio.to_thread(shutil.which, "ollama")):
            raise NotFoundError("no ollama is on PATH")
        return await _serve(Path(on_path), None)
    program = await install(source, _folder(config, source), config.archive_url)
    return await _serve(program, None if os.environ.get("OLLAMA_MODELS") else config.cache / "ollama/models")


async def _running() -> Server:
    url = config_from_env("ollama", os.environ).base_url
    async with connect(url) as client:
        if not await answers(client):
            raise NotFoundError(f"no Ollama answers at {url.rpartition('@')[2]}")
    return Server(url)


async def _serve(program: Path, models: Path | None) -> Server:
    address = f"127.0.0.1:{_free_port()}"
    # Pruning at start would delete what another server on the same models is downloading.
    variables = {"OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1", "OLLAMA_NOPRUNE": "1"}
    if models:
        variables["OLLAMA_MODELS"] = str(models)
    child = Child([program, "serve"], variables)
    try:
        async with asyncio.timeout(_START_SECONDS), connect(f"http://{address}") as client:
            while not await answers(client):
                if child.exit_code is not None:
                    raise IntegrationError(f"{program} ended as it started ({child.last_words()})")
                await asyncio.sleep(0.05)
    except BaseException as error:
        await child.stop()
        if isinstance(error, TimeoutError):
            raise IntegrationError(f"{program} did not answer within {_START_SECONDS} s") from error
        raise
    return Server(f"http://{address}", child, models)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
