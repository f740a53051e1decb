"""A server's credentials: sending them, refreshing them and keeping them out of errors."""

import asyncio
import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from typing import Protocol
from urllib.parse import parse_qsl, unquote, urlsplit

from _kit_core.errors import IntegrationError, InvalidConfigError
from _kit_core.loops import PerLoop
from providers_kit._config import ServerConfig

_SECRET_NAME = re.compile(r"auth|key|token|secret|cookie|password|signature", re.IGNORECASE)
# Local servers take placeholders such as "ollama" or "EMPTY", and hiding those would mangle ordinary text.
_MIN_SECRET_LENGTH = 8
_REMEMBERED_TOKENS = 16


def long_enough(secrets: Iterable[str]) -> frozenset[str]:
    return frozenset(secret for secret in secrets if len(secret) >= _MIN_SECRET_LENGTH)


def _secrets_among(fields: Mapping[str, str]) -> list[str]:
    return [value.strip().rpartition(" ")[2] for name, value in fields.items() if _SECRET_NAME.search(name)]


class Login(Protocol):
    """A subscription's login, which is asked before every request."""

    remedy: str
    """How to log in."""
    why_unused: str | None
    """Why the last request went without the stored login, if there is one, and what to do about it."""

    async def token(self, *, refused: str | None = None) -> str | None:
        """The bearer token, refreshed if it is due or was `refused`. `None` means to go without one."""

    def secrets(self) -> tuple[str, ...]:
        """Its tokens, present and recent."""


class Credentials:
    def __init__(self, config: ServerConfig, key_header: str | None, login: Login | None = None) -> None:
        self._login = login
        self._source = config.token_source
        self._tokens: list[str] = []
        self._current: dict[str, str] | None = None
        self._lock = PerLoop(asyncio.Lock)
        url = urlsplit(config.base_url)
        password = unquote(url.password or "")
        self._fixed = {name.lower(): value for name, value in config.headers.items()}
        if config.api_key:
            value = config.api_key if key_header else f"Bearer {config.api_key}"
            self._fixed.setdefault(key_header or "authorization", value)
        if url.username:
            basic = b64encode(f"{unquote(url.username)}:{password}".encode()).decode()
            self._fixed.setdefault("authorization", f"Basic {basic}")
        in_query = _secrets_among(dict(parse_qsl(url.query)))
        self._secrets = [config.api_key or "", password, *in_query, *_secrets_among(self._fixed)]

    @property
    def refreshable(self) -> bool:
        return self._source is not None

    def secrets(self) -> frozenset[str]:
        return long_enough(self._known())

    def _known(self) -> list[str]:
        return [*self._secrets, *self._tokens, *(self._login.secrets() if self._login else ())]

    def redact(self, text: str, request_headers: Mapping[str, str]) -> str:
        secrets = {*self._known(), *_secrets_among(request_headers)} - {""}
        for secret in sorted(secrets, key=len, reverse=True):
            edge = "" if len(secret) >= _MIN_SECRET_LENGTH else r"\b"
            text = re.sub(edge + re.escape(secret) + edge, "[redacted]", text)
        return text

    async def headers(self, *, refused: dict[str, str] | None = None) -> dict[str, str]:
        """The headers to send. All the requests that were `refused` with one token share one refresh."""
        if self._source is None:
            return self._fixed
        async with self._lock.get():
            if self._current is None or self._current is refused:
                try:
                    token = await self._source()
                except Exception as error:
                    # Its message may quote a credential that is not known here.
                    cause = f"The token source raised {type(error).__name__}."
                    raise IntegrationError(cause, "Check its login.") from None
                if not isinstance(token, str) or not token.strip():
                    raise InvalidConfigError("The token source gave no token.", "It must return a string.")
                self._tokens = [token.strip(), *self._tokens[:_REMEMBERED_TOKENS]]
                self._current = self._fixed | {"authorization": f"Bearer {token.strip()}"}
            return self._current
