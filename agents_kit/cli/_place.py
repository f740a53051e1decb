"""What the options say about where a command works, and the store and workspace that a folder stands for."""

import hashlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from _kit_core.errors import InvalidInputError, NotFoundError


class Place(NamedTuple):
    store: str | None = None
    folder: Path | None = None
    agent: str | None = None
    workspace: str | None = None
    knowledge: str | None = None
    embedder: str | None = None

    @property
    def root(self) -> Path:
        return Path(os.path.realpath(os.path.expanduser(self.folder or ".")))  # noqa: PTH111

    @property
    def location(self) -> str:
        """The store that was named, or else the folder's own."""
        from platformdirs import user_data_path

        if self.store is not None:
            return self.store
        return str(user_data_path("agents-kit", appauthor=False) / "folders" / name_for(self.root))

    def require_folder(self) -> None:
        if not self.root.exists():
            raise NotFoundError(f"The folder {self.folder} does not exist. Check the path.")
        if not self.root.is_dir():
            raise InvalidInputError(f"{self.folder} is a file. Name the folder that holds it.")


def name_for(root: Path) -> str:
    """A name that people can recognise, and that two folders never share."""
    label = re.sub(r"\W+", "-", root.name)[:40]
    return f"{label}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:12]}"
