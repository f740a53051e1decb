"""A script that runs a command, and ends it with all its children once the script's parent is gone.

Usage: `python _keeper.py COMMAND...`, with standard input a pipe that the parent holds. A parent that
is killed can clean nothing up, but the system closes its end of the pipe.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time

GRACE_SECONDS = 3
PR_SET_PDEATHSIG = 1


def die_with_keeper() -> None:
    """Cover a kill that takes this script too, as one aimed at every Python process does."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


def end_tree(child: "subprocess.Popen[bytes]") -> None:
    if sys.platform == "win32":
        if child.poll() is None:
            subprocess.run(["taskkill", "/T", "/F", "/PID", str(child.pid)], capture_output=True)
    else:
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, ending)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(GRACE_SECONDS)


def main(command: list[str]) -> int:
    parent = os.getppid()
    reasons_to_stop: list[object] = []
    signal.signal(signal.SIGTERM, lambda number, _: reasons_to_stop.append(number))
    try:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=die_with_keeper if sys.platform == "linux" else None,
        )
    except OSError as error:
        print(error)
        return 127
    threading.Thread(target=lambda: reasons_to_stop.append(os.read(0, 1)), daemon=True).start()
    # A fork of the parent holds the pipe open, so watch the parent itself as well.
    while not reasons_to_stop and child.poll() is None and os.getppid() == parent:
        time.sleep(0.05)
    end_tree(child)
    return child.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
