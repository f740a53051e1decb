"""Storing an exception, and raising one of the same kind again. Stored text never causes an import."""

import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from _kit_core import errors
from _kit_core.values import well_formed
from agents_kit.journal._job_records import Raised
from agents_kit.workflows._attributes import STAND_IN, dump_attributes, load_attributes, loaded_class

_LONGEST_TEXT = 100_000
_LONGEST_TRACEBACK = 4000
_MOST_MEMBERS = 100
_BLAME = "__agents_kit_step__"


class StoredTraceback(Exception):  # noqa: N818 - it is only ever a cause
    """Shows where the original was raised, which may have been in another process."""


class Exceptions:
    """The exceptions of one job."""

    def __init__(self, job_id: str, redact: Callable[[str], str]) -> None:
        self._job_id, self._redact = job_id, redact
        self._kinds: dict[str, type[Exception]] = {}

    def describe(self, error: BaseException, *, is_member: bool = False) -> Raised:
        kinds = {_name_of(kind): kind for kind in type(error).__mro__ if issubclass(kind, Exception)}
        self._kinds |= kinds
        if not kinds:  # Raising `SystemExit` again would end the worker.
            return Raised(kinds=("builtins:RuntimeError",), message=self._text(f"It raised {error!r}."))
        members = None
        if isinstance(error, ExceptionGroup):
            members = tuple(self.describe(it, is_member=True) for it in error.exceptions[:_MOST_MEMBERS])
        fields = {name: it for name, it in vars(error).items() if name != _BLAME and self._json(it)}
        lines = "" if is_member or not error.__traceback__ else "".join(traceback.format_exception(error))
        return Raised(
            kinds=tuple(kinds),
            message=self._text(_message_of(error)),
            args=self._json(_arguments_of(error)),
            fields=self._json(fields) if fields else None,
            members=members,
            traceback=self._text(lines[-_LONGEST_TEXT:])[-_LONGEST_TRACEBACK:] or None,
        )

    def rebuild(self, raised: Raised, step: int | None = None) -> Exception:
        """The first run gets this too, so that a handler can use no more of it than a replay has."""
        error = next(filter(None, (self._as_kind(name, raised) for name in raised.kinds)), None)
        error = Exception(raised.message) if error is None else error
        if raised.traceback:
            cause = StoredTraceback("\n" + raised.traceback.rstrip())
            BaseException.__setattr__(error, "__cause__", cause)  # Its class may be frozen.
        vars(error)[_BLAME] = self._job_id, step
        return error

    def blamed(self, error: BaseException | None) -> tuple[int, ...]:
        """The steps whose exceptions this is, or was raised in answer to."""
        seen = set()
        while error is not None and id(error) not in seen:
            seen.add(id(error))
            job_id, step = vars(error).get(_BLAME, (None, None))
            if job_id == self._job_id:
                return (step,)
            if isinstance(error, BaseExceptionGroup):
                return tuple(step for member in error.exceptions for step in self.blamed(member))
            error = error.__cause__ or error.__context__
        return ()

    def _as_kind(self, name: str, raised: Raised) -> Exception | None:
        if (kind := self._kinds.get(name) or _find_kind(name)) is None:
            return None
        self._kinds[name] = kind
        for build in (self._with_arguments, _with_message, _with_fixed_text):
            with suppress(Exception):  # The class is the user's, and may want what was not stored.
                error = build(kind, raised)
                if str(error) == raised.message or kind is ValidationError or raised.members:
                    return error
        return None

    def _with_arguments(self, kind: type[Exception], raised: Raised) -> Exception:
        args = load_attributes(raised.args or "")
        if raised.members and issubclass(kind, ExceptionGroup):
            return ExceptionGroup.__new__(kind, args[0], [self.rebuild(it) for it in raised.members])
        if kind is ValidationError:
            return _validation_error(*args)
        return _built(kind, args, raised)

    def _text(self, text: str) -> str:
        return well_formed(self._redact(text)[:_LONGEST_TEXT])

    def _json(self, value: Any) -> str | None:
        try:
            if len(text := dump_attributes(value)) > _LONGEST_TEXT:
                return None
            shown = text + repr(value)  # A credential would not show in base64.
        except (TypeError, ValueError, RecursionError):
            return None
        return text if self._redact(shown) == shown else None


def _built(kind: type[Exception], args: list[Any], raised: Raised) -> Exception:
    """Only the built-in base is initialised, since a class's own `__init__` need not take its `args`."""
    base = next(it for it in kind.__mro__ if it.__module__ == "builtins")
    error: Exception = base.__new__(kind, *args)
    base.__init__(error, *args)  # type: ignore[misc]
    if sys.platform == "win32" and isinstance(error, OSError) and error.winerror is None:
        del error.winerror  # Or its text would begin with "[WinError None]".
    vars(error).update(load_attributes(raised.fields or "{}"))
    return error


def _with_message(kind: type[Exception], raised: Raised) -> Exception:
    return _built(kind, [raised.message], raised)


def _with_fixed_text(kind: type[Exception], raised: Raised) -> Exception:
    """For a class whose `__str__` needs what JSON cannot hold."""
    error = Exception.__new__(_plain_subclass(kind))
    Exception.__init__(error, raised.message)
    vars(error).update(load_attributes(raised.fields or "{}"))
    return error


def _plain_subclass(kind: type[Exception]) -> type[Exception]:
    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__, STAND_IN: None}
    return type(
        kind.__name__, (kind,), {**names, "__str__": Exception.__str__, "__repr__": Exception.__repr__}
    )


def _validation_error(title: str, faults: list[dict[str, Any]]) -> Exception:
    details = [
        InitErrorDetails(type=PydanticCustomError(it["type"], it["msg"]), loc=tuple(it["loc"]), input=None)
        for it in faults
    ]
    return ValidationError.from_exception_data(title, details, hide_input=True)


def _arguments_of(error: BaseException) -> list[Any]:
    match error:
        case ValidationError():
            return [error.title, error.errors(include_url=False, include_input=False, include_context=False)]
        case BaseExceptionGroup():
            return [error.message]
        case OSError() if isinstance(error.filename, str | bytes) or getattr(error, "winerror", None):
            windows_code = getattr(error, "winerror", None)
            return [error.errno, error.strerror, error.filename, windows_code, error.filename2]
    return list(error.args)


def _message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # Its own `__str__` is broken.
        return ""


def _name_of(kind: type) -> str:
    is_public = getattr(errors, kind.__name__, None) is kind
    return f"{kind.__module__}:{kind.__name__ if is_public else kind.__qualname__}"


def _find_kind(name: str) -> type[Exception] | None:
    """A class that is not loaded cannot be one that the workflow catches."""
    module, _, path = name.partition(":")
    kind: type[Exception] | None = loaded_class(
        f"{errors.__name__}:{path}" if module == "agents_kit" else name, Exception
    )
    return kind
