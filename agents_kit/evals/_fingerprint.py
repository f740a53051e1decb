"""Digests that are the same in every process, to tell when what is stored is out of date.

Data counts in full. Code counts with the constants that it uses, and never with its state: a list, a dict or
any other object that can change, and a variable that the code itself assigns, are left out.
"""

import dataclasses
import dis
import inspect
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from datetime import date, time, timedelta
from enum import Enum
from functools import cache, partial
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from _kit_core.values import digest
from agents_kit._values.tables import converter_for
from agents_kit._values.tool_results import json_text

_KITS = ("agents_kit", "providers_kit", "storage_kit", "_kit_core")
_PLAIN = (str, bytes, Number, type(None), Enum, date, time, timedelta, PurePath, UUID, range)
_ADDRESS = re.compile(r"0x[0-9a-fA-F]+")


def fingerprint(value: Any, within: tuple[int, ...] = ()) -> str:
    """`within` has the ids of the values that hold this one, which ends a cycle."""
    if isinstance(value, _PLAIN):
        return digest(repr(value))
    if callable(value):
        return _code_fingerprint(value)
    if id(value) in within:
        return ""
    inner = partial(fingerprint, within=(*within, id(value)))
    if isinstance(value, list | tuple):
        return digest("list", *map(inner, value))
    if isinstance(value, Mapping | Set):
        return digest("set", *sorted(map(inner, value.items() if isinstance(value, Mapping) else value)))
    return digest(type(value).__qualname__, inner(_contents(value)))


def _contents(value: Any) -> object:
    if converter_for(value):  # The `repr` of a table or an array is cut.
        return json_text(value, sys.maxsize)
    if isinstance(value, re.Pattern):
        return value.pattern, value.flags
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if _is_own(type(value).__module__) and hasattr(value, "__dict__"):
        return vars(value)
    return _ADDRESS.sub("", repr(value))


def _code_fingerprint(root: object) -> str:
    """The first walk finds what the code assigns, so that the second can leave that out."""
    return digest(*_Walk(root, _Walk(root, set()).assigned).found)


class _Walk:
    """Through a callable, and the user's own functions and classes that it leads to."""

    def __init__(self, root: object, assigned: set[str]) -> None:
        self.found: list[str] = []
        self.assigned = assigned
        self._seen: dict[int, object] = {}
        """Each value is held, so that its id is not used again."""
        self._visit(root)

    def _visit(self, value: Any) -> None:
        if _is_constant(value):
            self.found.append(fingerprint(value))
        elif isinstance(value, CodeType):
            self.found.append(repr((value.co_code, value.co_names)))
            self.assigned.update(_assigned_in(value))
            self._visit(value.co_consts)
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            for name, part in _parts(value):
                if name not in self.assigned:
                    self._visit(part)


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_constant, value))
    return isinstance(value, (*_PLAIN, re.Pattern))


def _parts(value: Any) -> list[tuple[str, Any]]:
    """What counts of a value that is no constant, with the name of each variable or attribute."""
    match value:
        case FunctionType():
            return _function_parts(value)
        case tuple():
            return [("", item) for item in value]
        case partial():
            return [("", (value.func, value.args, tuple(value.keywords.items())))]
        case MethodType():
            owner = value.__self__
            return [
                ("", value.__func__),
                *(_parts(owner) if isinstance(owner, type) else _object_parts(owner)),
            ]
        case property():
            return [("", value.fget)]
        case classmethod() | staticmethod():
            return [("", value.__func__)]
        case type():
            return [("", value.__qualname__), *_members(value)]
    return _object_parts(value) if callable(value) else []


def _function_parts(function: FunctionType) -> list[tuple[str, Any]]:
    code, variables = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It is not assigned yet.
            variables[name] = cell.cell_contents
    module = function.__globals__.get("__name__", "")
    # The kit's own count by their names, or a new version of the kit or of Python would outdate all digests.
    body = code.co_qualname if module.partition(".")[0] in _KITS else code
    parts = [("", (body, function.__defaults__, tuple((function.__kwdefaults__ or {}).items())))]
    if not _is_own(module):
        return [*parts, *variables.items()]
    names = list(dict.fromkeys(_names_in(code)))
    variables |= {name: function.__globals__[name] for name in names if name in function.__globals__}
    modules = [vars(it) for it in variables.values() if isinstance(it, ModuleType) and _is_own(it.__name__)]
    return [*parts, *variables.items(), *((name, it[name]) for it in modules for name in names if name in it)]


def _object_parts(value: object) -> list[tuple[str, Any]]:
    """Its class and its settings, which are the attributes that are named as its constructor's parameters."""
    names = ["__wrapped__"]  # As of a cached function.
    with suppress(TypeError, ValueError):  # A built-in class may show no signature.
        names += [it for name in inspect.signature(type(value)).parameters for it in (name, f"_{name}")]
    label = value.__name__ if inspect.isbuiltin(value) else ""
    return [("", (type(value), label)), *((name, _attribute(value, name)) for name in names)]


def _attribute(value: object, name: str) -> object:
    """Without running any of the object's code."""
    found = inspect.getattr_static(value, name, None)
    return getattr(value, name, None) if inspect.ismemberdescriptor(found) else found


def _members(kind: type) -> list[tuple[str, Any]]:
    """The methods and constants of the user's own classes, without what Python and pydantic add."""
    return [
        (name, member)
        for base in kind.__mro__
        if _is_own(base.__module__)
        for name, member in list(vars(base).items())
        if name in ("__call__", "__init__") or not name.startswith(("__", "_abc_", "model_"))
    ]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)


def _assigned_in(code: CodeType) -> Iterator[str]:
    """The globals, outer variables and attributes that it assigns, unless it is setting an object up."""
    is_setup = code.co_name in ("__init__", "__post_init__")
    for it in dis.get_instructions(code):
        is_outer = it.opname == "STORE_DEREF" and it.argval in code.co_freevars
        if is_outer or it.opname == "STORE_GLOBAL" or (it.opname == "STORE_ATTR" and not is_setup):
            yield it.argval


@cache
def _is_own(module: str) -> bool:
    """Whether a module is the user's: a script, a notebook or a file outside the installed packages."""
    package = module.partition(".")[0]
    if package in _KITS or package in sys.stdlib_module_names:
        return False
    path = PurePath(getattr(sys.modules.get(module), "__file__", None) or "")
    is_installed = "site-packages" in path.parts or "dist-packages" in path.parts
    return not is_installed and not path.is_relative_to(sysconfig.get_path("stdlib"))
