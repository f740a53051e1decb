from ._toolset import ToolsetConformance as ToolsetConformance
