"""Paths, files and worker processes, for tools, knowledge and undo alike."""
