"""One thread for all of a store's watched keys.

It looks at those that writers name. Where no notices arrive, it looks at all after any commit, in one query.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import Final

from storage_kit.state._engine import Hear, Lookout
from storage_kit.state._locks import fork_lock
from storage_kit.state._marks import Marks, Watch
from storage_kit.state._notices import EVERYTHING

_POLL: Final = 0.02
"""Seconds between rounds. One costs no query while writers can reach us and have named nothing."""
_QUIET, _QUIET_POLL = 5.0, 0.05
"""After so many seconds without a change the rounds are slower, since waking is most of what idling costs."""
_SWEEP: Final = 1.0
"""Seconds between looks at everything, for a writer that died before it told us, or that never tells."""
_REST: Final = 0.002
"""The shortest pause after a query, in which keys that are named close together gather for the next."""
_LINGER: Final = 5.0
"""Seconds that the thread and its connection outlast the last watch."""

logger = logging.getLogger("agents_kit")


class Watcher:
    """It has a thread and a lookout only while something is watched."""

    def __init__(self, open_lookout: Callable[[Hear], Lookout]) -> None:
        self._open_lookout = open_lookout
        self._marks = Marks()
        self._lock = fork_lock()
        self._wake, self._closed = threading.Event(), threading.Event()
        self._threads: list[threading.Thread] = []
        self._is_running = False
        self._is_all_suspect = False
        self._next_sweep = self._looked_at = 0.0
        self._polled: object = None
        self._swept: object = None
        """The store's versions at the last look at the urgent keys, and at all of them."""

    def add(self, watch: Watch) -> None:
        self._marks.add(watch)
        self._swept = None
        with self._lock:
            if self._closed.is_set():
                watch.ring()
            elif not self._is_running:
                thread = threading.Thread(target=self._run, name="state-watcher", daemon=True)
                self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
                thread.start()
                self._is_running = True
        self._wake.set()

    def discard(self, watch: Watch) -> None:
        self._marks.discard(watch)

    def close(self) -> None:
        """This blocks. Whoever still waits is woken, and finds the store closed."""
        with self._lock:
            self._closed.set()
        self._wake.set()
        self._marks.ring()
        for thread in self._threads:
            thread.join()

    def _hear(self, notice: str) -> None:
        if EVERYTHING in notice:
            self._is_all_suspect = True
        elif not self._marks.suspect(notice.split()):
            return
        if threading.current_thread() not in self._threads:
            self._wake.set()

    def _run(self) -> None:
        self._polled = self._swept = None
        needed_at = time.monotonic()
        with closing(self._open_lookout(self._hear)) as lookout:
            while self._goes_on(needed_at):
                if self._marks:
                    self._round(lookout)
                    needed_at = time.monotonic()
                else:
                    self._wake.wait(_LINGER)

    def _goes_on(self, needed_at: float) -> bool:
        self._wake.clear()
        with self._lock:
            is_needed = bool(self._marks) or time.monotonic() < needed_at + _LINGER
            self._is_running = is_needed and not self._closed.is_set()
            return self._is_running

    def _round(self, lookout: Lookout) -> None:
        """Look once, and wait for the next look."""
        began = time.monotonic()
        try:
            if seen := self._worth_a_look(lookout, began):
                self._looked_at = began
                self._marks.report(lookout.changed(seen))
                time.sleep(_REST)
        except Exception as error:
            logger.debug("The store cannot be watched for now: %s", type(error).__name__)
            self._polled = self._swept = None
            self._marks.ring()
            self._closed.wait(_SWEEP)
        pause = _POLL if began < self._looked_at + _QUIET else _QUIET_POLL
        self._wake.wait(began + pause - time.monotonic())

    def _worth_a_look(self, lookout: Lookout, now: float) -> dict[str, int]:
        """The version is read before the keys, so a commit between the two shows in the next round."""
        is_told = lookout.listen()
        suspects = self._marks.take_suspects()
        if now >= self._next_sweep or self._is_all_suspect:
            self._next_sweep, self._is_all_suspect = now + _SWEEP, False
            if (version := lookout.version()) != self._swept:
                self._polled = self._swept = version
                return self._marks.seen(only_urgent=False)
        elif not is_told and (version := lookout.version()) != self._polled:
            self._polled = version
            return self._marks.seen(only_urgent=True) | suspects
        return suspects
