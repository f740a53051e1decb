"""MXP, a protocol between agents over UDP: its codec, an endpoint, and audit events."""

import lazy_loader

# The public names are listed once, in the stub beside this file, and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
