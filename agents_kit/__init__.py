"""Durable agents: workspaces, knowledge and conversations that outlive their process."""

import lazy_loader

from agents_kit._values import displays as _displays

# The public names are listed once, in the stub beside this file, and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _load_displays() -> _displays.Displays:
    from agents_kit._display import entry

    return entry


_displays.load = _load_displays
