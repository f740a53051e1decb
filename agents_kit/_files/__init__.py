"""Paths, files and processes, for tools, knowledge and undo alike."""
