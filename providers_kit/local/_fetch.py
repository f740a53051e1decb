"""A script that downloads files from Hugging Face: `python _fetch.py REPOSITORY FILE...`.

It prints "DONE TOTAL" in bytes as it goes, and last the folder or the fault. It is a process of its own
because the hub's client blocks, and a thread could not be cancelled.
"""

import io
import sys
from pathlib import Path
from typing import Any

REFUSED = 3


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
    except Exception as error:
        print(str(error).strip().partition("\n")[0] or type(error).__name__)
        return REFUSED if isinstance(error, HfHubHTTPError | LocalEntryNotFoundError) else 1
    print(ascii(str(Path(str(paths[0])).parent)))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
