"""Choosing, pulling or importing a model that can call tools."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from _kit_core.errors import IntegrationError, NotFoundError
from _kit_core.progress import progress_bar
from providers_kit.local import _smollm
from providers_kit.local._api import connect, follow, typed_errors
from providers_kit.local._config import LocalConfig, ModelSource
from providers_kit.local._server import Server
from providers_kit.local._sources import DownloadError, exclusive, first_that_works

if TYPE_CHECKING:
    from ollama import AsyncClient, ProgressResponse


_LEAST_MODEL_BYTES = 1_000_000
_CONTACT_SECONDS = 15
_STALL_SECONDS = 60


async def obtain_model(server: Server, config: LocalConfig) -> str:
    async with connect(server.url) as client:
        if model := await _at_hand(client, config):
            return model
        async with exclusive(config.cache / "ollama/models.lock"):
            return await _at_hand(client, config) or await first_that_works(
                config.model_sources,
                partial(_from_source, client, server, config),
                wanted="a local model",
                remedy=f"Check the network and try again, or run: ollama pull {config.library_model}",
            )


async def _at_hand(client: "AsyncClient", config: LocalConfig) -> str | None:
    """The best model that needs no download, among those that the sources allow."""
    with typed_errors():
        listed = (await client.list()).models
    # Newest first. A cloud model would send prompts off this machine. The package drops the field that marks
    # one, but whatever it is called, it has no weights here.
    local = (it for it in listed if it.size is None or it.size >= _LEAST_MODEL_BYTES)
    names = [
        name for it in local if (name := it.model or it.name) and not name.endswith((":cloud", "-cloud"))
    ]
    pulled = [name for name in names if name in (config.library_model, f"{config.library_model}:latest")]
    imported = [name for name in names if name == _smollm.NAME]
    others = [name for name in names if name not in pulled + imported]
    offers = {"installed": pulled + others + imported, "library": pulled, "huggingface": imported}
    for source in config.model_sources:
        for name in offers[source]:
            if await _calls_tools(client, name):
                return name
    return None


async def _calls_tools(client: "AsyncClient", name: str) -> bool:
    try:
        with typed_errors():
            return "tools" in ((await client.show(name)).capabilities or ())
    except IntegrationError:  # One damaged model must not hide the rest.
        return False


async def _from_source(
    client: "AsyncClient", server: Server, config: LocalConfig, source: ModelSource
) -> str:
    if source == "installed":
        raise NotFoundError("no installed model can call tools")
    if source == "library":
        name = config.library_model
        await _pull(client, name)
    else:
        name = _smollm.NAME
        await _smollm.import_into(client, server)
    if not await _calls_tools(client, name):
        raise IntegrationError(f"{name} cannot call tools")
    return name


async def _pull(client: "AsyncClient", name: str) -> None:
    layers: dict[str, tuple[int, int]] = {}
    previous = None

    def note(report: "ProgressResponse") -> None:
        nonlocal previous
        if report.total:
            layers[report.digest or ""] = (report.completed or 0, report.total)
            progress.done, progress.total = map(sum, zip(*layers.values(), strict=True))
        # A stalled pull repeats its last report. Checking what has arrived takes its own time.
        if layers and report != previous:
            deadline.reschedule(asyncio.get_running_loop().time() + _STALL_SECONDS if report.total else None)
        previous = report

    try:
        async with (
            progress_bar(f"Pulling {name} from Ollama's library") as progress,
            asyncio.timeout(_CONTACT_SECONDS) as deadline,
        ):
            await follow(await client.pull(name, stream=True), note)
    except TimeoutError as error:
        raise DownloadError("Ollama's library is out of reach (no answer in time)") from error
    except IntegrationError as error:
        unreachable = any(sign in str(error) for sign in ("dial tcp", 'Get "', "max retries", "proxyconnect"))
        trouble = "is out of reach" if unreachable else f"did not give {name}"
        raise DownloadError(f"Ollama's library {trouble} ({error})") from error
