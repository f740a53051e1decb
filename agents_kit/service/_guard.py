"""What every request passes first: who sends it, and the limits on its body."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial

from pydantic_core import from_json
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from _kit_core.errors import BusyError, DeadlineError, InvalidInputError, LimitError
from _kit_core.values import TooManyValuesError, check_json
from agents_kit.service._access import ACCESS
from agents_kit.service._authentication import Authentication
from agents_kit.service._refusals import RefusalError, error_response
from agents_kit.service._values import Caller, ServiceLimits

# A body is held as bytes, as parsed JSON, and as the values that are made from that.
_MEMORY_PER_BYTE = 5
_MEMORY_PER_VALUE = 400
_MAX_VALUES = 100_000
_LIGHT = 64 * 1024
_PART = 64 * 1024


class _Exchange:
    """One request and its response, with the memory that they take."""

    def __init__(self, send: Send, patience: float) -> None:
        self.started = False
        self.memory = 0
        self._send = send
        self._patience = patience

    async def send(self, message: Message) -> None:
        """In parts, so that the request stays open, and counted, until its client has read the response."""
        self.started = True
        body = message.get("body", b"")
        try:
            for start in range(0, len(body) or 1, _PART):
                part = {**message, "body": body[start : start + _PART]} if body else message
                if start + _PART < len(body):
                    part["more_body"] = True
                async with asyncio.timeout(self._patience):
                    await self._send(part)
        except TimeoutError:
            raise ClientDisconnect from None


class _Upload:
    """A request's body. It is read once and within the limits, whether `auth` or the route asks first."""

    def __init__(self, read: Callable[[], Awaitable[bytes]], receive: Receive) -> None:
        self._read, self._receive = read, receive
        self._body: bytes | None = None

    async def body(self) -> bytes:
        if self._body is None:
            self._body = await self._read()
        return self._body

    def receiver(self) -> Receive:
        is_given = False

        async def receive() -> Message:
            nonlocal is_given
            if is_given:
                return await self._receive()
            is_given = True
            return {"type": "http.request", "body": await self.body()}

        return receive


class Guard:
    def __init__(
        self,
        app: ASGIApp,
        authentication: Authentication,
        limits: ServiceLimits,
        public_paths: Collection[str],
    ) -> None:
        self._app = app
        self._authentication = authentication
        self._public_paths = public_paths
        self._limits = limits
        self._open_requests = 0
        self._by_caller = Counter[Caller]()
        self._memory = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        exchange = _Exchange(send, self._limits.body_timeout)
        try:
            await self._handle(Request(scope, receive), exchange)
        except ClientDisconnect:
            return
        except Exception as error:
            if exchange.started:
                raise
            await error_response(self._authentication.agent, error)(scope, receive, send)

    async def _handle(self, request: Request, exchange: _Exchange) -> None:
        scope = request.scope
        if scope["path"].removeprefix(scope.get("root_path", "")) in self._public_paths:
            await self._app(scope, request.receive, exchange.send)
            return
        access = self._authentication.by_token(request)
        if self._open_requests >= self._limits.max_requests:
            raise BusyError(f"{self._open_requests} requests are open.", "Try again, or raise max_requests.")

        async def send(message: Message) -> None:
            # Only reading may be refused this late, since anything else has had its effect.
            if request.method == "GET" and message["type"] == "http.response.start":
                self._reserve(exchange, int(Headers(raw=message["headers"]).get("content-length", 0)))
            await exchange.send(message)

        self._open_requests += 1
        try:
            upload = _Upload(partial(self._read_body, request, exchange), request.receive)
            scope[ACCESS] = access or await self._authentication.by_function(
                Request(scope, upload.receiver())
            )
            with self._counting(scope[ACCESS].caller):
                if body := await upload.body():
                    _check_media_type(request)
                    self._reserve(exchange, _MEMORY_PER_VALUE * _count_values(body))
                    _check_json(body, self._limits.max_depth)
                await self._app(scope, upload.receiver(), send)
        finally:
            self._open_requests -= 1
            self._memory -= exchange.memory

    @contextmanager
    def _counting(self, caller: Caller) -> Iterator[None]:
        """So that no user's idle streams keep the others out."""
        if caller.user is not None and self._by_caller[caller] >= self._limits.max_requests_per_user:
            raise BusyError(
                "This user has too many open requests.", "Close some, or raise max_requests_per_user."
            )
        self._by_caller[caller] += 1
        try:
            yield
        finally:
            self._by_caller[caller] -= 1
            if not self._by_caller[caller]:
                del self._by_caller[caller]

    def _reserve(self, exchange: _Exchange, size: int) -> None:
        """A light request always has room, and so has one that is alone, so that trying again can help."""
        exchange.memory += size
        self._memory += size
        if self._memory > self._limits.max_memory_bytes and _LIGHT < exchange.memory < self._memory - _LIGHT:
            raise BusyError("Too many large requests are open.", "Try again, or raise max_memory_bytes.")

    async def _read_body(self, request: Request, exchange: _Exchange) -> bytes:
        declared = request.headers.get("content-length", "")
        if declared.isdecimal():
            self._check_size(float(declared))  # `int` refuses very long numbers.
        body = bytearray()
        try:
            async with asyncio.timeout(self._limits.body_timeout):
                async for chunk in request.stream():
                    body += chunk
                    self._check_size(len(body))
                    self._reserve(exchange, _MEMORY_PER_BYTE * len(chunk))
        except TimeoutError:
            cause = DeadlineError(f"The body took over {self._limits.body_timeout:g} s.", "Send it again.")
            raise RefusalError(408, cause, {"Connection": "close"}) from None
        return bytes(body)

    def _check_size(self, size: float) -> None:
        if size > (limit := self._limits.max_body_bytes):
            raise RefusalError(
                413,
                LimitError(
                    f"A body may hold {limit:,} bytes.", "Send a shorter one, or raise max_body_bytes."
                ),
            )


def _check_media_type(request: Request) -> None:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise RefusalError(
            415, InvalidInputError("A body must be JSON.", "Send Content-Type: application/json.")
        )


def _count_values(body: bytes) -> int:
    """From the punctuation outside strings, since parsing is what would take the time and the memory."""
    outside = b"0".join(body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    marks = outside.translate(None, b" \t\r\n").replace(b"[]", b"0").replace(b"{}", b"0")
    if (commas := marks.count(b",")) >= _MAX_VALUES:
        raise _too_many_values()
    return 1 + commas + marks.count(b"[") + marks.count(b"{")


def _too_many_values() -> RefusalError:
    cause = LimitError(f"A body may hold {_MAX_VALUES:,} JSON values.", "Send a reference to the data.")
    return RefusalError(413, cause)


def _check_json(body: bytes, max_depth: int) -> None:
    """Unlike the standard library's, this parser refuses NaN, lone surrogates and runaway nesting."""
    try:
        check_json(from_json(body, allow_inf_nan=False), max_depth=max_depth, max_values=_MAX_VALUES)
    except TooManyValuesError:
        raise _too_many_values() from None
    except ValueError as error:
        raise RefusalError(400, InvalidInputError(f"The body is not usable JSON: {error}.")) from None
