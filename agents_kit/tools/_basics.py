"""The types of tools, brought inside the package because its lazy exports can name nothing outside it."""

from agents_kit._calling.declare import FunctionTool as FunctionTool
from agents_kit._calling.declare import ToolSource as ToolSource
from agents_kit._calling.tool import Tool as Tool
from agents_kit._values.policy import Action as Action
from agents_kit._values.policy import Rule as Rule
from agents_kit._values.tool_results import ToolResult as ToolResult
