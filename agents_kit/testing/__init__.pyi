from ._jobs import skip_sleep as skip_sleep
from ._runtime import RuntimeConformance as RuntimeConformance
from ._runtime import RuntimeRig as RuntimeRig
from ._tool_context import ScriptedToolContext as ScriptedToolContext
from ._toolset import ToolsetConformance as ToolsetConformance
