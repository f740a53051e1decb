from ._runtime import RuntimeConformance as RuntimeConformance
from ._runtime import RuntimeRig as RuntimeRig
from ._toolset import ToolsetConformance as ToolsetConformance
