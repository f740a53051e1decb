"""The expressions of a DuckDB plan as conditions. One that is not known here admits everything."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from agents_kit._reports.conditions import (
    EVERYTHING,
    Condition,
    Fact,
    NoneOf,
    OneOf,
    Within,
    all_of,
    any_of,
)

Node: TypeAlias = dict[str, Any]
"""An operator, expression or filter, as `json_serialize_plan` gives it."""

_DAY = 86400.0
_ROUNDING = 0.001
_SECONDS_IN = {"TIMESTAMP WITH TIME ZONE": 1e-6, "TIMESTAMP": 1e-6, "DATE": _DAY, "DOUBLE": 1.0}
_TIMES = ("created_at", "recorded_at")
_AT_LEAST = ("COMPARE_GREATERTHAN", "COMPARE_GREATERTHANOREQUALTO")
_AT_MOST = ("COMPARE_LESSTHAN", "COMPARE_LESSTHANOREQUALTO")
_MIRRORED = dict(zip(_AT_LEAST + _AT_MOST, _AT_MOST + _AT_LEAST, strict=True))
_COMPARISONS = ("COMPARE_EQUAL", "COMPARE_NOTEQUAL", *_MIRRORED)


@dataclass(eq=False, slots=True)
class Scan:
    """One use of a view in a query."""

    view: str
    condition: Condition = EVERYTHING


@dataclass(frozen=True, slots=True)
class Column:
    """A value in a plan that comes from a fact of a scan's rows."""

    scan: Scan
    fact: Fact
    sealed: bool = False
    """It has passed a step, such as a LIMIT, whose outcome changes if the scan leaves out more rows."""
    before: float = _ROUNDING
    after: float = _ROUNDING
    """For a time, the most seconds by which the fact lies before or after this value."""


Columns: TypeAlias = Sequence[Column | None]


def column_of(expression: Node, columns: Columns) -> Column | None:
    if expression["type"] == "BOUND_REF":
        index: int = expression["index"]
        return columns[index]
    if expression["expression_class"] != "BOUND_FUNCTION" or not expression["children"]:
        return None
    *settings, argument = expression["children"]
    column = column_of(argument, columns)
    if column is None or column.fact not in _TIMES:
        return None
    match expression["qname"]["path"][-1], expression["return_type"]["id"], settings:
        case ("__cast", "TIMESTAMP" | "TIMESTAMP WITH TIME ZONE", []) | ("epoch", "DOUBLE", []):
            return column  # The connection's time zone is UTC.
        case "__cast", "DATE", []:
            return replace(column, after=column.after + _DAY)
        case "timezone", "TIMESTAMP", [{"value": {"value": str(zone)}}] if not any(map(str.isdigit, zone)):
            return replace(column, before=column.before + _DAY, after=column.after + _DAY)
    return None


def condition_of(expression: Node, columns: Columns) -> Condition:
    """What holds wherever an expression is true. The columns must be those of one scan."""
    match expression["type"], expression.get("children", []):
        case "CONJUNCTION_AND", parts:
            return all_of(condition_of(part, columns) for part in parts)
        case "CONJUNCTION_OR", parts:
            return any_of(condition_of(part, columns) for part in parts)
        case "COMPARE_IN", [value, *options]:
            return any_of(_comparison("COMPARE_EQUAL", value, option, columns) for option in options)
        case ("COMPARE_NOT_IN", [value, *options]) | (
            "OPERATOR_NOT",
            [{"type": "COMPARE_IN", "children": [value, *options]}],
        ):
            return all_of(_comparison("COMPARE_NOTEQUAL", value, option, columns) for option in options)
        case "COMPARE_BETWEEN", [value, low, high]:
            bounds = (_AT_LEAST[0], low), (_AT_MOST[0], high)
            return all_of(_comparison(kind, value, bound, columns) for kind, bound in bounds)
        case kind, [left, right] if kind in _COMPARISONS:
            if left["type"] == "VALUE_CONSTANT":
                return _comparison(_MIRRORED.get(kind) or kind, right, left, columns)
            return _comparison(kind, left, right, columns)
    return EVERYTHING


def condition_of_filter(filter: Node, column: Column | None) -> Condition:
    """The same for a filter that DuckDB has moved into the scan of a column."""
    match filter["filter_type"]:
        case "LEGACY_CONSTANT_COMPARISON":
            return _compared(filter["comparison_type"], column, filter["constant"])
        case "LEGACY_CONJUNCTION_AND":
            return all_of(condition_of_filter(part, column) for part in filter["child_filters"])
        case "LEGACY_CONJUNCTION_OR":
            return any_of(condition_of_filter(part, column) for part in filter["child_filters"])
        case "LEGACY_IN_FILTER":
            return any_of(_compared("COMPARE_EQUAL", column, value) for value in filter["values"])
        case "EXPRESSION_FILTER":
            return condition_of(filter["expr"], [column])
    return EVERYTHING


def _comparison(kind: str, left: Node, right: Node, columns: Columns) -> Condition:
    if right["type"] != "VALUE_CONSTANT":
        return EVERYTHING
    return _compared(kind, column_of(left, columns), right["value"])


def _compared(kind: str, column: Column | None, constant: Node) -> Condition:
    if column is None:
        return EVERYTHING
    value, type = constant.get("value"), constant["type"]["id"]
    if column.fact in _TIMES and type in _SECONDS_IN and isinstance(value, int | float):
        return _within(kind, column, value * _SECONDS_IN[type])
    if column.fact not in _TIMES and type == "VARCHAR" and isinstance(value, str):
        if kind == "COMPARE_EQUAL":
            return OneOf(column.fact, frozenset([value]))
        if kind == "COMPARE_NOTEQUAL":
            return NoneOf(column.fact, frozenset([value]))
    return EVERYTHING


def _within(kind: str, column: Column, seconds: float) -> Condition:
    if math.isnan(seconds):
        return EVERYTHING
    since = seconds - column.before if kind in ("COMPARE_EQUAL", *_AT_LEAST) else -math.inf
    until = seconds + column.after if kind in ("COMPARE_EQUAL", *_AT_MOST) else math.inf
    return Within(column.fact, since, until)
