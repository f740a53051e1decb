"""Conditions on the metadata of knowledge sources."""

import json
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

_ORDERS: Mapping[str, Callable[[Any, Any], bool]] = {
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}
OPERATORS = ("$eq", "$ne", *_ORDERS, "$in")


def items_of(value: Any) -> list[Any]:
    """A list stands for each of its items, in a source and in a filter."""
    return value if isinstance(value, list) else [value]


def canonical(item: Any) -> str:
    """The same text for equal values. Indexes hold digests of it, so it cannot change."""
    whole = isinstance(item, float) and item.is_integer()
    return json.dumps(int(item) if whole else item, sort_keys=True)


class Condition:
    """What a filter asks of one key. One that cannot be understood raises `ValueError`."""

    def __init__(self, key: str, given: Any) -> None:
        operands = _operands(key, given)
        self.key = key
        self.bounds = {name: operands[name] for name in _ORDERS if name in operands}
        self.unwanted = canonical(operands["$ne"]) if "$ne" in operands else None
        choices = [operands["$in"]] if "$in" in operands else []
        choices += [[operands["$eq"]]] if "$eq" in operands else []
        self.choices = set.intersection(*(set(map(canonical, c)) for c in choices)) if choices else None
        """The only values that can match, if the filter names them."""

    @property
    def names_all_it_wants(self) -> bool:
        return not self.bounds and self.unwanted is None

    @property
    def needs_a_value(self) -> bool:
        """`$ne` alone also holds for a source without the key."""
        return bool(self.bounds) or self.choices is not None

    def wants(self, text: str, item: Any) -> bool:
        """Whether an item, with its canonical text, is among the choices and within the bounds."""
        return (self.choices is None or text in self.choices) and all(
            _order_of(item) is _order_of(bound) and _ORDERS[name](item, bound)
            for name, bound in self.bounds.items()
        )


def unknown_operator(word: str) -> str:
    return f"{word} is no operator here; under a key, use {', '.join(OPERATORS)}"


def check_conditions(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    for key, given in metadata.items():
        Condition(key, given)
    return metadata


def check_keys(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    for word in _dollar_words(metadata):
        raise ValueError(unknown_operator(word))
    return metadata


def _operands(key: str, given: Any) -> Mapping[str, Any]:
    if not (isinstance(given, dict) and any(_dollar_words(given))):
        _refuse_buried_operators(key, given)
        return {"$in": items_of(given)}
    for name, operand in given.items():
        if name not in OPERATORS:
            raise ValueError(unknown_operator(name))
        if name in _ORDERS and _order_of(operand) is None:
            raise ValueError(f"{name} of {key!r} takes a number or a string")
        if isinstance(operand, list) != (name == "$in"):
            raise ValueError(f"{name} of {key!r} takes {'a list' if name == '$in' else 'one value'}")
    return given


def _refuse_buried_operators(key: str, value: Any) -> None:
    """Taken as a plain value, such a filter would find nothing and give no reason."""
    if isinstance(value, dict):
        for word in _dollar_words(value):
            raise ValueError(f"{word} lies inside the value of {key!r}; an operator goes right under a key")
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        _refuse_buried_operators(key, item)


def _dollar_words(keys: Iterable[str]) -> Iterator[str]:
    return (key for key in keys if key.startswith("$"))


def _order_of(value: Any) -> type | None:
    """Numbers compare with numbers and strings with strings. `True` is no number."""
    return {int: float, float: float, str: str}.get(type(value))
