"""What differs between a POSIX terminal and Windows' console: streams, signals and arguments."""

import errno
import io
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TextIO

from _kit_core.errors import InvalidInputError

_POLL_SECONDS = 0.05


@contextmanager
def prepared_console() -> Iterator[None]:
    """On Windows, make Ctrl-Break a Ctrl-C, and redirected output UTF-8 unless PYTHONIOENCODING is set."""
    if sys.platform != "win32":
        yield
        return
    import signal
    import threading

    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is not None and stream is getattr(sys, f"__{name}__") and not is_terminal(stream):
            setattr(sys, name, text_output(stream.fileno(), _encoding_of(stream)))
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    usual = signal.signal(signal.SIGBREAK, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        yield
    finally:
        signal.signal(signal.SIGBREAK, usual)


def _encoding_of(stream: TextIO) -> str:
    return stream.encoding if os.environ.get("PYTHONIOENCODING") else "utf-8"


class _Output(io.FileIO):
    def isatty(self) -> bool:
        return False  # Windows would say so of NUL.

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno == errno.EINVAL:  # Windows' word for a pipe whose reader has left.
                raise BrokenPipeError(errno.EPIPE, "The reader has left") from None
            raise


def text_output(descriptor: int, encoding: str, newline: str | None = None) -> TextIO:
    """A stream to a pipe or file, which leaves the descriptor open."""
    file = io.BufferedWriter(_Output(descriptor, "w", closefd=False))
    return io.TextIOWrapper(file, encoding, "backslashreplace", newline, line_buffering=True)


def is_terminal(stream: IO[Any]) -> bool:
    if sys.platform == "win32" and stream.isatty():  # So is NUL, which has no console mode.
        import ctypes
        import msvcrt

        handle = ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno()))
        return bool(ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(ctypes.c_ulong())))
    return stream.isatty()


def read_line() -> bytes:
    """A line of stdin, or nothing at its end. It blocks."""
    with suppress(OSError):
        # While a thread waits in a read, Windows holds up all other use of the pipe, as by a loading library.
        while sys.platform == "win32" and _is_empty_pipe():
            time.sleep(_POLL_SECONDS)
        # Unbuffered, because Python cannot exit while a thread holds the buffer's lock.
        return bytes(getattr(sys.stdin.buffer, "raw", sys.stdin.buffer).readline())
    return b""


def decode_line(data: bytes) -> str:
    if sys.platform != "win32" or is_terminal(sys.stdin):
        return data.decode(sys.stdin.encoding, "replace")
    try:
        return data.decode(encoding := _encoding_of(sys.stdin)).removeprefix("\ufeff")
    except UnicodeDecodeError:
        raise InvalidInputError(
            f"The input is not in {encoding}.",
            "Save it as UTF-8, run chcp 65001 before piping it, or name its code page in PYTHONIOENCODING.",
        ) from None


def read_typed() -> bytes:
    """What has been typed, after a short wait. An input that is closed or has ended gives an empty line."""
    with suppress(OSError):
        if (data := _read_if_ready()) is None:
            return b""
        if data:
            return data
    time.sleep(_POLL_SECONDS)
    return b"\n"


if sys.platform == "win32":

    def _is_empty_pipe() -> bool:
        import _winapi
        import msvcrt

        with suppress(OSError):  # It is no pipe, or one that has ended.
            return not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(sys.stdin.fileno()))[0]
        return False

    def _read_if_ready() -> bytes | None:
        import msvcrt

        if sys.stdin is None:
            return b""
        if is_terminal(sys.stdin):
            keys = ""
            while msvcrt.kbhit():
                keys += msvcrt.getwche()
            if keys.endswith("\r"):
                msvcrt.putwch("\n")
            if keys:
                return keys.replace("\r", "\n").encode(errors="replace")
        elif not _is_empty_pipe():
            return os.read(0, 65536)
        time.sleep(_POLL_SECONDS)
        return None

else:

    def _read_if_ready() -> bytes | None:
        import select

        return os.read(0, 65536) if select.select([0], [], [], _POLL_SECONDS)[0] else None


def has_desktop() -> bool:
    """Whether a browser would open in a window before the user."""
    is_local = sys.platform in ("darwin", "win32") and "SSH_CONNECTION" not in os.environ
    return is_local or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))


def on_stop_signal(callback: Callable[[], object]) -> None:
    """Have the loop call this for each Ctrl-C or SIGTERM, at least while the current task lasts."""
    import asyncio
    import signal

    loop = asyncio.get_running_loop()
    if sys.platform != "win32":
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, callback)
        return

    timer: asyncio.Handle

    def wake() -> None:
        """No signal wakes a selector loop here, and a program may have chosen one."""
        nonlocal timer
        timer = loop.call_later(0.2, wake)

    def restore(_: object) -> None:
        timer.cancel()
        signal.signal(signal.SIGINT, usual)

    task, timer = asyncio.current_task(), loop.call_soon(wake)
    assert task
    usual = signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(callback))
    task.add_done_callback(restore)


def expand_paths(paths: Sequence[Path]) -> tuple[Path, ...]:
    """Expand `~`, `*` and `?` on Windows, whose shells leave that to programs."""
    if sys.platform != "win32":
        return tuple(paths)
    import glob

    def matches(path: str) -> list[str]:
        return sorted(glob.glob(path.replace("[", "[[]"), recursive=True)) or [path]  # noqa: PTH207

    return tuple(Path(found) for path in paths for found in matches(os.path.expanduser(path)))  # noqa: PTH111
