"""A program that cannot outlive this process."""

import asyncio
import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from _kit_core.tasks import finish

_KEEPER = Path(__file__).with_name("_keeper.py")
_TAIL_BYTES = 4096


class Child:
    """Runs `command` under the keeper. It is tied to no event loop, and its output goes to a file."""

    def __init__(self, command: Sequence[str | Path], variables: Mapping[str, str] | None = None) -> None:
        descriptor, name = tempfile.mkstemp(prefix="agents-kit-", suffix=".log")
        self._log = Path(name)
        self._output = self._log.open("rb", buffering=0)
        try:
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", _KEEPER, *command],
                stdin=subprocess.PIPE,
                stdout=descriptor,
                stderr=descriptor,
                env={**os.environ, **(variables or {})},
                start_new_session=True,  # Ctrl-C aborts a run; it must not take the server down.
            )
        finally:
            os.close(descriptor)
            self._remove_log()

    @property
    def exit_code(self) -> int | None:
        return self._keeper.poll()

    def last_words(self, lines: int = 1) -> str:
        """The end of the output so far, on one line."""
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - _TAIL_BYTES))
        written = [line.strip() for line in self._output.read().decode(errors="replace").splitlines()]
        return " ".join([line for line in written if line][-lines:])[-400:]

    async def stop(self) -> None:
        """End the program and its children, and wait for that even if cancelled."""
        assert self._keeper.stdin is not None
        self._keeper.stdin.close()
        if sys.platform != "win32":
            self._keeper.terminate()
        await finish(self._reap())

    async def _reap(self) -> None:
        while self.exit_code is None:  # noqa: ASYNC110 (a process has no event to await)
            await asyncio.sleep(0.02)
        self._output.close()
        self._remove_log()

    def _remove_log(self) -> None:
        with contextlib.suppress(OSError):  # Windows refuses while the file is open.
            self._log.unlink()
