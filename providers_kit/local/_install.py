"""Installing the Ollama program into the cache, from conda-forge or from its release archive."""

import asyncio
import platform
import shutil
import sys
import threading
import zipfile
import zlib
from itertools import takewhile
from pathlib import Path

import httpx

from _kit_core.errors import IntegrationError, NotFoundError
from _kit_core.process import Child
from _kit_core.progress import progress_bar
from _kit_core.tasks import finish
from _kit_core.values import first_line
from providers_kit.local._sources import DownloadError, exclusive

if sys.version_info >= (3, 14):
    import tarfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, tarfile

_COMPLETE = ".complete"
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


def install_line() -> str:
    return _INSTALL_LINES.get(platform.system(), "see https://ollama.com/download")


async def installed(folder: Path) -> Path | None:
    """The program in `folder`, if an installation there ran to its end."""
    return await asyncio.to_thread(lambda: _program_in(folder) if (folder / _COMPLETE).exists() else None)


async def install(source: str, folder: Path, archive_url: str | None) -> Path:
    """Install from "conda" or "archive" unless that is already done, and return the program."""
    if program := await installed(folder):
        return program
    async with exclusive(folder.with_suffix(".lock")):
        if program := await installed(folder):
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
    name = "ollama.exe" if sys.platform == "win32" else "ollama"
    places = (folder / place / name for place in ("bin", ".", "Library/bin"))
    return next((path for path in places if path.is_file()), None)


async def _from_conda(folder: Path) -> None:
    managers = [await asyncio.to_thread(shutil.which, name) for name in ("micromamba", "mamba", "conda")]
    manager = next(filter(None, managers), None)
    if manager is None:
        raise NotFoundError("no micromamba, mamba or conda is on PATH")
    package, about = "ollama=*=cpu*", "about 20 MB"
    if await asyncio.to_thread(shutil.which, "nvidia-smi"):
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
    return f"https://ollama.com/download/{_ARCHIVES[system].format(_ARCHITECTURES[machine])}"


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
        async with client, client.stream("GET", url) as response:
            if not response.is_success:
                raise DownloadError(f"{host} answered {response.status_code} for Ollama's release archive")
            async with progress_bar(f"Downloading Ollama from {host}") as progress:
                progress.total = int(response.headers.get("content-length", 0))
                with await asyncio.to_thread(target.open, "wb") as file:
                    async for chunk in response.aiter_bytes(1 << 20):
                        await finish(asyncio.to_thread(file.write, chunk))
                        progress.done = response.num_bytes_downloaded
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = str(error) or type(error).__name__
        raise DownloadError(f"Ollama's release archive did not arrive from {host} ({cause})") from error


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
