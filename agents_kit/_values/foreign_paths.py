r"""A stored folder of another kind of system, such as `C:\work` on Linux or `/home/ann` on Windows."""

import sys
from pathlib import PurePath, PureWindowsPath

from _kit_core.errors import InvalidConfigError

if sys.platform == "win32":
    from pathlib import WindowsPath as _LocalPath
else:
    from pathlib import PosixPath as _LocalPath

NEW_ROOT = "Give the workspace a folder on this machine, as in agent.workspace(name, root=..., update=True)."


class ForeignPath(_LocalPath):
    """It is shown and stored again as it was written. Opening it raises, where it would pass for relative."""

    def __str__(self) -> str:
        text = super().__str__()
        return text.replace("\\", "/") if sys.platform == "win32" else text

    def __fspath__(self) -> str:
        raise _refusal(self)


def is_foreign(stored: str) -> bool:
    """Whether the text of an absolute path was written on another kind of system."""
    if sys.platform == "win32":
        return stored.startswith("/")
    return not stored.startswith("/") and PureWindowsPath(stored).is_absolute()


def refuse_foreign(*paths: PurePath) -> None:
    for path in paths:
        if isinstance(path, ForeignPath):
            raise _refusal(path)


def _refusal(path: ForeignPath) -> InvalidConfigError:
    return InvalidConfigError(f"The workspace's folder {path} is on another kind of system.", NEW_ROOT)
