"""Deriving a blocking class from an async one, and carrying handles and streams between the two."""

import inspect
import operator
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterable, Iterator
from contextvars import copy_context
from functools import reduce, update_wrapper
from itertools import chain, repeat
from types import GenericAlias, UnionType
from typing import Any, Generic, Union, get_args, get_origin

from _kit_core.values import Value
from agents_kit._api.agent import Agent
from agents_kit._api.open import Opening
from agents_kit.sync._exit import shut_down_at_exit
from agents_kit.sync._loop import wait
from agents_kit.sync._stream import iterate

SPECIAL_METHODS = {"__aenter__": "__enter__", "__aexit__": "__exit__"}
_DISPLAYS = ("_repr_html_", "_ipython_display_")
_MODULE = "agents_kit.sync"
_NESTING = 2
"""How deep handles are looked for. What lies deeper is a user's data, which may be huge or hold itself."""

_mirrors: dict[type, type["Blocking"]] = {}


class Blocking:
    def __init__(self, aio: Any) -> None:
        self._aio = aio

    @property
    def aio(self) -> Any:
        """The async object behind this one, for async code. A handle may be awaited on any event loop."""
        return self._aio

    def __repr__(self) -> str:
        return repr(self._aio)


def mirror_classes(*kinds: type) -> list[type[Blocking]]:
    """A blocking class for each. They are made together, since their methods return one another."""
    for kind in kinds:
        namespace: dict[str, Any] = {"__module__": _MODULE, "__doc__": kind.__doc__}
        if Generic in kind.__mro__:
            namespace["__class_getitem__"] = classmethod(GenericAlias)
        _mirrors[kind] = type(kind.__name__, (Blocking,), namespace)
    for kind in kinds:
        for name in dir(kind):
            if not name.startswith("_") or name in SPECIAL_METHODS or name in _DISPLAYS:
                setattr(_mirrors[kind], SPECIAL_METHODS.get(name, name), _mirror_member(kind, name))
    return [_mirrors[kind] for kind in kinds]


def _mirror_member(kind: type, name: str) -> Any:
    member = inspect.getattr_static(kind, name)
    if isinstance(member, property):
        return property(lambda self: _blocking(getattr(self.aio, name)), doc=member.__doc__)
    if not callable(function := getattr(kind, name)):
        return member
    method = mirror_function(function)
    method.__name__ = SPECIAL_METHODS.get(name, name)
    method.__qualname__ = f"{kind.__name__}.{method.__name__}"
    return staticmethod(method) if isinstance(member, classmethod | staticmethod) else method


def mirror_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that calls this one on the loop, and waits for what it gives."""
    signature = _signature(function)
    names = list(signature.parameters)
    iterables = {name for name, item in signature.parameters.items() if "Iterable[" in str(item.annotation)}

    def prepared(name: str | None, argument: Any) -> Any:
        return _async(_read(argument) if name in iterables else argument)

    async def call(arguments: list[Any], options: dict[str, Any]) -> Any:
        result = function(*arguments, **options)
        result = await result if inspect.isawaitable(result) else result
        if isinstance(result, Agent):
            shut_down_at_exit(result)
        return result

    def blocking(*given: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        arguments = [*map(prepared, chain(names, repeat(None)), given)]
        options = {name: prepared(name, argument) for name, argument in keywords.items()}
        result = wait(lambda: call(arguments, options))
        is_self = given and isinstance(given[0], Blocking) and result is given[0].aio
        return given[0] if is_self else _blocking(result)

    update_wrapper(blocking, function)
    blocking.__module__ = _MODULE
    blocking.__annotations__ = {name: _annotation(it) for name, it in function.__annotations__.items()}
    blocking.__signature__ = signature  # type: ignore[attr-defined]
    return blocking


def _read(items: Any) -> Any:
    """A generator or a query set is read on the caller's thread, to which its connection may be bound."""
    is_lazy = isinstance(items, Iterable) and not isinstance(items, str | bytes | dict | Value)
    return list(items) if is_lazy else items


def _async(argument: Any) -> Any:
    return _swapped(argument, lambda item: item.aio if isinstance(item, Blocking) else item)


def _blocking(result: Any) -> Any:
    if isinstance(result, AsyncIterator):
        return iterate(result, copy_context())
    return _swapped(result, lambda item: _mirrors[type(item)](item) if type(item) in _mirrors else item)


def _swapped(value: Any, swap: Callable[[Any], Any], depth: int = _NESTING) -> Any:
    """A value with its handles swapped. A container that holds none stays the very same object."""
    kind = type(value)
    if not depth or kind not in (list, tuple, set, dict):
        return swap(value)
    old = list(value.values() if kind is dict else value)
    new = [_swapped(item, swap, depth - 1) for item in old]
    if all(map(operator.is_, old, new)):
        return value
    return dict(zip(value, new, strict=True)) if kind is dict else kind(new)


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    signature = inspect.signature(function)
    parameters = [it.replace(annotation=_annotation(it.annotation)) for it in signature.parameters.values()]
    return signature.replace(
        parameters=parameters, return_annotation=_annotation(signature.return_annotation)
    )


def _annotation(given: Any) -> Any:
    """An annotation as `help()` should show it here."""
    if (origin := get_origin(given)) is None:
        return _mirrors.get(Agent if given is Opening else given, given) if isinstance(given, type) else given
    arguments = tuple(map(_annotation, get_args(given)))
    if origin in (AsyncGenerator, AsyncIterator):
        return GenericAlias(*((Generator, (*arguments, None)) if arguments[1:] else (Iterator, arguments)))
    if origin not in _mirrors and arguments == get_args(given):
        return given
    if origin in (Union, UnionType):
        return reduce(operator.or_, arguments)
    return GenericAlias(_mirrors.get(origin, origin), arguments)
