"""Where an MCP server is. Nothing here imports the SDK."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import parse_qsl, urlsplit

from _kit_core.errors import InvalidConfigError
from _kit_core.extras import needs_extra
from _kit_core.shell_words import split_words
from _kit_core.values import StrPath
from agents_kit._values.credentials import MIN_SECRET_LENGTH, is_secret_variable, redact

if TYPE_CHECKING:
    import httpx2


@dataclass(frozen=True, repr=False)
class Server:
    """A command to start, or else a URL."""

    label: str
    command: Sequence[str]
    url: str
    env: Mapping[str, str]
    cwd: StrPath | None
    headers: Mapping[str, str]
    auth: Literal["oauth"] | httpx2.Auth | None
    _tokens: deque[str] = field(default_factory=lambda: deque(maxlen=64))
    """The latest credentials that `auth` came up with."""

    def redact(self, text: str) -> str:
        """Hide the credentials that the server was given, should it repeat them."""
        return redact(text, self._secrets())

    def redact_if_secret(self, text: str) -> str:
        """As `redact`, but a text stays whole if it only looks as if it held a credential, as links do."""
        return self.redact(text) if any(secret in text for secret in self._secrets()) else text

    def note_credential(self, name: str, value: str) -> bool:
        """Hide a header's or field's value from now on if it is a credential, and say if it is a new one."""
        if is_new := value not in self._tokens and _is_credential(name, value):
            self._tokens.append(value)
        return is_new

    def _secrets(self) -> set[str]:
        named = [*self.env.items(), *self.headers.items(), *parse_qsl(urlsplit(self.url).query)]
        values = [*self._tokens, *(value for name, value in named if _is_credential(name, value))]
        values += [value.rpartition(" ")[2] for value in values]
        return {value for value in values if len(value) >= MIN_SECRET_LENGTH}


def locate(
    server: str | Sequence[StrPath],
    env: Mapping[str, str],
    cwd: StrPath | None,
    headers: Mapping[str, str],
    auth: Literal["oauth"] | httpx2.Auth | None,
) -> Server:
    try:
        if isinstance(server, str) and server.lower().startswith(("http://", "https://")):
            # The rest of a URL may hold a credential.
            host = urlsplit(server).netloc.rpartition("@")[2]
            command, url, label = [], server, host and f"at {host}"
        else:
            command = split_words(server) if isinstance(server, str) else [os.fspath(word) for word in server]
            url, label = "", repr(Path(command[0]).name)
    except (IndexError, TypeError, ValueError):
        label = ""
    if not label:
        raise InvalidConfigError(
            'Give mcp_tools an http(s) URL or a command, such as ["python", "server.py"].'
        )
    if (env or cwd) if url else (headers or auth):
        raise InvalidConfigError(
            "env and cwd are for a command, and headers and auth for a URL.", "Leave the others out."
        )
    if not all(isinstance(text, str) for pair in [*env.items(), *headers.items()] for text in pair):
        raise InvalidConfigError(
            "env and headers take only strings.", "Check for a variable that is not set."
        )
    if auth not in (None, "oauth"):
        _check_auth(auth)
    return Server(f"The MCP server {label}", command, url, dict(env), cwd, dict(headers), auth)


def _check_auth(auth: object) -> None:
    with needs_extra("mcp", "mcp_tools"):
        import httpx2
    if not isinstance(auth, httpx2.Auth):  # It may be a token, so it is not shown.
        raise InvalidConfigError(
            'auth takes "oauth" or an object from mcp.client.oauth.', "Give a fixed token in headers."
        )


def _is_credential(name: str, value: str) -> bool:
    return name.lower().endswith("authorization") or is_secret_variable(name, value)
