"""OpenCode as a runtime, through the HTTP API of its server."""
