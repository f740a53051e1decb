"""An approval or a question as a form for the client's user, and the filled form as a decision."""

import json
from typing import Any

from mcp import types

from _kit_core.errors import InvalidInputError
from agents_kit._values.decisions import Allow, Decision, Deny, Dismiss, Interaction, Submit
from agents_kit.service._waits import describe

_APPROVE = {"type": "boolean", "title": "Approve"}
"""A field that must be filled, since some clients accept an empty form without showing it."""


def form_of(interaction: Interaction) -> types.ElicitRequestFormParams:
    """A form holds only flat fields, so any other answer is asked for as JSON text."""
    schema = _schema_of(interaction)
    if interaction.kind == "approval":
        schema = _with_one_field("approve", _APPROVE)
    elif _is_field(schema):
        schema = _with_one_field("answer", schema)
    elif not _is_form(schema):
        hint = f"JSON that meets this schema: {json.dumps(schema)}"
        schema = _with_one_field("answer", {"type": "string", "description": hint})
    return types.ElicitRequestFormParams(message=describe(interaction), requested_schema=schema)


def decision_of(interaction: Interaction, response: object) -> Decision:
    if not isinstance(response, types.ElicitResult):
        raise InvalidInputError("The response is not that of a form.")
    if response.action != "accept":
        return Deny() if response.action == "decline" else Dismiss()
    content, schema = response.content or {}, _schema_of(interaction)
    if interaction.kind == "approval":
        if not isinstance(content.get("approve"), bool):
            raise InvalidInputError("The form came back without `approve` as true or false.")
        return Allow() if content["approve"] else Deny()
    if _is_form(schema):
        return Submit(content)
    if _is_field(schema):
        return Submit(content.get("answer"))
    try:
        return Submit(json.loads(str(content.get("answer"))))
    except (ValueError, RecursionError):
        raise InvalidInputError("The answer is not JSON.") from None


def _schema_of(interaction: Interaction) -> dict[str, Any]:
    return interaction.response_schema or {"type": "string"}


def _with_one_field(name: str, field: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": {name: field}, "required": [name]}


def _is_field(schema: object) -> bool:
    return isinstance(schema, dict) and schema.get("type") in ("string", "number", "integer", "boolean")


def _is_form(schema: dict[str, Any]) -> bool:
    fields = schema.get("properties")
    return schema.get("type") == "object" and fields is not None and all(map(_is_field, fields.values()))
