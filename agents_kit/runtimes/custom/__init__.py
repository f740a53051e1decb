"""The kit's own loop, over a model provider."""
