"""The one error tree of all three kits. Each message names the cause and the remedy, on one line."""

import importlib
from functools import cached_property
from typing import Any

_KITS = ("agents_kit", "providers_kit", "storage_kit", "_kit_core")
_DEFINED_IN: dict[type, str] = {}


class KitError(Exception):
    """The root of every error that the kits raise. `KitError(cause, remedy)` reads as the two in a row."""

    __module__ = "agents_kit"

    remedy: str | None = None
    """What to do about it, or `None` if the error does not say."""

    def __init__(self, *args: object) -> None:
        match args:
            case (str(cause), str() | None as remedy):
                self.cause, self.remedy = cause, remedy
                args = (f"{cause} {remedy}" if remedy else cause,)
        super().__init__(*args)

    @cached_property
    def cause(self) -> str:
        """What went wrong. It is the whole message if no remedy was given."""
        return str(self)

    def __init_subclass__(cls, **options: Any) -> None:
        """Have tracebacks name a class that users can import: a private one shows as its public base."""
        super().__init_subclass__(**options)
        if cls.__module__.partition(".")[0] in _KITS:
            if cls.__module__ != __name__:
                cls.__qualname__ = cls.__mro__[1].__qualname__
            _DEFINED_IN[cls], cls.__module__ = cls.__module__, KitError.__module__

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle would look for a kit's class under the name that is shown, and import `agents_kit`."""
        kind = type(self)
        if isinstance(self, OSError):  # Only its `__init__` sets its fields.
            return kind, self.args, vars(self)
        reference = (_DEFINED_IN[kind], kind.__name__) if kind in _DEFINED_IN else kind
        return _restored, (reference, self.args), vars(self)


def _restored(reference: tuple[str, str] | type[KitError], args: tuple[object, ...]) -> KitError:
    """`__init__` is skipped, because `args` holds what it made and not what it takes."""
    if isinstance(reference, tuple):
        return _restored(getattr(importlib.import_module(reference[0]), reference[1]), args)
    return reference.__new__(reference, *args)


_DEFINED_IN[KitError] = __name__


class InvalidConfigError(KitError):
    """A setting, location, credential or installation cannot work as given."""


class InvalidInputError(KitError):
    """An argument of this call is not acceptable. Nothing was changed."""


class NotFoundError(KitError):
    """What was named does not exist."""


class ConflictError(KitError):
    """Someone else wrote first. Nothing was changed."""

    def __init__(
        self, message: str, remedy: str | None = None, *, current_revision: int | None = None
    ) -> None:
        super().__init__(message, remedy)
        self.current_revision = current_revision
        """The workspace's revision now, if the conflict is about a workspace's. Otherwise `None`."""


class BusyError(KitError):
    """Other work holds what this call needs. Nothing was changed."""


class ClosedError(KitError):
    """The handle or backend was closed, or the agent is shutting down."""


class AbortedError(KitError):
    """The run was aborted."""


class DeadlineError(KitError):
    """The work passed its deadline."""


class LimitError(KitError):
    """A stated limit or budget was passed."""


class ContextOverflowError(LimitError):
    """The request does not fit the model's context window, whose size is `window` if the server gave it."""

    def __init__(self, message: str, remedy: str | None = None, *, window: int | None = None) -> None:
        super().__init__(message, remedy)
        self.window = window
        """The size of the window in tokens, or `None` if the server did not give it."""


class UnsupportedError(KitError):
    """The model, runtime or backend cannot do what was asked."""


class ProtocolError(KitError):
    """An outside party sent something that breaks its own protocol."""


class InvalidStateError(KitError):
    """Stored data is damaged, or the call does not suit the current state."""


class IntegrationError(KitError):
    """A server, program or disk that the kit depends on failed."""


class OutcomeUnknownError(KitError):
    """A step that is not idempotent was cut short, so it may or may not have had its effect."""


class StepTimeoutError(OutcomeUnknownError, DeadlineError):
    """A step that is not idempotent passed its timeout, so it may still have its effect."""


class DeniedError(KitError):
    """A step was denied its approval, and did not run."""
