"""Where an MCP server is. Nothing here imports the SDK."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from _kit_core.errors import InvalidConfigError
from agents_kit.tools._redaction import is_secret_variable, redact

StrPath = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Server:
    """A command to start, or else a URL."""

    label: str
    command: Sequence[str]
    url: str
    env: Mapping[str, str]
    cwd: StrPath | None
    headers: Mapping[str, str]

    def redact(self, text: str) -> str:
        """Hide the credentials that the server was given, should it repeat them."""
        named = [*self.env.items(), *self.headers.items(), *parse_qsl(urlsplit(self.url).query)]
        values = [value for name, value in named if is_secret_variable(name, value) or _is_login(name)]
        return redact(text, {*values, *(value.rpartition(" ")[2] for value in values)})


def locate(
    server: str | Sequence[StrPath], env: Mapping[str, str], cwd: StrPath | None, headers: Mapping[str, str]
) -> Server:
    try:
        if isinstance(server, str) and server.lower().startswith(("http://", "https://")):
            # The rest of a URL may hold a credential.
            host = urlsplit(server).netloc.rpartition("@")[2]
            command, url, label = [], server, host and f"at {host}"
        else:
            command = shlex.split(server) if isinstance(server, str) else [os.fspath(word) for word in server]
            url, label = "", repr(Path(command[0]).name)
    except (IndexError, TypeError, ValueError):
        label = ""
    if not label:
        raise InvalidConfigError(
            'Give mcp_tools an http(s) URL or a command, such as ["python", "server.py"].'
        )
    if (env or cwd) if url else headers:
        raise InvalidConfigError(
            "env and cwd are for a command, and headers for a URL. Leave the others out."
        )
    if not all(isinstance(text, str) for pair in [*env.items(), *headers.items()] for text in pair):
        raise InvalidConfigError("env and headers take only strings. Check for a variable that is not set.")
    return Server(f"The MCP server {label}", command, url, dict(env), cwd, dict(headers))


def _is_login(header: str) -> bool:
    return header.lower().endswith("authorization")
