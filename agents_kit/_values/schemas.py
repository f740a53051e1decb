"""Checking JSON against a type or a JSON Schema, for outputs, answers and tool arguments."""

import json
from contextlib import suppress
from itertools import islice
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from _kit_core.errors import InvalidInputError
from _kit_core.values import describe_faults


class MismatchError(ValueError):
    """A value does not meet its schema. The message says where and why."""


def schema_of(shape: Any) -> dict[str, Any]:
    """The JSON Schema of a type, or a schema itself once it is known to be valid."""
    if not isinstance(shape, dict):
        try:
            return TypeAdapter(shape).json_schema()
        except (PydanticUserError, TypeError) as error:
            raise InvalidInputError(
                f"{shape!r} has no JSON Schema.", "Give a pydantic model, a plain type or a schema as a dict."
            ) from error
    import jsonschema

    from agents_kit._values.schema_patterns import is_pattern

    if not isinstance(shape.get("$schema", ""), str):
        raise InvalidInputError("The JSON Schema is not valid: its $schema is no text.", "Correct it.")
    dialect = _validator_class(shape)
    formats = jsonschema.FormatChecker(())
    formats.checkers = {**dialect.FORMAT_CHECKER.checkers, "regex": (is_pattern, ())}
    try:
        dialect.check_schema(shape, format_checker=formats)
    except jsonschema.SchemaError as error:
        raise InvalidInputError(f"The JSON Schema is not valid: {error.message}.", "Correct it.") from error
    return shape


def conform(value: Any, shape: Any) -> Any:
    """Return a JSON value as an instance of a type, or unchanged if it meets a schema."""
    if isinstance(shape, dict):
        if faults := _schema_faults(value, shape):
            raise MismatchError("; ".join(faults))
        return value
    try:
        return TypeAdapter(shape).validate_json(json.dumps(value))
    except ValidationError as error:
        raise MismatchError(describe_faults(error)) from None


def _validator_class(schema: dict[str, Any]) -> Any:
    import jsonschema

    return jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)


def _schema_faults(value: Any, schema: dict[str, Any]) -> list[str]:
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    from agents_kit._values.schema_patterns import UnreadablePatternError, with_patterns

    # An empty registry keeps a `$ref` to a URL from being fetched.
    validator = with_patterns(_validator_class(schema))(schema, registry=Registry())
    faults: list[Any] = []
    try:
        with suppress(UnreadablePatternError):  # Only the faults that were found before it are certain.
            faults.extend(islice(validator.iter_errors(value), 8))
    except Unresolvable as error:
        return [f"the schema refers to {error.ref}, which is not part of it"]
    return [f"{'.'.join(map(str, fault.path)) or 'value'}: {fault.message:.300}" for fault in faults]
