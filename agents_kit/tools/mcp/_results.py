"""What an MCP server answered, as a tool's result."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mcp import types

from _kit_core.errors import InvalidInputError
from agents_kit._values.tool_results import ToolResult
from providers_kit import Content, Image, Text

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def tool_result(answer: types.CallToolResult, redact: Callable[[str], str]) -> ToolResult:
    parts = [_content(block) for block in answer.content]
    if answer.structured_content is not None and not _is_repeated(answer.structured_content, parts):
        parts.append(Text(text=json.dumps(answer.structured_content, ensure_ascii=False)))
    content = [Text(text=redact(part.text)) if isinstance(part, Text) else part for part in parts]
    return ToolResult(content=tuple(content) or (Text(text="[No output.]"),), is_error=answer.is_error)


def _content(block: types.ContentBlock) -> Content:
    match block:
        case types.TextContent():
            return Text(text=block.text)
        case types.ImageContent():
            return _binary(block.data, block.mime_type)
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return Text(text=resource.text)
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return _binary(blob.blob, blob.mime_type)
        case types.ResourceLink():
            return Text(text=f"[Resource {block.name}: {block.uri}]")
        case _:
            return Text(text=f"[Content of type {block.type} cannot be shown.]")


def _binary(data: str, media_type: str | None) -> Content:
    if media_type in _IMAGE_TYPES:
        with suppress(InvalidInputError):  # A broken image should not cost the rest of the result.
            return Image(data=data, media_type=media_type)
    return Text(text=f"[Data of type {media_type or 'unknown'} cannot be shown.]")


def _is_repeated(structured: Any, parts: list[Content]) -> bool:
    """Servers are told to give a structured result as text too, and the model needs it only once."""
    texts = [part.text for part in parts if isinstance(part, Text)]
    values = [_parsed(text) for text in texts]
    forms = [*texts, *values, texts, values]
    return any(structured in (form, {"result": form}) for form in forms) and bool(texts)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
