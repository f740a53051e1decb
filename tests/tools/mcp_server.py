"""A real MCP server on the official SDK: `mcp_server.py` for stdio, `mcp_server.py PORT` for HTTP."""

import os
import sys
from pathlib import Path

from mcp import types
from mcp.server.mcpserver import Image, MCPServer


class PagedServer(MCPServer):
    async def _handle_list_tools(self, ctx, params):
        tools = await self.list_tools()
        start = int(params.cursor) if params and params.cursor else 0
        cursor = str(start + 2) if start + 2 < len(tools) else None
        return types.ListToolsResult(tools=tools[start : start + 2], next_cursor=cursor)


server = PagedServer("sample", log_level="ERROR")


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="chart.draw")
def draw() -> Image:
    return Image(data=b"picture", format="png")


@server.tool()
def describe() -> types.CallToolResult:
    facts = {"pid": os.getpid(), "key": os.environ.get("SERVICE_KEY")}
    return types.CallToolResult(content=[], structured_content=facts)


@server.tool()
def fail() -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text="No stock.")], is_error=True)


@server.tool()
def act_and_die(log: str) -> str:
    with Path(log).open("a") as file:
        file.write("effect\n")
    os._exit(1)


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
