"""A script, `supervisor.py PARENT_PID COMMAND...`, that runs a command and lets no part of it outlive it.

The whole process tree is ended when the command exits, on SIGTERM, when the parent closes the pipe that is
our stderr, and when the parent dies in any way.

On Linux, orphans are handed to this process, so even a daemon that left its session is found. Elsewhere
only the command's process group is. It starts for every command, so it imports little.
"""

import os
import select
import signal
import sys
import time

GRACE_SECONDS = 0.25
GIVE_UP_SECONDS = 2.0
PARENT_CHECK_MILLISECONDS = 200
PR_SET_CHILD_SUBREAPER = 36
STDERR = 2


class Tree:
    def __init__(self, command: list[str]) -> None:
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        self.leader = os.posix_spawnp(
            command[0], command, os.environ, setsid=True, setsigdef=ignored_by_python
        )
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

    def end(self) -> None:
        started = time.monotonic()
        send(-self.leader, signal.SIGTERM)
        while self.reap() and (waited := time.monotonic() - started) < GIVE_UP_SECONDS:
            if self.exit_code is not None or waited > GRACE_SECONDS:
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


def supervise(parent: int, command: list[str]) -> int:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    arrivals = listen_for_signals()
    try:
        tree = Tree(command)
    except OSError as error:
        print(f"Cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    os.close(0)  # So that the parent notices when the command stops reading.
    events = select.poll()
    events.register(arrivals, select.POLLIN)
    events.register(STDERR, select.POLLERR | select.POLLHUP)
    while tree.exit_code is None and os.getppid() == parent:
        ready = dict(events.poll(PARENT_CHECK_MILLISECONDS))
        if STDERR in ready or (ready and set(os.read(arrivals, 512)) != {signal.SIGCHLD}):
            break
        tree.reap()
    tree.end()
    return 128 + signal.SIGKILL if tree.exit_code is None else tree.exit_code


if __name__ == "__main__":
    os._exit(supervise(int(sys.argv[1]), sys.argv[2:]))
