"""Which JSON Schemas a user may ask for. A costly one would stall the loop that checks the answer."""

from typing import Any

from _kit_core.errors import InvalidInputError

_MOST_VALUES = 5000
_COSTLY = (
    "patternProperties",
    "unevaluatedProperties",
    "unevaluatedItems",
    "$dynamicRef",
    "$recursiveRef",
    "$id",
)


def check_cost(schema: dict[str, Any]) -> None:
    """Counts its values with every `$ref` written out, which a recursive one never comes to the end of."""
    left: list[object] = [schema]
    for _ in range(_MOST_VALUES):
        if not left:
            return
        if isinstance(value := left.pop(), list):
            left += value
        elif isinstance(value, dict):
            _refuse_costly_words(value)
            left += [_target(schema, item) if name == "$ref" else item for name, item in value.items()]
    raise InvalidInputError(
        f"A user's schema may not be recursive, or hold over {_MOST_VALUES:,} values, counting $refs.",
        "Ask for a simpler one.",
    )


def _refuse_costly_words(value: dict[str, Any]) -> None:
    if isinstance(value.get("pattern"), str) or any(word in value for word in _COSTLY):
        raise InvalidInputError(
            "A user's schema may hold no regular expression or other word that could stall the server.",
            f"Leave out pattern, {', '.join(_COSTLY)}.",
        )


def _target(schema: dict[str, Any], reference: object) -> object:
    group, _, name = str(reference).removeprefix("#/").partition("/")
    definitions = schema.get(group) if group in ("$defs", "definitions") else None
    if not (isinstance(definitions, dict) and name in definitions and name.replace("-", "_").isidentifier()):
        raise InvalidInputError("A user's schema may refer only to its own $defs, by a plain name.")
    return definitions[name]
