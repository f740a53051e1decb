"""Codex's items, as tool calls and their results."""

from typing import Any

from agents_kit._values.tool_results import ToolResult, result_of
from providers_kit import ToolCall, Usage

Item = dict[str, Any]


def call_of(item: Item) -> ToolCall | None:
    """The call of an item that is one of Codex's own tools."""
    match item["type"]:
        case "commandExecution":
            name, arguments = "bash", {"command": item["command"], "cwd": item["cwd"]}
        case "fileChange":
            name, arguments = "apply_patch", {"changes": item["changes"]}
        case "mcpToolCall":
            name, arguments = f"mcp__{item['server']}__{item['tool']}", as_arguments(item["arguments"])
        case "webSearch":
            name, arguments = "web_search", {"query": item["query"]}
        case "imageView":
            name, arguments = "view_image", {"path": item["path"]}
        case _:
            return None
    return ToolCall(id=item["id"], name=name, arguments=arguments)


def as_arguments(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def result_in(item: Item) -> ToolResult:
    status = item.get("status", "completed")
    output = item.get("aggregatedOutput") or item.get("error") or item.get("result") or ""
    if code := item.get("exitCode"):
        output = f"{output}\n[Exit code {code}]".lstrip()
    return ToolResult(content=result_of(output or f"[{status}]").content, is_error=status != "completed")


def usage_in(counts: dict[str, int]) -> Usage:
    return Usage(
        input_tokens=counts["inputTokens"],
        output_tokens=counts["outputTokens"],
        cached_tokens=counts.get("cachedInputTokens", 0),
        cache_write_tokens=counts.get("cacheWriteInputTokens", 0),
        reasoning_tokens=counts.get("reasoningOutputTokens", 0),
    )
