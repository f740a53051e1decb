"""What every request passes first: the token, then the limits on its body."""

import asyncio
import hashlib
import hmac
import math
from typing import Any

from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from _kit_core.errors import BusyError, DeadlineError, InvalidInputError, LimitError
from agents_kit._core import Core
from agents_kit.service._errors import RefusalError, error_response
from agents_kit.service._values import ServiceLimits


def fingerprint(token: str) -> bytes:
    """Digests have one length, so comparing them does not give away even the token's."""
    return hashlib.sha256(token.encode()).digest()


class Guard:
    def __init__(self, app: ASGIApp, core: Core, token_fingerprint: bytes, limits: ServiceLimits) -> None:
        self._app = app
        self._core = core
        self._fingerprint = token_fingerprint
        self._limits = limits
        self._open_requests = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = False

        async def watched_send(message: Message) -> None:
            nonlocal started
            started = True
            await send(message)

        try:
            await self._handle(Request(scope, receive), watched_send)
        except ClientDisconnect:
            return
        except Exception as error:
            if started:
                raise
            await error_response(self._core, error)(scope, receive, send)

    async def _handle(self, request: Request, send: Send) -> None:
        scope = request.scope
        if scope["path"].removeprefix(scope.get("root_path", "")) == "/health":
            await self._app(scope, request.receive, send)
            return
        self._check_token(request)
        if self._open_requests >= self._limits.max_requests:
            raise BusyError(f"{self._open_requests} requests are open. Try again, or raise max_requests.")
        self._open_requests += 1
        try:
            if body := await self._read_body(request):
                _check_media_type(request)
                _check_json(body, self._limits.max_depth)
            await self._app(scope, _replaying(body, request.receive), send)
        finally:
            self._open_requests -= 1

    def _check_token(self, request: Request) -> None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(fingerprint(token.strip(" ")), self._fingerprint)
        if not matches or scheme.lower() != "bearer":
            cause = InvalidInputError("The token is missing or wrong. Send Authorization: Bearer TOKEN.")
            raise RefusalError(401, cause, {"WWW-Authenticate": "Bearer"})

    async def _read_body(self, request: Request) -> bytes:
        declared = request.headers.get("content-length", "")
        if declared.isdecimal():
            self._check_size(float(declared))  # `int` refuses very long numbers.
        body = bytearray()
        try:
            async with asyncio.timeout(self._limits.body_timeout):
                async for chunk in request.stream():
                    body += chunk
                    self._check_size(len(body))
        except TimeoutError:
            cause = DeadlineError(f"The body took over {self._limits.body_timeout:g} s. Send it again.")
            raise RefusalError(408, cause, {"Connection": "close"}) from None
        return bytes(body)

    def _check_size(self, size: float) -> None:
        if size > (limit := self._limits.max_body_bytes):
            raise RefusalError(413, LimitError(f"A body may hold {limit:,} bytes. Send a shorter one."))


def _check_media_type(request: Request) -> None:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise RefusalError(
            415, InvalidInputError("A body must be JSON. Send Content-Type: application/json.")
        )


def _check_json(body: bytes, max_depth: int) -> None:
    """Unlike the standard library's, this parser refuses NaN, lone surrogates and runaway nesting."""
    try:
        level: list[Any] = [from_json(body, allow_inf_nan=False)]
    except ValueError as error:
        raise _malformed(f"is not valid JSON ({error})") from None
    for _ in range(max_depth + 1):
        if any(type(value) is float and not math.isfinite(value) for value in level):
            raise _malformed("holds a number that is out of range")
        containers = [value for value in level if type(value) in (dict, list)]
        if not containers:
            return
        level = [item for value in containers for item in (value.values() if type(value) is dict else value)]
    raise _malformed(f"nests deeper than {max_depth} levels")


def _malformed(fault: str) -> RefusalError:
    return RefusalError(400, InvalidInputError(f"The body {fault}. Correct it."))


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
