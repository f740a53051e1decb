"""What `model="local"` does: find or set up an Ollama, and a model for it that can call tools."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
