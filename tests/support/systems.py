"""What the tests do differently on Windows."""

import os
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
    # By command lines, since Wine gives psutil no names.
    if WINDOWS and sys.prefix != sys.base_prefix and process.cmdline()[0].lower() == sys.executable.lower():
        arguments = process.cmdline()[1:]
        return next(child for child in process.children() if child.cmdline()[1:] == arguments)
    return process


def kill(pid):
    """End a Python process as `kill -9` does, and leave its children alone."""
    with suppress(psutil.NoSuchProcess, StopIteration):
        interpreter(pid).kill()


KILLED = 9 if WINDOWS else -9
"""The exit code of a process that called `die`."""


def die():
    """End this process as `kill -9` does."""
    os.kill(os.getpid(), 9)


needs_fork = not_on_windows("Windows has no fork.")
needs_sigint = not_on_windows("Windows cannot send Ctrl-C to a single process.")
needs_file_size_limit = not_on_windows("A limit on the size of files fills the disk, and Windows has none.")
needs_folder_modes = not_on_windows("A mode does not make a folder read-only on Windows.")
