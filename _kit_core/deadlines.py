"""A deadline that the waits beneath it can see, so that they give up by themselves and nothing is torn."""

import asyncio
from contextvars import ContextVar
from typing import Self

from _kit_core.errors import DeadlineError, IntegrationError

_innermost: ContextVar["Deadline | None"] = ContextVar("agents_kit_deadline", default=None)


class NoAnswerError(IntegrationError):
    """A call was given up without its answer. It may have had its effect."""


class Deadline:
    """Covers a `with` block, and the tasks that start in it for as long as the block lasts.

    It passes after `seconds` or at `expire`, and cancels nothing. With `seconds`, a call that was given up
    for its sake leaves the block as a `DeadlineError`.
    """

    def __init__(self, seconds: float | None = None) -> None:
        self.passed = False
        self.spent = False
        """Whether a wait has already used up the grace that follows the deadline."""
        self._seconds = seconds
        self._outer: Deadline | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._left = False

    @staticmethod
    def current() -> "Deadline | None":
        return _innermost.get()

    def expire(self) -> None:
        self.passed = True

    def overrun(self) -> "Deadline | None":
        """The outermost deadline that has passed, of this one and those around it."""
        if self._left:
            return None
        return (self._outer and self._outer.overrun()) or (self if self.passed else None)

    def __enter__(self) -> Self:
        self._outer, self._token = _innermost.get(), _innermost.set(self)
        if self._seconds is not None:
            self._timer = asyncio.get_running_loop().call_later(self._seconds, self.expire)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._left, self._outer = True, None
        token = self._token
        del self._token  # It holds the context, which would tie each deadline to the one before.
        if kind is not GeneratorExit:  # An abandoned coroutine is closed from another context.
            _innermost.reset(token)
        if self._timer:
            self._timer.cancel()
            if self.spent and isinstance(error, NoAnswerError):
                raise DeadlineError(f"The deadline of {self._seconds:g} s passed. {error}") from error
