"""A script that downloads files from Hugging Face: `python _fetch.py REPOSITORY FILE...`.

It prints "DONE TOTAL" in bytes as it goes, and last the folder or the fault. It is a process of its own
because the hub's client blocks, and a thread could not be cancelled.
"""

import hashlib
import io
import sys
from pathlib import Path
from typing import Any

REFUSED = 3


class MismatchError(Exception):
    pass


def check(repository: str, path: Path) -> None:
    """Remove a file that does not match the hub's checksum. The hub's client compares only the size."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    if path.is_symlink():  # It leads to a file that is named by the checksum.
        blob = path.parent / path.readlink()
        expected = blob.name
    else:  # As on Windows, where the cache has no links. The folder is named by the revision.
        blob = path
        expected = (
            get_hf_file_metadata(hf_hub_url(repository, path.name, revision=path.parent.name)).etag or ""
        )
    # A large file has its SHA-256, and a small one its id in git.
    header = b"blob %d\0" % path.stat().st_size
    start = hashlib.sha1(header, usedforsecurity=False) if len(expected) == 40 else hashlib.sha256()
    with path.open("rb") as file:
        actual = hashlib.file_digest(file, lambda: start).hexdigest()
    if actual != expected:
        for each in (path.resolve(), blob, path):
            each.unlink(missing_ok=True)
        raise MismatchError(f"{path.name} does not match its checksum, and was removed")


def main(repository: str, *names: str) -> int:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
    from huggingface_hub.utils.tqdm import tqdm

    class Report(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": False, "file": io.StringIO()})  # type: ignore[no-untyped-call]

        def display(self, *_: Any, **__: Any) -> None:
            if self.total and self.total > 1e7:  # The weights; the other files are there at once.
                print(int(self.n), int(self.total), flush=True)

    paths = [try_to_load_from_cache(repository, name) for name in names]
    try:
        if not all(isinstance(path, str) for path in paths):
            paths = [hf_hub_download(repository, name, tqdm_class=Report) for name in names]
        for path in paths:  # Those in the cache too, since the run that fetched them may have been stopped.
            check(repository, Path(str(path)))
    except Exception as error:
        print(str(error).strip().partition("\n")[0] or type(error).__name__)
        return REFUSED if isinstance(error, HfHubHTTPError | LocalEntryNotFoundError | MismatchError) else 1
    print(ascii(str(Path(str(paths[0])).parent)))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
