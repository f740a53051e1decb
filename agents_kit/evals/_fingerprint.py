"""A digest of code and data that is the same in every process, to tell when a stored score is out of date.

A function stands for its code, its defaults, and the variables and globals that it uses. Objects that a
library makes, such as clients and agents, stand only for their `repr`: what they hold changes all the time,
and says nothing about a score.
"""

import dataclasses
import inspect
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from enum import Enum
from functools import cache, partial
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from _kit_core.values import digest

_KITS = ("agents_kit", "providers_kit", "storage_kit", "_kit_core")
_PLAIN = (str, bytes, Number, type(None), Enum, date, time, timedelta, PurePath, UUID, range)
_ADDRESS = re.compile(r"0x[0-9a-fA-F]+")
_MAX_DEPTH = 60


def fingerprint(value: object) -> str:
    """The value itself is always looked into, since a library's scorer keeps its settings in attributes."""
    walk = _Walk()
    return digest(walk.of(value), walk.of(_attributes(value)) if callable(value) else "")


def code_fingerprint(function: Callable[..., Any]) -> str:
    """Of the code alone, without the data that it uses."""
    return _Walk().of(getattr(inspect.unwrap(function), "__code__", type(function).__qualname__))


class _Walk:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[object, str]] = {}
        """Each value is held, so that its id is not used again."""
        self._depth = 0

    def of(self, value: object) -> str:
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) not in self._seen and self._depth < _MAX_DEPTH:
            self._seen[id(value)] = value, "itself"
            self._depth += 1
            self._seen[id(value)] = value, digest(type(value).__qualname__, *self._parts(value))
            self._depth -= 1
        return self._seen.get(id(value), (value, "deep"))[1]

    def _parts(self, value: object) -> list[str]:
        if isinstance(value, set | frozenset):
            return sorted(map(self.of, list(value)))
        return [self.of(part) for part in _contents(value)]


def _contents(value: Any) -> list[Any]:
    match value:
        case list() | tuple():
            return list(value)
        case Mapping():
            return [part for item in list(value.items()) for part in item]
        case re.Pattern():
            return [value.pattern, value.flags]
        case CodeType():
            return [value.co_code, value.co_names, value.co_consts]
        case FunctionType():
            return _function(value)
        case MethodType():
            return [value.__func__, value.__self__]
        case partial():
            return [value.func, value.args, value.keywords]
        case ModuleType():
            return [value.__name__]
        case type():
            return [value.__qualname__, *_members(value)]
    return _object(value)


def _object(value: Any) -> list[Any]:
    kind = type(value)
    if kind.__module__ == "numpy" and hasattr(value, "tolist"):
        return [value.tolist()]
    is_data = isinstance(value, BaseModel | SimpleNamespace) or dataclasses.is_dataclass(value)
    if is_data or _is_own(kind.__module__):
        return [kind, _attributes(value)]
    if isinstance(value, property | classmethod | staticmethod):
        return [value.fget if isinstance(value, property) else value.__func__]
    return [_label(value), inspect.getattr_static(value, "__wrapped__", None)]  # As of a cached function.


def _label(value: object) -> str:
    with suppress(Exception):
        return _ADDRESS.sub("", repr(value))
    return ""


def _function(function: FunctionType) -> list[Any]:
    parts = [function.__code__, function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is not assigned yet.
            parts.append(cell.cell_contents)
    if not _is_own(function.__globals__.get("__name__", "")):
        return parts
    names = list(dict.fromkeys(_names_in(function.__code__)))
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [it for it in (*parts, *used) if isinstance(it, ModuleType) and _is_own(it.__name__)]
    return [*parts, *used, *(vars(module).get(name) for module in modules for name in names)]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)


def _members(kind: type) -> list[Any]:
    """The methods and constants of the user's own classes, without what Python and pydantic add."""
    return [
        member
        for base in kind.__mro__
        if _is_own(base.__module__)
        for name, member in list(vars(base).items())
        if name in ("__call__", "__eq__") or not name.startswith(("__", "_abc_", "model_"))
    ]


def _attributes(value: object) -> dict[str, Any]:
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
    in_slots = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    return {**in_slots, **getattr(value, "__dict__", {})}


@cache
def _is_own(module: str) -> bool:
    """Whether a module is the user's: a script, a notebook or a file outside the installed packages."""
    package = module.partition(".")[0]
    if package in _KITS or package in sys.stdlib_module_names:
        return False
    path = PurePath(getattr(sys.modules.get(module), "__file__", None) or "")
    is_installed = "site-packages" in path.parts or "dist-packages" in path.parts
    return not is_installed and not path.is_relative_to(sysconfig.get_path("stdlib"))
