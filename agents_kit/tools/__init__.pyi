from ._context import ToolContext as ToolContext
from ._tool import Tool as Tool
from ._tool import ToolError as ToolError
from ._tool import ToolResult as ToolResult
from ._tool import ToolsetBackend as ToolsetBackend
