"""A script that runs a command and lets no part of it outlive it.

Usage: `supervisor.py PARENT_PID LIFELINE GRACE COMMAND...`. The whole process tree is ended when the command
exits, on SIGTERM, when the parent closes the pipe that is our descriptor LIFELINE, and when the parent dies
in any way. The command has GRACE seconds to end by itself.

On Linux, orphans are handed to this process, so even a daemon that left its session is found. Elsewhere
only the command's process group is. It starts for every command, so it imports little.
"""

import os
import select
import signal
import sys
import time

assert sys.platform != "win32"

KILL_SECONDS = 1.75
PARENT_CHECK_MILLISECONDS = 200
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
STDIN = 0


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def start(command: list[str], *, with_stdin: bool) -> int:
    """Return once the command runs. Until then it would miss a SIGTERM."""
    reader, closed_by_exec = os.pipe()
    if pid := os.fork():
        os.close(closed_by_exec)
        os.read(reader, 1)
        return pid
    try:
        os.setsid()
        # This covers a kill that takes this script too, as one aimed at every Python process does.
        prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        if not with_stdin:
            os.dup2(os.open(os.devnull, os.O_RDONLY), STDIN)
        os.execvp(command[0], command)
    except OSError as error:
        print(f"Cannot run {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(127)


class Tree:
    def __init__(self, leader: int) -> None:
        self.leader = leader
        self.exit_code: int | None = None

    def reap(self) -> bool:
        """Collect the children that have ended, and say whether any is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.leader:
                    code = os.waitstatus_to_exitcode(ended[1])
                    self.exit_code = code if code >= 0 else 128 - code
        except ChildProcessError:
            return False
        return True

    def end(self, grace: float) -> None:
        started = time.monotonic()
        send(-self.leader, signal.SIGTERM)
        while self.reap() and (waited := time.monotonic() - started) < grace + KILL_SECONDS:
            if self.exit_code is not None or waited > grace:
                for target in (-self.leader, *children()):
                    send(target, signal.SIGKILL)
            time.sleep(0.002)
        if sys.platform != "linux":
            send(-self.leader, signal.SIGKILL)


def send(target: int, number: int) -> None:
    try:
        os.kill(target, number)
    except OSError:  # It has gone already, or belongs to another user.
        return


def children() -> list[int]:
    pids = filter(str.isdigit, os.listdir("/proc")) if sys.platform == "linux" else ()  # noqa: PTH208
    return [int(pid) for pid in pids if parent_of(pid) == os.getpid()]


def parent_of(pid: str) -> int | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as status:  # noqa: PTH123
            return int(status.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return None


def listen_for_signals() -> int:
    """A descriptor from which the numbers of arriving signals can be read."""
    arrivals, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    return arrivals


def supervise(parent: int, lifeline: int, grace: float, command: list[str]) -> int:
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    arrivals = listen_for_signals()
    tree = Tree(start(command, with_stdin=lifeline != STDIN))
    if lifeline != STDIN:
        os.close(STDIN)  # So that the parent notices when the command stops reading.
    events = select.poll()
    events.register(arrivals, select.POLLIN)
    events.register(lifeline, select.POLLERR | select.POLLHUP)
    while tree.exit_code is None and os.getppid() == parent:
        ready = dict(events.poll(PARENT_CHECK_MILLISECONDS))
        if lifeline in ready or (ready and set(os.read(arrivals, 512)) != {signal.SIGCHLD}):
            break
        tree.reap()
    tree.end(grace)
    return 128 + signal.SIGKILL if tree.exit_code is None else tree.exit_code


if __name__ == "__main__":
    _, parent, lifeline, grace, *command = sys.argv
    os._exit(supervise(int(parent), int(lifeline), float(grace), command))
