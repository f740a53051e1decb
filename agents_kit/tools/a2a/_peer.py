"""The other agent: where it is, its credentials, and a client that stays within its origin."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import httpx
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.utils import errors

from _kit_core.errors import InvalidConfigError
from agents_kit._telemetry import trace_headers
from agents_kit._values.credentials import redact
from agents_kit.tools._remote import tls_context

_BINDINGS = ["JSONRPC", "HTTP+JSON"]
READ_TIMEOUT = 30
"""Seconds for a card or for the state of a task. The answer to a message may take all of the tool's time."""
_LONGEST_CAUSE = 1000
_REFUSALS = (
    errors.ContentTypeNotSupportedError,
    errors.ExtensionSupportRequiredError,
    errors.InvalidParamsError,
    errors.InvalidRequestError,
    errors.JSONParseError,
    errors.MethodNotFoundError,
    errors.TaskNotFoundError,
    errors.UnsupportedOperationError,
    errors.VersionNotSupportedError,
)


class NotSentError(Exception):
    """A request was held back here."""


class UnreadableError(Exception):
    """A response is one that would be refused again."""


class Peer:
    def __init__(self, url: str, token: str | None, headers: Mapping[str, str], max_bytes: int) -> None:
        self._url = _checked_url(url)
        self._headers = _checked_headers(token, headers)
        self._max_bytes = max_bytes

    def redact(self, text: str) -> str:
        values = self._headers.values()
        return redact(text, [*values, *(value.split()[-1] for value in values)])

    def cause_of(self, error: Exception) -> str:
        return self.redact(str(error) or type(error).__name__).partition("\nFor more")[0][:_LONGEST_CAUSE]

    @asynccontextmanager
    async def http(self) -> AsyncIterator[httpx.AsyncClient]:
        async with httpx.AsyncClient(
            # A compressed response could be far larger than what is counted.
            headers={**self._headers, **trace_headers(), "Accept-Encoding": "identity"},
            timeout=httpx.Timeout(None, connect=5),
            follow_redirects=True,
            event_hooks={"request": [self._check_request], "response": [self._check_response]},
            verify=await asyncio.to_thread(tls_context),
            trust_env=False,  # A proxy from the environment would see the credentials.
        ) as http:
            yield http

    async def client(self, http: httpx.AsyncClient) -> Client:
        """For an interface that the agent's card offers at the same origin."""
        url = str(self._url)
        resolver = A2ACardResolver(http, url, "") if url.endswith(".json") else A2ACardResolver(http, url)
        card = await resolver.get_agent_card(http_kwargs={"timeout": READ_TIMEOUT})
        spoken = [it for it in card.supported_interfaces if it.protocol_binding in _BINDINGS]
        if not spoken:
            raise NotSentError(f"its card offers neither of {', '.join(_BINDINGS)}")
        if not (near := [it for it in spoken if self._is_near(httpx.URL(it.url))]):
            raise NotSentError(f"its card names another origin, {spoken[0].url}")
        card.ClearField("supported_interfaces")
        card.supported_interfaces.extend(near)
        factory = ClientFactory(ClientConfig(httpx_client=http, supported_protocol_bindings=_BINDINGS))
        return await asyncio.to_thread(factory.create, card)  # It may import the code of an older version.

    def _is_near(self, url: httpx.URL) -> bool:
        own = self._url
        return (url.scheme, url.host, url.port, url.userinfo) == (own.scheme, own.host, own.port, b"")

    async def _check_request(self, request: httpx.Request) -> None:
        if not self._is_near(request.url):
            raise NotSentError("it redirects to another origin")

    async def _check_response(self, response: httpx.Response) -> None:
        if response.headers.get("content-encoding", "identity") != "identity":
            raise UnreadableError("its reply is compressed, which was not asked for")
        if response.request.method == "POST" and response.status_code in (301, 302, 303):
            raise UnreadableError(f"it answered with the redirect {response.status_code}")
        assert isinstance(response.stream, httpx.AsyncByteStream)
        response.stream = _Bounded(response.stream, self._max_bytes)


class _Bounded(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream, limit: int) -> None:
        self._stream, self._limit = stream, limit

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > self._limit:
                raise UnreadableError(f"its reply is longer than {self._limit:,} bytes")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def is_refusal(error: Exception) -> bool:
    """Whether the request that ended with this error certainly had no effect."""
    cause = error.__cause__
    if isinstance(cause, httpx.HTTPStatusError) and cause.response.is_client_error:
        return True
    is_unreachable = isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout)
    is_busy = isinstance(error, errors.InternalError) and (error.data or {}).get("kind") == "BusyError"
    return is_unreachable or is_busy or isinstance(error, (NotSentError, *_REFUSALS))


def may_pass(error: Exception) -> bool:
    """Whether asking again could help, as it does while a server restarts."""
    cause = error.__cause__
    if isinstance(cause, httpx.HTTPStatusError):
        return cause.response.is_server_error or cause.response.status_code in (408, 429)
    return isinstance(cause, httpx.TransportError) or isinstance(error, errors.InternalError)


def _checked_url(text: str) -> httpx.URL:
    """The errors do not quote it, since it may hold a credential."""
    try:
        url = httpx.URL(text)
    except (httpx.InvalidURL, TypeError):
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise InvalidConfigError("The agent's URL is not valid.", "Give one like https://agent.example.com.")
    if url.userinfo or url.query or url.fragment:
        raise InvalidConfigError(
            "The agent's URL has a password, a query or a fragment.",
            "Give credentials as token= or headers=.",
        )
    return url


def _checked_headers(token: str | None, headers: Mapping[str, str]) -> dict[str, str]:
    if token is not None and not (isinstance(token, str) and token.strip()):
        raise InvalidConfigError("The token is blank, or is no text.", "Give one, or leave out token=.")
    given = {**headers, **({"Authorization": f"Bearer {token.strip()}"} if token else {})}
    for name, value in given.items():
        is_name = isinstance(name, str) and re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII)
        if not (is_name and isinstance(value, str) and re.fullmatch(r"[ -~]+", value.strip())):
            raise InvalidConfigError("A token or header cannot be sent.", "Use printable ASCII on one line.")
    return {name: value.strip() for name, value in given.items()}
