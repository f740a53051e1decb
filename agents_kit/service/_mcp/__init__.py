"""The agent as an MCP server. `router` serves it over HTTP, and `serve_stdio` over two pipes."""

from agents_kit.service._mcp._http import router
from agents_kit.service._mcp._stdio import serve_stdio

__all__ = ["router", "serve_stdio"]
