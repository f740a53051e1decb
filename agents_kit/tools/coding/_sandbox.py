"""The bubblewrap command line and the environment of a shell command. Everything here blocks."""

import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from _kit_core.errors import UnsupportedError
from agents_kit._files.reach import Reach, real
from agents_kit._values.credentials import is_secret_variable, redact

_TMP = Path("/tmp")
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/nix/store")
_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_INHERITED = ("LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME")
_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_UNATTENDED = {"TERM": "dumb", "PAGER": "cat", "GIT_TERMINAL_PROMPT": "0", "PYTHONUNBUFFERED": "1"}
_REMEDY = (
    "Install bubblewrap (Linux: apt install bubblewrap) and allow user namespaces, "
    'or give the workspace sandbox="full_access" to run commands unconfined.'
)

_Mounts = dict[Path, tuple[str, ...]]
"""For each place in the sandbox, the arguments that go before it on bubblewrap's command line."""


def sandbox_prefix(reach: Reach, scratch: Path, *, network: bool) -> list[str]:
    """What to put before a command to confine it, with `scratch` as its /tmp."""
    if sys.platform != "linux":
        raise UnsupportedError(
            "bash has no sandbox on this system, so it ran nothing.",
            'To run commands unconfined, give the workspace sandbox="full_access" '
            "(agents-kit chat --sandbox full_access). To confine them, run on Linux.",
        )
    mounts = _system_mounts(reach, scratch, network=network)
    mounts |= _workspace_mounts(reach, [place for place, how in mounts.items() if how[0] == "--ro-bind"])
    for place in list(mounts):
        # The way to a root under /tmp must not be part of the scratch folder, where it could be replaced.
        if _TMP in place.parents and not reach.can_read(_TMP):
            mounts.setdefault(Path(*place.parts[:3]), ("--tmpfs",))
    arguments = [_bubblewrap(reach), *_ISOLATION, *(["--share-net"] if network else [])]
    for place in sorted(mounts):
        arguments += [*mounts[place], str(place)]
    for place, how in ({Path("/"): ("--tmpfs",)} | mounts).items():
        if how == ("--tmpfs",):
            arguments += ["--remount-ro", str(place)]
    return [*arguments, "--chdir", str(reach.cwd), "--"]


def sandboxed_environment(*, network: bool) -> dict[str, str]:
    names = _INHERITED + (_PROXIES if network else ())
    kept = {name: value for name in names if (value := os.environ.get(name)) and redact(value, ()) == value}
    return {"LANG": "C.UTF-8", **kept, **_UNATTENDED, "PATH": _path(), "HOME": str(_TMP), "TMPDIR": str(_TMP)}


def unconfined_environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not is_secret_variable(name, value)}
    return {**kept, **_UNATTENDED, "PATH": _path()}


def _path() -> str:
    """Our PATH, on which `python` is the one that we run under even if its environment is not activated."""
    folders = os.environ.get("PATH", os.defpath).split(os.pathsep)
    python = str(Path(sys.executable).parent)
    return os.pathsep.join(folders if python in folders else [python, *folders])


def _bubblewrap(reach: Reach) -> str:
    # A command could have planted a program of that name in a writable folder on the PATH.
    folders = [real(Path(folder)) for folder in os.get_exec_path()]
    trusted = [str(folder) for folder in folders if reach.access(folder) != "read_write"]
    program = shutil.which("bwrap", path=os.pathsep.join(trusted))
    if program is None:
        raise UnsupportedError("bash has no sandbox, so it ran nothing.", _REMEDY)
    try_out(program)
    return program


@cache
def try_out(program: str) -> None:
    mounts = ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    command = [program, *_ISOLATION, *mounts, "/bin/sh", "-c", ":"]
    trial = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env={}, timeout=30)
    if trial.returncode:
        cause = " ".join(trial.stderr.decode(errors="replace").split())
        raise UnsupportedError(f"The sandbox cannot start here ({cause}), so bash ran nothing.", _REMEDY)


def _system_mounts(reach: Reach, scratch: Path, *, network: bool) -> _Mounts:
    mounts: _Mounts = {}
    resolver = [real(Path("/etc/resolv.conf"))] if network else []
    for place in [*map(Path, _SYSTEM), *_python_folders(), *resolver]:
        covered = reach.can_read(place) or any(map(place.is_relative_to, mounts))
        if place.exists() and not covered:
            mounts[place] = ("--ro-bind", str(place))
    mounts |= {place: _mask(place) for place in _restricted(Path("/etc"), depth=2)}
    return mounts | {Path("/proc"): ("--proc",), Path("/dev"): ("--dev",), _TMP: ("--bind", str(scratch))}


def _python_folders() -> list[Path]:
    """Our own Python and its packages, under each name by which a virtual environment may refer to it."""
    base = real(Path(sys.base_prefix))
    folders = {Path(sys.prefix), Path(sys.base_prefix), base}
    for link in Path(sys.executable).parent.glob("python*"):
        if link.is_symlink() and real(named := (link.parent / link.readlink()).parent.parent) == base:
            folders.add(Path(os.path.normpath(named)))
    home = Path(os.environ.get("HOME", "/"))
    return sorted(folder for folder in folders if not home.is_relative_to(folder))


def _restricted(folder: Path, *, depth: int) -> Iterator[Path]:
    """What not everyone may read, such as password hashes, which a command run by root otherwise could."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if not entry.stat(follow_symlinks=False).st_mode & stat.S_IROTH:
                yield Path(entry.path)
            elif depth > 1 and entry.is_dir(follow_symlinks=False):
                yield from _restricted(Path(entry.path), depth=depth - 1)


def _workspace_mounts(reach: Reach, system: list[Path]) -> _Mounts:
    mounts: _Mounts = {}
    for zone, access in reach.zones.items():
        around = reach.access(zone.parent) if zone != zone.parent else None
        if access == around:
            continue
        if access == "private":
            if around:  # Only a folder that exists can be hidden, and a login may come while a command runs.
                with suppress(OSError):
                    zone.mkdir(mode=0o700, parents=True, exist_ok=True)
            if zone.exists() and (around or any(map(zone.is_relative_to, system))):
                mounts[zone] = _mask(zone)
        elif zone.exists():
            mounts[zone] = ("--bind" if access == "read_write" else "--ro-bind", str(zone))
        elif around == "read_write":  # A read-only root that is missing must not be made and filled.
            zone.mkdir(parents=True, exist_ok=True)
            mounts[zone] = ("--ro-bind", str(zone))
    # Renaming a folder above a protected place would carry it away from its protection in the next
    # command. A mount point cannot be renamed.
    above = {up for zone in mounts for up in zone.parents if reach.access(up) == "read_write"}
    return {folder: ("--bind", str(folder)) for folder in above} | mounts


def _mask(place: Path) -> tuple[str, ...]:
    return ("--tmpfs",) if place.is_dir() else ("--ro-bind", "/dev/null")
