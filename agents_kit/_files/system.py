"""This system's way to resolve a path and to open it without following a link."""

import sys

if sys.platform == "win32":
    from agents_kit._files import windows as system
else:
    from agents_kit._files import posix as system

__all__ = ["system"]
