"""The knowledge database protocol and its backend."""
