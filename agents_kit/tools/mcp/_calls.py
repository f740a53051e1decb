"""Requests to an MCP server, and what their answers and failures mean."""

import json
from collections.abc import Callable
from typing import Any

import httpx2
from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from _kit_core.errors import ProtocolError
from agents_kit.tools._context import ToolContext
from agents_kit.tools._tool import ToolResult
from providers_kit import Content, Image, Text

MAX_PAGES = 1000
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_PROXY_FAULT = "Server returned an error response"
"""The SDK's stand-in for an HTTP error that is not the server's own answer, such as a gateway's timeout."""


async def list_all(client: Client) -> list[types.Tool]:
    if client.server_capabilities.tools is None:
        return []
    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if not (cursor := page.next_cursor):
            return list(tools.values())
    raise ProtocolError(f"its tool list does not end after {MAX_PAGES} pages")


async def call(
    client: Client, name: str, arguments: dict[str, Any], ctx: ToolContext, redact: Callable[[str], str]
) -> ToolResult:
    async def report(progress: float, total: float | None, message: str | None) -> None:
        ctx.progress(
            ctx._host.redact(redact(message or f"{progress:g}" + (f" of {total:g}" if total else "")))
        )

    answer = await client.call_tool(name, arguments, progress_callback=report)
    parts = [_content(block) for block in answer.content]
    if answer.structured_content is not None and not _is_repeated(answer.structured_content, parts):
        parts.append(Text(text=json.dumps(answer.structured_content, ensure_ascii=False)))
    content = [Text(text=redact(part.text)) if isinstance(part, Text) else part for part in parts]
    return ToolResult(content=tuple(content) or (Text(text="[No output.]"),), is_error=answer.is_error)


def is_session_lost(error: Exception) -> bool:
    """The server turned the request away unread, because it has restarted since we connected."""
    return isinstance(error, SessionNotFoundError)


def is_disconnection(error: Exception) -> bool:
    return isinstance(error, ConnectionClosedError)


def was_never_sent(error: Exception) -> bool:
    cause = error.__cause__
    unsent = httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout
    return isinstance(cause, unsent) and cause.request.method == "POST"  # A GET resumes a call under way.


def is_refusal(error: Exception) -> bool:
    """Whether the server itself answered with an error, as opposed to an answer that was lost or garbled."""
    lost = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, types.PARSE_ERROR)
    return isinstance(error, MCPError) and error.code not in lost and error.message != _PROXY_FAULT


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
