"""Choosing, pulling or importing a model that can call tools."""

import ast
import asyncio
import re
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from _kit_core.errors import IntegrationError, NotFoundError
from _kit_core.process import Child
from _kit_core.progress import progress_bar
from _kit_core.tasks import finish
from providers_kit.local import _fetch
from providers_kit.local._api import connect, follow, typed_errors, upload
from providers_kit.local._config import LocalConfig, ModelSource
from providers_kit.local._server import Server
from providers_kit.local._sources import DownloadError, exclusive, first_that_works

if TYPE_CHECKING:
    from ollama import AsyncClient, ProgressResponse


_LEAST_MODEL_BYTES = 1_000_000
_CONTACT_SECONDS = 15
_STALL_SECONDS = 60

# The model of last resort: SmolLM2, imported into Ollama from Hugging Face's safetensors.
_SMOLLM = "agents-kit/smollm2:1.7b"
_REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_FILES = (
    "config.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "model.safetensors",
)
# A model this small calls tools reliably only at temperature 0.
_PARAMETERS = {"temperature": 0, "stop": ["<|im_end|>"]}
_TEMPLATE = """\
{{- if or .System .Tools }}<|im_start|>system
{{ .System }}
{{- if .Tools }}
You can call functions. The functions you have:
<tools>[{{ range $i, $t := .Tools }}{{ if $i }}, {{ end }}{{ json $t }}{{ end }}]</tools>

To call functions, reply with only this and no other text:
<tool_call>[{"name": "function_name", "arguments": {"argument": "value"}}]</tool_call>
When a function's result is given, answer the user in plain words.
{{- end }}<|im_end|>
{{ end }}
{{- range .Messages }}
{{- if eq .Role "user" }}<|im_start|>user
{{ .Content }}<|im_end|>
{{ else if eq .Role "assistant" }}<|im_start|>assistant
{{ if .ToolCalls }}<tool_call>[{{ range $i, $c := .ToolCalls }}\
{"name": "{{ $c.Function.Name }}", "arguments": {{ $c.Function.Arguments }}}{{ end }}]</tool_call>\
{{ else }}{{ .Content }}{{ end }}<|im_end|>
{{ else if eq .Role "tool" }}<|im_start|>user
The function returned: {{ .Content }}
Now answer in plain words.<|im_end|>
{{ end }}
{{- end }}<|im_start|>assistant
"""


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
    imported = [name for name in names if name == _SMOLLM]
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
        name = _SMOLLM
        await _import_smollm(client, server)
    if not await _calls_tools(client, name):
        raise IntegrationError(f"{name} cannot call tools")
    return name


async def _pull(client: "AsyncClient", name: str) -> None:
    """Ollama checks each layer against its digest before it reports success."""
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


async def _import_smollm(client: "AsyncClient", server: Server) -> None:
    folder = await _download_smollm()
    try:
        async with progress_bar("Importing SmolLM2-1.7B into Ollama (1.8 GB, a few minutes)"):
            digests = {name: await upload(server.url, folder / name) for name in _FILES}
            await follow(
                await client.create(
                    _SMOLLM,
                    quantize="q8_0",
                    files=digests,
                    template=_TEMPLATE,
                    parameters=_PARAMETERS,
                    stream=True,
                )
            )
    except IntegrationError as error:
        raise IntegrationError(f"Ollama could not import {_REPOSITORY} ({error})") from error
    if server.private_models:
        await finish(asyncio.to_thread(_remove_unused_blobs, server.private_models))


async def _download_smollm() -> Path:
    async with progress_bar("Downloading SmolLM2-1.7B from Hugging Face (3.4 GB)") as progress:
        child = Child([sys.executable, "-P", "-X", "utf8", _fetch.__file__, _REPOSITORY, *_FILES])
        try:
            while child.exit_code is None:
                await asyncio.sleep(0.1)
                if counts := re.fullmatch(r"(\d+) (\d+)", child.last_words()):
                    progress.done, progress.total = map(int, counts.groups())
            if child.exit_code:
                kind = DownloadError if child.exit_code == _fetch.REFUSED else IntegrationError
                raise kind(f"Hugging Face did not give {_REPOSITORY} ({child.last_words()})")
            progress.done = progress.total
            folder = Path(ast.literal_eval(child.last_words()))
        finally:
            await child.stop()
        return folder


def _remove_unused_blobs(models: Path) -> None:
    """Free the 7 GB of uploads and unquantised weights that an import leaves behind."""
    manifests = b"".join(path.read_bytes() for path in (models / "manifests").rglob("*") if path.is_file())
    for blob in (models / "blobs").glob("sha256-" + "?" * 64):
        if blob.name.removeprefix("sha256-").encode() not in manifests:
            blob.unlink(missing_ok=True)
