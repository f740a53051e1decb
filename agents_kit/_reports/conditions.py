"""What a query requires of a workspace, conversation or job for its rows to matter.

A condition may admit too much, since the query still filters what is read. It never admits too little.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

Fact = Literal[
    "workspace_id",
    "workspace_name",
    "conversation_id",
    "conversation_name",
    "job_id",
    "job_name",
    "workflow",
    "created_at",
    "recorded_at",
]
Facts: TypeAlias = Mapping[Fact, Any]
"""What is known so far. A time is given as the earliest and the latest that it can be."""


@dataclass(frozen=True, slots=True)
class OneOf:
    fact: Fact
    values: frozenset[str]


@dataclass(frozen=True, slots=True)
class NoneOf:
    fact: Fact
    values: frozenset[str]


@dataclass(frozen=True, slots=True)
class Within:
    fact: Fact
    since: float
    until: float


@dataclass(frozen=True, slots=True)
class AllOf:
    parts: frozenset["Condition"]


@dataclass(frozen=True, slots=True)
class AnyOf:
    parts: frozenset["Condition"]


Condition: TypeAlias = OneOf | NoneOf | Within | AllOf | AnyOf
EVERYTHING = AllOf(frozenset())


def all_of(conditions: Iterable[Condition]) -> Condition:
    parts = {part for it in conditions for part in (it.parts if isinstance(it, AllOf) else [it])}
    return parts.pop() if len(parts) == 1 else AllOf(frozenset(parts))


def any_of(conditions: Iterable[Condition]) -> Condition:
    parts: set[Condition] = set()
    listed: dict[Fact, set[str]] = {}  # As one set, a long chain of ORs is checked in one step.
    for condition in conditions:
        if isinstance(condition, OneOf):
            listed.setdefault(condition.fact, set()).update(condition.values)
        else:
            parts.add(condition)
    parts.update(OneOf(fact, frozenset(values)) for fact, values in listed.items())
    if EVERYTHING in parts:
        return EVERYTHING
    return parts.pop() if len(parts) == 1 else AnyOf(frozenset(parts))


def admits(condition: Condition, facts: Facts) -> bool:
    """False only if these facts rule it out."""
    if isinstance(condition, AllOf):
        return all(admits(part, facts) for part in condition.parts)
    if isinstance(condition, AnyOf):
        return any(admits(part, facts) for part in condition.parts)
    if condition.fact not in facts:
        return True
    if isinstance(condition, Within):
        earliest, latest = facts[condition.fact]
        return bool(latest >= condition.since and earliest <= condition.until)
    return (facts[condition.fact] in condition.values) == isinstance(condition, OneOf)


def narrowed_to(condition: Condition, facts: Collection[Fact]) -> Condition:
    """As much of a condition as these facts decide."""
    if isinstance(condition, AllOf | AnyOf):
        combine = all_of if isinstance(condition, AllOf) else any_of
        return combine(narrowed_to(part, facts) for part in condition.parts)
    return condition if condition.fact in facts else EVERYTHING


def candidates(condition: Condition, fact: Fact) -> frozenset[str] | None:
    """The only values that a fact can have, if the condition lists them."""
    if not isinstance(condition, AllOf | AnyOf):
        return condition.values if isinstance(condition, OneOf) and condition.fact == fact else None
    lists = [values for part in condition.parts if (values := candidates(part, fact)) is not None]
    if isinstance(condition, AllOf):
        return frozenset.intersection(*lists) if lists else None
    return frozenset[str]().union(*lists) if len(lists) == len(condition.parts) else None
