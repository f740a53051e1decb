"""The embedder protocol and its backends."""
