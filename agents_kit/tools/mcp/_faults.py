"""What a failed request means: above all, whether the server may have acted on it."""

import httpx2
from mcp import MCPError, types
from mcp.client.oauth import OAuthError, OAuthUnavailableError, PreRegistrationRequiredError
from mcp.shared.exceptions import SessionNotFoundError
from pydantic import ValidationError

from agents_kit.tools.mcp._http import Exchange

_MCP_MEDIA_TYPES = ("application/json", "text/event-stream")
_NOT_HANDLED = frozenset([301, 302, 307, 308, *range(400, 500)]) - {408, 499}
"""Some servers and proxies give 408 or 499 for a handler that took too long."""
_SDK_STAND_INS = ("Server returned an error response", "Not Found", "Session terminated")


def was_turned_away(exchange: Exchange) -> bool:
    return exchange.status in _NOT_HANDLED


def was_never_sent(error: Exception, exchange: Exchange) -> bool:
    cause = error if isinstance(error, OAuthError) else error.__cause__
    unsent = httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout | OAuthError
    return exchange.status is None and isinstance(cause, unsent)


def is_session_lost(error: Exception, exchange: Exchange) -> bool:
    """The server turned the request away unread, because it has restarted since we connected."""
    return isinstance(error, SessionNotFoundError) and was_turned_away(exchange)


def is_own_error(error: Exception, exchange: Exchange) -> bool:
    """Whether the server itself answered with an error, as opposed to an answer that was lost or garbled."""
    lost = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, types.PARSE_ERROR)
    return isinstance(error, MCPError) and error.code not in lost and not _http_fault(exchange)


def describe(error: BaseException | None, exchange: Exchange) -> str:
    error = _first(error)
    if isinstance(error, ValidationError) or (
        isinstance(error, MCPError) and error.code == types.PARSE_ERROR
    ):
        words = "a malformed message"  # The details quote pieces of it, too short for redaction to know.
    else:
        words = str(error or "closed") or type(error).__name__
    if not (fault := _http_fault(exchange)):
        return words
    return fault if words in _SDK_STAND_INS else f"{fault}: {words}"


def remedy(error: BaseException | None, exchange: Exchange) -> str:
    error = _first(error)
    if isinstance(error, PreRegistrationRequiredError):
        return "It takes only registered clients, so give auth=BrowserAuth(...) with your client's settings."
    if isinstance(error, OAuthUnavailableError):
        return "Try again later."
    if isinstance(error, OAuthError):
        return "Log in again."
    if exchange.status == 429:
        wait = exchange.retry_after
        return f"Try again in {wait:.10} s." if wait.isdecimal() else "Try again later."
    return {
        401: 'It needs valid credentials: give them in headers, or log in with auth="oauth".',
        403: "Check what its credentials allow.",
        404: "Check its URL.",
    }.get(exchange.status or 0, "")


def _http_fault(exchange: Exchange) -> str:
    """What marks a response as other than an MCP server's answer, if anything does."""
    if exchange.status is None:
        return ""
    if exchange.status >= 300 or exchange.status == 202:
        return f"HTTP {exchange.status}"
    if exchange.media_type not in _MCP_MEDIA_TYPES:
        return f"HTTP {exchange.status} with {exchange.media_type or 'no content type'}"
    return ""


def _first(error: BaseException | None) -> BaseException | None:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
