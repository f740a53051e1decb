"""The web page that `agents-kit inspect` serves. It has no Python API; see docs/inspector.md."""
