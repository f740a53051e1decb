"""Looking through partials, methods and decorators, to what a caller still has to give."""

import inspect
import sys
from dataclasses import dataclass, is_dataclass
from functools import partial, partialmethod
from typing import Any

from _kit_core.errors import InvalidConfigError
from agents_kit._calling.tool import Tool

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_MAX_LAYERS = 100


@dataclass(frozen=True, repr=False)  # A layer's repr would show what it binds.
class Layers:
    """A callable and all that it passes its arguments on to, outermost first."""

    items: list[Any]

    @classmethod
    def of(cls, function: object) -> "Layers":
        items = [function]
        while len(items) < _MAX_LAYERS and (inner := _inside(items[-1])) is not None:
            items.append(inner)
        return cls(items)

    @property
    def core(self) -> Any:
        """The function or class that does the work."""
        return self.items[-1]

    @property
    def tool(self) -> Tool | None:
        return next((item for item in self.items if isinstance(item, Tool)), None)

    @property
    def name(self) -> str:
        for item in self.items:
            if name := getattr(item, "__name__", None):
                if name != "_method":  # What `partialmethod` calls its stand-in.
                    return str(name)
            elif _is_callable_object(item):
                return type(item).__name__
        return ""

    @property
    def docstrings(self) -> list[str]:
        """The outermost docstring. An object has two: its class's, and that of its `__call__`."""
        found = []
        for item in self.items:
            if text := _docstring(item):
                found.append(text)
                if not _is_callable_object(item):
                    break
        return list(dict.fromkeys(found))

    def awaits_receiver(self, name: str) -> bool:
        """Whether this is a method as its class declares it, with `self` or `cls` still to come."""
        if isinstance(self.items[0], classmethod | partialmethod):
            return not isinstance(self.items[1], staticmethod)
        if any(inspect.ismethod(item) or isinstance(item, partial | staticmethod) for item in self.items):
            return False
        scope = self.core.__qualname__.rpartition(".")[0] if inspect.isfunction(self.core) else ""
        if not scope or scope.endswith("<locals>"):
            return False
        first = list(signature_of(self.core, name).parameters.values())[:1]
        return any(
            item.name == "self" or (item.name, item.annotation) == ("cls", item.empty) for item in first
        )

    def parameters(self, name: str) -> tuple[list[inspect.Parameter], set[str]]:
        """The parameters that are still open, and the names of those that a partial has fixed."""
        # A decorator that changes the parameters says so in `__signature__`.
        depth = next((index for index, item in enumerate(self.items) if _states_signature(item)), -1)
        signature = signature_of(self.items[depth], name)
        count, keywords = _bound(self.items[:depth])
        count += self.awaits_receiver(name)
        try:
            given = signature.bind_partial(*[None] * count, **dict.fromkeys(keywords)).arguments
        except TypeError as error:
            raise InvalidConfigError(f"What is bound does not fit {name}: {error}.", "Correct it.") from None
        fixed = {*given, *_bound(self.items)[1]}
        remaining = [item for item in signature.parameters.values() if item.name not in fixed]
        # With nothing but `*args, **kwargs`, a decorator has hidden the real parameters.
        opaque = tuple(item.kind for item in signature.parameters.values()) == _VARIADIC
        if opaque or not any(isinstance(item, partial | partialmethod) for item in self.items):
            _refuse_variadics(signature, name)
            return remaining, set()
        # `*args` and `**kwargs` stay shut, since they would let a caller replace what is bound.
        return [item for item in remaining if item.kind not in _VARIADIC], fixed


def _refuse_variadics(signature: inspect.Signature, name: str) -> None:
    for item in signature.parameters.values():
        if item.kind in _VARIADIC:
            stars = "*" if item.kind is item.VAR_POSITIONAL else "**"
            raise InvalidConfigError(
                f"{name} takes {stars}{item.name}, which no schema describes.", "Name each parameter."
            )


def _inside(item: Any) -> Any:
    """What `item` calls, or `None` if it does the work itself."""
    if isinstance(item, Tool):
        return getattr(item, "function", None)
    if isinstance(item, partial | partialmethod):  # Before `__wrapped__`, which would skip what is bound.
        return item.func
    if inspect.ismethod(item) or isinstance(item, classmethod | staticmethod):
        return item.__func__
    if inspect.isclass(item):
        return None
    if _is_callable_object(item):
        return item.__call__
    own = getattr(item, "__dict__", {})
    # The attribute of an unbound `partialmethod` was renamed in Python 3.13.
    return own.get("__partialmethod__") or own.get("_partialmethod") or getattr(item, "__wrapped__", None)


def _is_callable_object(item: Any) -> bool:
    """Whether it is an instance of a class whose `__call__` is written in Python, and wraps nothing."""
    if not callable(item) or inspect.isclass(item) or isinstance(item, Tool | partial):
        return False
    return not hasattr(item, "__wrapped__") and not inspect.ismethodwrapper(item.__call__)


def _states_signature(item: Any) -> bool:
    passes_on = inspect.ismethod(item) or isinstance(item, partial)
    return not passes_on and isinstance(getattr(item, "__signature__", None), inspect.Signature)


def _bound(layers: list[Any]) -> tuple[int, set[str]]:
    """How many positional arguments these layers supply, and which keywords."""
    partials = [item for item in layers if isinstance(item, partial | partialmethod)]
    count = sum(map(inspect.ismethod, layers)) + sum(len(item.args) for item in partials)
    return count, {keyword for item in partials for keyword in item.keywords}


def signature_of(function: Any, name: str) -> inspect.Signature:
    """The signature, with annotations left as they were written."""
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):
        import annotationlib

        options["annotation_format"] = annotationlib.Format.FORWARDREF
    try:
        return inspect.signature(function, **options)
    except (TypeError, ValueError):
        raise InvalidConfigError(
            f"{name} has no signature to read.", "Wrap it in a typed function."
        ) from None


def _docstring(item: Any) -> str:
    if isinstance(item, Tool | partial | partialmethod):  # Not the docstring of these classes.
        return inspect.cleandoc(vars(item).get("__doc__") or "")
    if inspect.ismethod(item) and not inspect.isfunction(item.__func__):
        return ""
    kind = item if inspect.isclass(item) else type(item)
    if is_dataclass(kind) and (item.__doc__ or "").startswith(f"{kind.__name__}("):
        return ""  # A dataclass without a docstring is given its signature as one, defaults and all.
    if _is_callable_object(item):
        return inspect.cleandoc(item.__doc__ or "")
    if hasattr(item, "__wrapped__") and item.__doc__ == item.__wrapped__.__doc__:
        return ""  # A copy, perhaps of the docstring of `partial` itself.
    text = inspect.getdoc(item) or ""
    return "" if text == type.__call__.__doc__ else text
