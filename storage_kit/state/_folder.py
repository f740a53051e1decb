"""The folder of an embedded store: what may be in it, and syncing it."""

import os
from pathlib import Path
from typing import Final

from _kit_core.disk import longest_path, sync
from _kit_core.errors import InvalidConfigError, NotFoundError

SQLITE_FILE: Final = "state.sqlite3"
LANCE_TABLE: Final = "state.lance"

_KINDS: Final = {SQLITE_FILE: "Sqlite", LANCE_TABLE: "Lance"}
_LITTER: Final = frozenset(
    {".DS_Store", ".directory", ".gitignore", ".gitkeep", ".keep", "Thumbs.db", "desktop.ini", "lost+found"}
)
_LONGEST_INNER_PATH: Final = 79
"""Enough for the files that Python and SQLite open. Lance gets past Windows' limit by itself."""


def claim_folder(path: Path | str, marker: str | None) -> Path:
    """Resolve a folder that is missing, is empty or holds the store `marker`, and make sure it exists."""
    try:
        folder = Path(path).expanduser().resolve()
        _check_length(folder)
        if not folder.is_dir():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            sync(folder.parent)
        names = sorted(item.name for item in folder.iterdir() if not _is_litter(item.name))
        # Looked for after the listing, since another process may be making the store right now.
        if not names or (marker and (folder / marker).exists()):
            return folder
    except (FileExistsError, NotADirectoryError):
        raise InvalidConfigError(
            f"The store path {path} is a file, or lies in one.", "Name a folder."
        ) from None
    except (OSError, RuntimeError) as error:
        cause = getattr(error, "strerror", error)
        raise InvalidConfigError(
            f"The store folder {path} cannot be used ({cause}).", "Name a folder that you can write to."
        ) from error
    kind = next((_KINDS[name] for name in names if name in _KINDS), None)
    if marker and kind:
        raise InvalidConfigError(
            f"The folder {folder} holds a {kind} store.",
            f"Open it with {kind}StateStoreConfig, or name another.",
        )
    raise InvalidConfigError(
        f"The folder {folder} holds other files, such as {names[0]!r}.",
        "Name a new or empty folder for the store.",
    )


def _check_length(folder: Path) -> None:
    """Otherwise the store would open, and fail later on a file deep inside it."""
    if (limit := longest_path()) and (length := len(str(folder))) > (room := limit - _LONGEST_INNER_PATH):
        raise InvalidConfigError(
            f"The path of the store folder {folder} has {length} characters, and Windows leaves it {room}.",
            "Name a shorter path, or turn on Windows' setting LongPathsEnabled.",
        )


def require_store(path: Path | str) -> None:
    folder = Path(os.path.expanduser(path))  # noqa: PTH111 (Path raises on ~unknown)
    if not any((folder / marker).exists() for marker in _KINDS):
        raise NotFoundError(f"There is no store in {path}.", "Check the path.")


def _is_litter(name: str) -> bool:
    return name in _LITTER or name.startswith("._")
