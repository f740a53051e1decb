"""The state store protocol and its backends."""
