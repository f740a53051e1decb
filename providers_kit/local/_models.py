"""Choosing, pulling or importing a model that can call tools."""

import asyncio
from contextlib import aclosing
from functools import partial
from typing import Any

from _kit_core.errors import IntegrationError, NotFoundError
from providers_kit.local import _smollm
from providers_kit.local._api import Api
from providers_kit.local._config import LocalConfig, ModelSource
from providers_kit.local._progress import Progress
from providers_kit.local._server import Server
from providers_kit.local._sources import DownloadError, exclusive, first_that_works

_CONTACT_SECONDS = 15
_STALL_SECONDS = 60


async def obtain_model(server: Server, config: LocalConfig) -> str:
    async with Api.connect(server.url) as api:
        if model := await _at_hand(api, config):
            return model
        async with exclusive(config.cache / "ollama/models.lock"):
            return await _at_hand(api, config) or await first_that_works(
                config.model_sources,
                partial(_from_source, api, server, config),
                wanted="a local model",
                remedy=f"Check the network and try again, or run: ollama pull {config.library_model}",
            )


async def _at_hand(api: Api, config: LocalConfig) -> str | None:
    """The best model that needs no download, among those that the sources allow."""
    listed = (await api.call("GET", "/api/tags")).get("models") or []
    # Newest first. A cloud model is listed like any other, but would send prompts off this machine.
    names: list[str] = [model["name"] for model in listed if not model.get("remote_host")]
    pulled = [name for name in names if name in (config.library_model, f"{config.library_model}:latest")]
    imported = [name for name in names if name == _smollm.NAME]
    others = [name for name in names if name not in pulled + imported]
    offers = {"installed": pulled + others + imported, "library": pulled, "huggingface": imported}
    for source in config.model_sources:
        for name in offers[source]:
            if await _calls_tools(api, name):
                return name
    return None


async def _calls_tools(api: Api, name: str) -> bool:
    try:
        details = await api.call("POST", "/api/show", json={"model": name})
    except IntegrationError:  # One damaged model must not hide the rest.
        return False
    return "tools" in (details.get("capabilities") or ())


async def _from_source(api: Api, server: Server, config: LocalConfig, source: ModelSource) -> str:
    if source == "installed":
        raise NotFoundError("no installed model can call tools")
    if source == "library":
        name = config.library_model
        await _pull(api, name)
    else:
        name = _smollm.NAME
        await _smollm.import_into(api, server.private_models)
    if not await _calls_tools(api, name):
        raise IntegrationError(f"{name} cannot call tools")
    return name


async def _pull(api: Api, name: str) -> None:
    layers: dict[str, tuple[int, int]] = {}
    previous: dict[str, Any] = {}
    try:
        with Progress(f"Pulling {name} from Ollama's library") as progress:
            async with (
                asyncio.timeout(_CONTACT_SECONDS) as deadline,
                aclosing(api.stream("/api/pull", {"model": name})) as reports,
            ):
                async for report in reports:
                    if "total" in report:
                        layers[report.get("digest", "")] = (report.get("completed", 0), report["total"])
                        progress.update(*map(sum, zip(*layers.values(), strict=True)))
                    # A stalled pull repeats its last report. Checking what has arrived takes its own time.
                    if layers and report != previous:
                        now = asyncio.get_running_loop().time()
                        deadline.reschedule(now + _STALL_SECONDS if "total" in report else None)
                    previous = report
    except TimeoutError as error:
        raise DownloadError("Ollama's library is out of reach (no answer in time)") from error
    except IntegrationError as error:
        unreachable = any(sign in str(error) for sign in ("dial tcp", 'Get "', "max retries", "proxyconnect"))
        trouble = "is out of reach" if unreachable else f"did not give {name}"
        raise DownloadError(f"Ollama's library {trouble} ({error})") from error
