"""Where the user's logins are kept. Finding a folder may block, and raises `RuntimeError` without a home."""

from contextlib import suppress
from pathlib import Path

STORED_TOKEN_PREFIX = "agents-kit-token:"
"""Starts each token in a login's file. Redaction knows it by that, even if another process obtained it."""


def model_logins_folder() -> Path:
    from platformdirs import user_config_path

    return user_config_path("agents-kit", appauthor=False) / "logins"


def mcp_logins_folder() -> Path:
    from platformdirs import user_data_path

    return user_data_path("agents-kit", appauthor=False) / "mcp-logins"


def login_folders() -> tuple[Path, ...]:
    """Both folders with their links resolved, whether or not they exist yet."""
    with suppress(RuntimeError):
        return model_logins_folder().resolve(), mcp_logins_folder().resolve()
    return ()
