"""What the tests do differently on Windows."""

import sys
from contextlib import suppress

import psutil
import pytest

WINDOWS = sys.platform == "win32"


def not_on_windows(reason):
    return pytest.mark.skipif(WINDOWS, reason=reason)


def only_on_windows(reason):
    return pytest.mark.skipif(not WINDOWS, reason=reason)


def interpreter(pid):
    """The process that runs the Python code. On Windows, a virtual environment's python.exe only starts it."""
    process = psutil.Process(pid)
    if WINDOWS and sys.prefix != sys.base_prefix and process.exe().lower() == sys.executable.lower():
        return next(child for child in process.children() if child.name().lower() == "python.exe")
    return process


def kill(pid):
    """End a Python process as `kill -9` does, and leave its children alone."""
    with suppress(psutil.NoSuchProcess, StopIteration):
        interpreter(pid).kill()
