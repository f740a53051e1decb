"""Passing over the work that a worker can do nothing with for now."""

import logging
import time
from typing import NamedTuple

from _kit_core.errors import IntegrationError
from storage_kit import Entry

_FIRST_WAIT = 1
_LONGEST_WAIT = 600
_LONGEST_WAIT_FOR_A_SERVER = 60

logger = logging.getLogger("agents_kit")


class _Wait(NamedTuple):
    revision: int
    seconds: float
    until: float


class SetAside:
    """The entries that this worker could do nothing with. Each waits longer every time, unless it changes."""

    def __init__(self) -> None:
        self._waits: dict[str, _Wait] = {}
        self._next_pruning = 0.0
        self._last_logged = ""

    def __contains__(self, entry: Entry) -> bool:
        wait = self._waits.get(entry.key)
        return wait is not None and wait.revision == entry.revision and time.monotonic() < wait.until

    def add(self, entry: Entry, error: Exception | None = None) -> None:
        now, last = time.monotonic(), self._waits.get(entry.key)
        seconds: float = _FIRST_WAIT
        if last and last.revision == entry.revision:
            passing = isinstance(error, IntegrationError | OSError)
            seconds = min(last.seconds * 4, _LONGEST_WAIT_FOR_A_SERVER if passing else _LONGEST_WAIT)
        elif error and str(error) != self._last_logged:  # One cause can hold up thousands.
            self._last_logged = str(error)
            logger.warning("This worker sets %s aside for now: %r", entry.key, error)
        self._waits[entry.key] = _Wait(entry.revision, seconds, now + seconds)
        if now > self._next_pruning:
            self._waits = {key: wait for key, wait in self._waits.items() if wait.until > now - _LONGEST_WAIT}
            self._next_pruning = now + _LONGEST_WAIT
