"""Links for tests. Windows lets few users make them, and Wine only pretends to."""

import ctypes
import os
import time
from pathlib import Path

import pytest

from tests.support.systems import WINDOWS, WINE

needs_visible_links = pytest.mark.skipif(
    WINE, reason="Wine follows its host's links, but does not show them."
)


@pytest.fixture
def make_link():
    """A function of the link's path and its target."""
    made = []

    def make_on_the_host(path, target):
        made.append(path)
        relative = Path(os.path.relpath(path.parent / target, path.parent)).as_posix()
        _run_on_the_host("ln", f'-s "{relative}"', path, until=path.exists)

    yield make_on_the_host if WINE else _make
    for path in made:  # Wine cannot delete them, and pytest would fail over that in a later run.
        _run_on_the_host("rm", "-f", path, until=lambda path=path: not path.exists())


def _make(path, target):
    is_folder = (path.parent / target).is_dir()
    try:
        path.symlink_to(Path(target), is_folder)
    except OSError:
        if not WINDOWS:
            raise
        if not is_folder:
            pytest.skip("This user may not make symbolic links.")
        import _winapi

        _winapi.CreateJunction(str((path.parent / target).resolve()), str(path))


def _run_on_the_host(program, options, path, *, until):
    """Wine gives no handle of a host's program, so its effect is waited for."""
    import _winapi

    to_host = ctypes.CDLL("kernel32").wine_get_unix_file_name
    to_host.argtypes, to_host.restype = [ctypes.c_wchar_p], ctypes.c_char_p
    command = f'{program} {options} "{to_host(str(path.parent)).decode()}/{path.name}"'
    _winapi.CreateProcess(f"Z:/bin/{program}", command, None, None, False, 0, None, None, None)
    while not until():
        time.sleep(0.01)
