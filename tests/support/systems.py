"""What the tests do differently on Windows."""

import ctypes
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

WINDOWS = sys.platform == "win32"
WINE = WINDOWS and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")


def not_on_windows(reason):
    return pytest.mark.skipif(WINDOWS, reason=reason)


def not_under_wine(reason):
    return pytest.mark.skipif(WINE, reason=reason)


def only_on_windows(reason):
    return pytest.mark.skipif(not WINDOWS, reason=reason)


def interpreter(pid):
    """The process that runs the Python code. On Windows, a venv's python.exe only starts it."""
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
INTERRUPTED = 0xC000013A if WINDOWS else -signal.SIGINT
"""The exit code of a process that did not catch its `KeyboardInterrupt`."""


def die():
    """End this process as `kill -9` does."""
    os.kill(os.getpid(), 9)


needs_fork = not_on_windows("Windows has no fork.")
needs_file_size_limit = not_on_windows("A limit on the size of files fills the disk, and Windows has none.")
needs_folder_modes = not_on_windows("A mode does not make a folder read-only on Windows.")


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.pid_exists(pid) and (WINDOWS or psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return False


@pytest.fixture(scope="session", autouse=True)
def children_hear_ctrl_c():
    """A test run in the background of a shell would hand down an ignored SIGINT."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


OWN_CONSOLE = {"creationflags": subprocess.CREATE_NO_WINDOW} if WINDOWS else {}
"""The options of `Popen` for a process that is to get `press_ctrl_c`."""
_PRESS_CTRL_C = """
import ctypes, sys
kernel32 = ctypes.windll.kernel32
kernel32.FreeConsole()
assert kernel32.AttachConsole(int(sys.argv[1]))
kernel32.SetConsoleCtrlHandler(None, True)
assert kernel32.GenerateConsoleCtrlEvent(0, 0)
"""


def press_ctrl_c(process):
    """On Windows it goes to all who share a console, so a process that joins that console sends it."""
    if WINDOWS:
        subprocess.run([sys._base_executable, "-S", "-c", _PRESS_CTRL_C, str(process.pid)], check=True)
    else:
        process.send_signal(signal.SIGINT)


def ask_to_stop(process):
    """Send what a service manager does: SIGTERM, or on Windows Ctrl-C. The process needs `OWN_CONSOLE`."""
    press_ctrl_c(process) if WINDOWS else process.terminate()
