"""A context for testing a tool, and conformance suites for the protocols of `agents_kit`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
