"""JSON Schemas in the forms that servers accept."""

from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote

from providers_kit._json import dumps

Schema = dict[str, Any]

_MAX_EXPANSIONS = 2000  # Inlining can grow exponentially.
_MAPS = ("properties", "patternProperties")
_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SINGLES = ("items", "additionalProperties", "not")
_COMBINERS = ("allOf", "anyOf", "oneOf")
_STRUCTURE = ("type", "properties", "required", "items", "anyOf", "enum", "description", "title")


def as_object(schema: Mapping[str, Any]) -> Schema:
    """A tool's parameters as the plain object that servers insist on. The caller validates the rest."""
    if "$ref" in schema or any(key in schema for key in _COMBINERS):
        schema = _flattened(inlined(schema))
    return {"type": "object", "properties": {}, **schema}


def inlined(root: Mapping[str, Any]) -> Schema:
    """The schema without references. Where it recurs, any value of that type is allowed."""
    expansions = 0

    def expand(node: Any, trail: tuple[str, ...]) -> Schema:
        nonlocal expansions
        if not isinstance(node, Mapping):
            return {}
        rest = {key: value for key, value in node.items() if key not in ("$ref", "$defs", "definitions")}
        base: Schema = {}
        if isinstance(reference := node.get("$ref"), str):
            target = _resolve(root, reference)
            expansions += 1
            if reference in trail or expansions > _MAX_EXPANSIONS:
                base = {"type": target.get("type", "object")}
            else:
                base = expand(target, (*trail, reference))
        return _simplified(base | _map_children(rest, lambda child: expand(child, trail)))

    return expand(root, ("#",))


def closed(schema: Mapping[str, Any], *, all_required: bool = False) -> Schema | None:
    """The schema in the subset that strict decoders take, or `None` if that would forbid valid answers.

    Bounds and patterns move into descriptions; the caller validates them.
    """

    def close(node: Schema) -> Schema:
        kinds = node.get("type", ())
        if "allOf" in node or not (kinds or "anyOf" in node or "enum" in node):
            raise ValueError("any value is allowed")
        if "array" in kinds and "items" not in node:
            raise ValueError("any item is allowed")
        result = _map_children({key: node[key] for key in _STRUCTURE if key in node}, close)
        if "object" in kinds:
            optional = set(node.get("properties", ())) - set(node.get("required", ()))
            is_open = node.get("additionalProperties", False) is not False or "properties" not in node
            if is_open or (all_required and optional):
                raise ValueError("the keys are not fixed")
            result["additionalProperties"] = False
        if rules := {key: value for key, value in node.items() if key not in result}:
            result["description"] = f"{node.get('description', '')} {dumps(rules).decode()}".strip()
        return result

    try:
        return close(inlined(schema))
    except ValueError:
        return None


def openai_format(schema: Mapping[str, Any]) -> Schema | None:
    """The `json_schema` of both OpenAI formats, which take only an object at the root."""
    root = inlined(schema) if "$ref" in schema else schema
    if root.get("type") != "object":
        return None
    strict = closed(schema, all_required=True)
    return {"name": "output", "schema": strict or dict(root), "strict": strict is not None}


def with_schema(system: str, schema: Mapping[str, Any] | None) -> str:
    """Instructions that ask for the schema in words, for when the server cannot enforce it."""
    if schema is None:
        return system
    ask = f"Give your final answer as JSON only, matching this JSON Schema: {dumps(dict(schema)).decode()}"
    return f"{system}\n\n{ask}" if system else ask


def _flattened(node: Schema) -> Schema:
    """An object with the properties of all its branches, and the choice between them in words."""
    result = {key: value for key, value in node.items() if key not in _COMBINERS}
    own = dict(node.get("properties") or {})
    forms: dict[str, list[Schema]] = {}
    required, words = list(node.get("required") or ()), [node.get("description") or ""]
    for key in _COMBINERS:
        branches = [_flattened(branch) for branch in node.get(key) or ()]
        for name, form in (item for branch in branches for item in branch["properties"].items()):
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
        demands = [branch.get("required", []) for branch in branches]
        shared = all if key != "allOf" else any
        required += [name for names in demands for name in names if shared(name in it for it in demands)]
        if key == "allOf":
            words += [branch.get("description") or "" for branch in branches]
        elif branches:
            words.append(f"The arguments must match one of these: {dumps(node[key]).decode()}")
    merged = {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in forms.items()}
    result |= {"type": "object", "properties": merged | own}
    extras = {"required": list(dict.fromkeys(required)), "description": " ".join(filter(None, words))}
    return result | {key: value for key, value in extras.items() if value}


def _map_children(node: Schema, change: Callable[[Any], Schema]) -> Schema:
    result = dict(node)
    for key, value in node.items():
        if key in _MAPS and isinstance(value, Mapping):
            result[key] = {name: change(child) for name, child in value.items()}
        elif key in _LISTS + _SINGLES and isinstance(value, list):
            result[key] = [change(child) for child in value]
        elif key in _SINGLES and isinstance(value, Mapping):
            result[key] = change(value)
    return result


def _simplified(node: Schema) -> Schema:
    """Say the same with the keywords that small servers keep."""
    if len(node.get("allOf", ())) == 1:
        node = node.pop("allOf")[0] | node
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")
    if "const" in node:
        node["enum"] = [node.pop("const")]
    node.pop("discriminator", None)  # Its mapping points at the definitions that are gone.
    return node


def _resolve(root: Mapping[str, Any], reference: str) -> Mapping[str, Any]:
    if reference != "#" and not reference.startswith("#/"):
        return {}
    node: Any = root
    for step in reference.split("/")[1:]:
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        try:
            node = node[int(key) if isinstance(node, list) else key]
        except (LookupError, TypeError, ValueError):
            return {}
    return node if isinstance(node, Mapping) else {}
