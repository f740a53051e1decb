"""Validators that read ECMAScript patterns, as JSON Schema asks. jsonschema reads only those of Python."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import attrs
import jsonschema

from _kit_core.values import well_formed

_POSIX_CLASS = re.compile(r"\[:[a-z]+:\]")
"""Both dialects compile `[[:alpha:]]`, and take it for something else."""
_ESCAPE = re.compile(r"\\(u\{|.)", re.DOTALL)
_PLAIN_ESCAPES = frozenset("bBcdDfknrsStuvwWx")
"""The letters that mean the same after a backslash with and without ECMAScript's `u` flag."""
_Faults = Iterator[jsonschema.ValidationError]


class UnreadablePatternError(Exception):
    """A pattern is of some other dialect, so only the schema's author can tell what meets it."""


def is_pattern(pattern: object) -> bool:
    return not isinstance(pattern, str) or bool(_POSIX_CLASS.search(pattern) or _compiled(pattern))


@cache
def with_patterns(base: Any) -> Any:
    """A validator class like `base`, with each keyword that reads a pattern replaced."""

    def additional(validator: Any, allowed: Any, value: Any, schema: dict[str, Any]) -> _Faults:
        if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
            matched = {name: True for name in value if any(_matches(each, name) for each in patterns)}
            schema = {"properties": {**matched, **schema.get("properties", {})}}
        yield from base.VALIDATORS["additionalProperties"](validator, allowed, value, schema)

    def unevaluated(*arguments: Any) -> _Faults:
        with suppress(re.error):  # It reads `patternProperties` in a helper that cannot be replaced.
            yield from base.VALIDATORS["unevaluatedProperties"](*arguments)

    def evolve(validator: Any, **changes: Any) -> Any:
        """A subschema that names its `$schema` is given jsonschema's own class, so change that back."""
        evolved = base_evolve(validator, **changes)
        kind: Any = type(evolved)
        if kind is extended:
            return evolved
        fields = {field.alias: getattr(evolved, field.name) for field in attrs.fields(kind) if field.init}
        return with_patterns(kind)(**fields)

    keywords: dict[str, Callable[..., _Faults]] = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": additional,
        "unevaluatedProperties": unevaluated,
    }
    known = {name: check for name, check in keywords.items() if name in base.VALIDATORS}
    extended: Any = jsonschema.validators.extend(base, known)  # type: ignore[no-untyped-call]
    base_evolve, extended.evolve = extended.evolve, evolve
    return extended


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> _Faults:
    if isinstance(value, str) and not _matches(pattern, value):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: dict[str, Any], value: Any, schema: Any) -> _Faults:
    if not isinstance(value, dict):
        return
    for pattern, subschema in patterns.items():
        for name in value:
            if _matches(pattern, name):
                yield from validator.descend(value[name], subschema, path=name, schema_path=pattern)


def _matches(pattern: str, text: str) -> bool:
    if _POSIX_CLASS.search(pattern) or not (search := _compiled(pattern)):
        raise UnreadablePatternError(pattern)
    return search(text) is not None


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> Callable[[str], object] | None:
    """Python's reading comes first, because pydantic's `\\w` and `\\d` cover every script, as Python's do."""
    with suppress(re.error, OverflowError):
        return re.compile(pattern).search
    import regress

    # The `u` flag gives `\p{L}` its meaning, but refuses the sloppy `[\w-.]` and `\_` that servers write.
    readings = [(_ESCAPE.sub(_strict_escape, pattern), "u")]
    if all(each in _PLAIN_ESCAPES or not each[0].isalpha() for each in _ESCAPE.findall(pattern)):
        readings.append((pattern, ""))
    for source, flags in readings:
        with suppress(regress.RegressError):
            find = regress.Regex(well_formed(source), flags).find
            return lambda text: find(well_formed(text))
    return None


def _strict_escape(escape: re.Match[str]) -> str:
    return escape[0] if escape[1][0].isalnum() else f"\\u{{{ord(escape[1]):x}}}"
