"""The tool that gives a model the rest of a result that was cut to fit its window."""

from collections.abc import Callable
from typing import Any

from agents_kit._runs.execution import Execution
from agents_kit._store.paths import read_back
from agents_kit.journal._context import READ_OUTPUT, clip
from agents_kit.journal._records import ToolFinished
from agents_kit.tools._context import ToolContext
from agents_kit.tools._tool import Tool, ToolError, ToolResult, result_of
from providers_kit import ToolSpec

_PARAMETERS = {
    "type": "object",
    "properties": {"call_id": {"type": "string"}, "offset": {"type": "integer", "minimum": 0}},
    "required": ["call_id"],
}


def read_output_tool(run: Execution, page_tokens: Callable[[], int]) -> Tool:
    async def read(arguments: dict[str, Any], context: ToolContext) -> ToolResult:
        text, offset = await _stored_output(run, arguments["call_id"]), arguments.get("offset", 0)
        page = clip(text[offset:], page_tokens())
        if (end := offset + len(page)) < len(text):
            page += f"\n[Goes on at offset={end} of {len(text)}.]"
        return result_of(page)

    description = "Read a tool's truncated output from a character offset."
    return Tool(
        spec=ToolSpec(name=READ_OUTPUT, description=description, parameters=_PARAMETERS),
        run=read,
        idempotent=True,
        tags=frozenset({"read"}),
    )


async def _stored_output(run: Execution, call_id: str) -> str:
    async for _, _, record in read_back(run.core.store, run.journal.head):
        if isinstance(record, ToolFinished) and record.result.call_id == call_id:
            return record.result.text
    raise ToolError(f"No call has the id {call_id!r}. Use the id in the truncation marker.")
