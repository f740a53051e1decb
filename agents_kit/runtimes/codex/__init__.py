"""Codex as a runtime, through the JSON-RPC of its app server."""
