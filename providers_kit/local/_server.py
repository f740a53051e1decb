"""Finding a running Ollama, or starting one on loopback.

On Linux, if need be, the program is installed into the cache, from conda-forge or from its release archive.
Elsewhere that is done only if the settings name those sources.
"""

import asyncio
import hashlib
import os
import platform
import shutil
import socket
import sys
import threading
import zipfile
import zlib
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path

import httpx

from _kit_core.errors import IntegrationError, NotFoundError
from _kit_core.process import Child, which
from _kit_core.progress import progress_bar
from _kit_core.tasks import finish
from _kit_core.values import first_line
from providers_kit._vendors import config_from_env
from providers_kit.local._api import answers, connect
from providers_kit.local._checksums import published_checksums
from providers_kit.local._config import LocalConfig, ProgramSource
from providers_kit.local._sources import DownloadError, exclusive, first_that_works

if sys.version_info >= (3, 14):
    import tarfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, tarfile

_COMPLETE = ".complete"
_RELEASE = "https://github.com/ollama/ollama/releases/latest/download"
_ARCHITECTURES = {"x86_64": "amd64", "amd64": "amd64", "aarch64": "arm64", "arm64": "arm64"}
_ARCHIVES = {
    "Linux": "ollama-linux-{}.tar.zst",
    "Darwin": "ollama-darwin.tgz",
    "Windows": "ollama-windows-{}.zip",
}
_INSTALL_LINES = {
    "Linux": "curl -fsSL https://ollama.com/install.sh | sh",
    "Darwin": "brew install ollama",
    "Windows": "winget install Ollama.Ollama",
}
_NETWORK_WORDS = ("http", "download", "resolve host", "connect", "repodata")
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
    cached = {s: await _installed(_folder(config, s)) for s in sources if s in _DOWNLOADED}
    if sys.platform != "linux" and "program_sources" not in config.model_fields_set:
        sources = [source for source in sources if cached.get(source, True)]
    cached_first = iter(sorted((s for s in sources if s in cached), key=lambda s: not cached[s]))
    return await first_that_works(
        [next(cached_first) if source in _DOWNLOADED else source for source in sources],
        partial(_from_source, config),
        wanted="Ollama",
        remedy=f"Get it from https://ollama.com/download, or install it with: {_install_line()}",
    )


def _folder(config: LocalConfig, source: ProgramSource) -> Path:
    return config.cache / "ollama" / source


async def _from_source(config: LocalConfig, source: ProgramSource) -> Server:
    if source == "running":
        return await _running()
    if source == "path":
        if not (on_path := await asyncio.to_thread(_users_own)):
            raise NotFoundError("no ollama is on PATH")
        return await _serve(Path(on_path), None)
    program = await _install(source, _folder(config, source), config.archive_url)
    return await _serve(program, None if os.environ.get("OLLAMA_MODELS") else config.cache / "ollama/models")


def _users_own() -> str | None:
    """A program that was started before Ollama was installed, or from the Dock, has it on no PATH."""
    usual: list[Path] = []
    if sys.platform == "win32":
        places = {"LOCALAPPDATA": "Programs/Ollama", "PROGRAMFILES": "Ollama"}
        usual = [Path(os.environ[name], place) for name, place in places.items() if name in os.environ]
    elif sys.platform == "darwin":
        apps = (Path(top, "Applications/Ollama.app/Contents/Resources") for top in ("/", Path.home()))
        usual = [*apps, Path("/opt/homebrew/bin"), Path("/usr/local/bin")]
    return which("ollama") or which("ollama", os.pathsep.join(map(str, usual)))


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


def _install_line() -> str:
    return _INSTALL_LINES.get(platform.system(), "your system's package manager")


async def _installed(folder: Path) -> Path | None:
    """The program in `folder`, if an installation there ran to its end."""
    return await asyncio.to_thread(lambda: _program_in(folder) if (folder / _COMPLETE).exists() else None)


async def _install(source: str, folder: Path, archive_url: str | None) -> Path:
    """Install from "conda" or "archive" unless that is already done, and return the program."""
    if program := await _installed(folder):
        return program
    async with exclusive(folder.with_suffix(".lock")):
        if program := await _installed(folder):
            return program
        await finish(asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True))
        if source == "conda":
            await _from_conda(folder)
        else:
            await _from_archive(folder, archive_url or _release_url())
        if not (program := await asyncio.to_thread(_program_in, folder)):
            raise IntegrationError(f"the {source} installation holds no ollama program")
        await finish(asyncio.to_thread((folder / _COMPLETE).touch))
        return program


def _program_in(folder: Path) -> Path | None:
    places = (which(str(folder / place / "ollama")) for place in ("bin", ".", "Library/bin"))
    return next((Path(path) for path in places if path), None)


async def _from_conda(folder: Path) -> None:
    """Each of these managers checks a package against the channel's checksum before it unpacks it."""
    managers = [await asyncio.to_thread(which, name) for name in ("micromamba", "mamba", "conda")]
    manager = next(filter(None, managers), None)
    if manager is None:
        raise NotFoundError("no micromamba, mamba or conda is on PATH")
    package, about = "ollama=*=cpu*", "about 20 MB"
    if await asyncio.to_thread(which, "nvidia-smi"):
        package, about = "ollama", "with CUDA, which is large"
    async with progress_bar(f"Installing Ollama from conda-forge ({about})"):
        options = ("--yes", "--quiet", "--override-channels", "--channel", "conda-forge")
        child = Child([manager, "create", *options, "--prefix", folder, package])
        try:
            while child.exit_code is None:  # noqa: ASYNC110 (a process has no event to await)
                await asyncio.sleep(0.05)
            if child.exit_code:
                cause = child.last_words(3)
                offline = any(word in cause.lower() for word in _NETWORK_WORDS)
                raise (DownloadError if offline else IntegrationError)(
                    f"{Path(manager).name} failed ({cause})"
                )
        finally:
            await child.stop()


def _release_url() -> str:
    system, machine = platform.system(), platform.machine().lower()
    if system not in _ARCHIVES or machine not in _ARCHITECTURES:
        raise NotFoundError(f"Ollama has no release archive for {system} on {machine}")
    return f"{_RELEASE}/{_ARCHIVES[system].format(_ARCHITECTURES[machine])}"


async def _from_archive(folder: Path, url: str) -> None:
    archive = folder.with_suffix(".download")
    stop = threading.Event()
    try:
        await _download(url, archive)
        async with progress_bar("Unpacking Ollama"):
            unpacking = asyncio.ensure_future(asyncio.to_thread(_unpack, archive, folder, stop))
            try:
                await asyncio.wait([unpacking])
            finally:
                stop.set()
                await finish(unpacking)
    finally:
        await finish(asyncio.to_thread(archive.unlink, missing_ok=True))


async def _download(url: str, target: Path) -> None:
    host = url.split("/")[2].rpartition("@")[2].partition("?")[0]  # The rest may hold a credential.
    client = await asyncio.to_thread(
        httpx.AsyncClient, follow_redirects=True, timeout=httpx.Timeout(60, connect=10)
    )
    try:
        async with client:
            checksums = await published_checksums(client, url)
            async with client.stream("GET", url) as response:
                checksum = await _save(response, target, host)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = str(error) or type(error).__name__
        raise DownloadError(f"Ollama's release archive did not arrive from {host} ({cause})") from error
    if checksum not in checksums:
        raise DownloadError(f"Ollama's release archive from {host} does not match its checksum")


async def _save(response: httpx.Response, target: Path, host: str) -> str:
    """Write the archive to a file, and return its SHA-256."""
    if not response.is_success:
        raise DownloadError(f"{host} answered {response.status_code} for Ollama's release archive")
    checksum = hashlib.sha256()
    async with progress_bar(f"Downloading Ollama from {host}") as progress:
        progress.total = int(response.headers.get("content-length", 0))
        with await asyncio.to_thread(target.open, "wb") as file:
            async for chunk in response.aiter_bytes(1 << 20):
                await finish(asyncio.to_thread(file.write, chunk))
                checksum.update(chunk)
                progress.done = response.num_bytes_downloaded
    return checksum.hexdigest()


def _unpack(archive: Path, folder: Path, stop: threading.Event) -> None:
    with archive.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    try:
        if is_zip:
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(folder, (name for name in zipped.namelist() if not stop.is_set()))
        else:
            with tarfile.open(archive) as tar:
                tar.extractall(folder, takewhile(lambda _: not stop.is_set(), tar), filter="data")
    except (tarfile.TarError, zipfile.BadZipFile, ZstdError, zlib.error, EOFError) as error:
        cause = first_line(error).rstrip(":")
        raise IntegrationError(f"Ollama's release archive is damaged ({cause})") from error
