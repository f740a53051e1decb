"""Finding bash, and giving it a command. Everything here blocks."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from _kit_core.errors import UnsupportedError

if sys.platform == "win32":
    MAX_COMMAND_BYTES = 30_000
    """Windows takes no variable of 32 Ki characters."""
    ABOUT_THE_SHELL = (
        "The system is Windows, and this is a bash for it such as Git Bash, not WSL, cmd or PowerShell. "
        "Write paths as C:/folder/file, also for the other tools, which do not know /c/ or /tmp."
    )
else:
    MAX_COMMAND_BYTES = 120_000
    """Linux takes no argument of 128 KiB."""
    ABOUT_THE_SHELL = ""

_COMMAND = "AGENTS_KIT_COMMAND"


def shell_command(command: str, env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The command line that runs `command`, and `env` with what the shell needs."""
    if sys.platform != "win32":
        return [find_bash(), "-c", command], dict(env)
    bash = find_bash()
    env = {"PYTHONIOENCODING": "utf-8", **{name.upper(): value for name, value in env.items()}}
    # Its own `find` and `sort` must come before Windows' programs of those names.
    path = os.pathsep.join([str(Path(bash).parent), env["PATH"]])
    # Bash splits its command line by other rules than Windows joins it, so the text goes in a variable.
    return [bash, "-c", f'eval "unset {_COMMAND}; ${_COMMAND}"'], {**env, "PATH": path, _COMMAND: command}


def find_bash() -> str:
    if sys.platform != "win32":
        return shutil.which("bash", path="/bin:/usr/bin:/usr/local/bin") or "/bin/sh"
    if bash := next(bashes_for_windows(os.environ), None):
        return str(bash)
    raise UnsupportedError(
        "No bash for Windows was found, so nothing ran. That of WSL is not used.",
        "Install Git for Windows, which has one: winget install Git.Git",
    )


def bashes_for_windows(env: Mapping[str, str]) -> Iterator[Path]:
    """Those of Git, MSYS2 and Cygwin, known by their libraries. System32's bash.exe would start Linux."""
    on_path = [Path(folder.strip('"')) for folder in env.get("PATH", "").split(";")]
    on_path = [folder for folder in on_path if folder.is_absolute()]
    gits = [root for folder in on_path if _holds(folder, "git.exe") for root in folder.parents[:2]]
    usual = {"PROGRAMFILES": "Git", "LOCALAPPDATA": "Programs/Git"}
    for root in [*gits, *(Path(env[name], place) for name, place in usual.items() if name in env)]:
        if _holds(root, "bin/bash.exe") and _holds(root, "usr/bin/msys-2.0.dll"):
            yield root / "bin/bash.exe"  # This one sets up the PATH for the one in usr/bin.
    for folder in on_path:
        if _holds(folder, "bash.exe") and (_holds(folder, "msys-2.0.dll") or _holds(folder, "cygwin1.dll")):
            yield folder / "bash.exe"


def _holds(folder: Path, name: str) -> bool:
    return os.path.isfile(folder / name)  # noqa: PTH113 (Path raises for a folder that we may not read)
