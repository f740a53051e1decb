"""The `prompt_limit` slots in which runs work."""

import asyncio
from collections import deque
from contextlib import suppress
from contextvars import ContextVar

_current: ContextVar["Slot | None"] = ContextVar("agents_kit_slot", default=None)


def is_in_run() -> bool:
    """Whether the caller is a tool or hook, or was started by one."""
    return _current.get() is not None


class Slot:
    """One run's turn to work.

    A run whose tool or hook waits for other runs lends its slot to them, one at a time. Otherwise, once such
    runs held every slot, none could ever end.
    """

    def __init__(self, free: asyncio.Semaphore) -> None:
        self.free = free
        self.is_wanted = True
        self._is_own = False
        self._waiting: asyncio.Timeout | None = None
        self._lender: Slot | None = None
        self._is_lent = False
        self._borrowers: deque[Slot] = deque()

    async def __aenter__(self) -> None:
        if self.is_wanted:
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(None) as self._waiting:
                        self._is_own = await self.free.acquire()
            finally:
                self._waiting, self.is_wanted = None, False
        _current.set(self)

    async def __aexit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Give back what was taken or borrowed. Calling it again does nothing."""
        is_own, lender = self._is_own, self._lender
        self._is_own, self._lender, self.is_wanted = False, None, False
        self._borrowers.clear()
        if is_own:
            self.free.release()
        if lender:
            lender.take_back()

    def borrow(self) -> None:
        """Ask for the slot of the run in which the caller works, if there is one."""
        if self.is_wanted and (lender := _current.get()) and lender.free is self.free:
            lender.lend_to(self)

    def lend_to(self, borrower: "Slot") -> None:
        if (self._is_own or self._lender) and borrower not in self._borrowers:
            self._borrowers.append(borrower)
            if not self._is_lent:
                self.take_back()

    def take_back(self) -> None:
        """The next borrower that still has no slot gets it."""
        self._is_lent = False
        while self._borrowers and not self._is_lent:
            self._is_lent = self._borrowers.popleft().accept(self)

    def accept(self, lender: "Slot") -> bool:
        if not self.is_wanted:
            return False
        self._lender, self.is_wanted = lender, False
        if self._waiting and not self._waiting.expired():
            self._waiting.reschedule(0)
        return True
