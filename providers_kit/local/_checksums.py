"""The checksums that Ollama's release archive is held to."""

import re

import httpx

from providers_kit.local._sources import DownloadError

_LIST = "sha256sum.txt"
_MAX_LIST_BYTES = 2**20


async def published_checksums(client: httpx.AsyncClient, url: str) -> set[str]:
    """The one that ends the address as `#sha256=...`, or else those of the list that lies beside it.

    Names are not compared, since a mirror may rename the archive.
    """
    address = httpx.URL(url)
    if address.fragment.startswith("sha256="):
        return {address.fragment.removeprefix("sha256=").lower()}
    path, mark, query = address.raw_path.partition(b"?")
    beside = address.copy_with(raw_path=path.rpartition(b"/")[0] + f"/{_LIST}".encode() + mark + query)
    listed = b""
    async with client.stream("GET", beside) as response:
        async for chunk in response.aiter_bytes(_MAX_LIST_BYTES):
            listed = chunk
            break
    checksums = re.findall(r"(?m)^[0-9a-f]{64}\b", listed.decode("utf-8-sig", "replace").lower())
    if not response.is_success or not checksums:
        raise DownloadError(
            f"{address.host} answered {response.status_code} and gave no checksums for Ollama's release "
            f"archive (a mirror needs {_LIST} beside it, or #sha256=CHECKSUM at the end of its address)"
        )
    return set(checksums)
