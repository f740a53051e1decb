"""The socket's side of an endpoint: which datagrams become requests, and what is sent back.

Anybody can forge a source address. So only requests are answered, which rules out a loop between two
endpoints, and what is sent stays in proportion to what came, so that a victim cannot be flooded through us.
"""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import Any

from _kit_core.errors import KitError, ProtocolError
from _kit_core.tasks import cancel_and_wait
from agents_kit._api.agent import Agent
from agents_kit._api.handle import runs_of
from agents_kit._mxp.addresses import Address, address_of
from agents_kit._mxp.frames import (
    COMPRESSED,
    ENCRYPTED,
    OVERHEAD,
    WANTS_ACK,
    Frame,
    FrameType,
    decode,
    encode,
)
from agents_kit._mxp.payloads import Call, Code, Discover, Error, Heartbeat, Payload, Register, parse
from agents_kit.mxp._calls import Calls, conflict
from agents_kit.mxp._limits import Allowance, QuietLog, TokenBucket
from agents_kit.mxp._refusals import RefusalError, busy, refusal_of
from agents_kit.mxp._registry import Registry

_Body = Call | Register | Heartbeat | Discover
_BODIES: dict[int, type[_Body]] = {
    FrameType.CALL: Call,
    FrameType.REGISTER: Register,
    FrameType.HEARTBEAT: Heartbeat,
    FrameType.DISCOVER: Discover,
}
_MOST_UNSENT_BYTES = 2**20
_REPLY_FACTOR = 3
"""How many bytes may be sent for each that came. QUIC allows the same to an address that is not proven."""
_ACK_AFTER = 3
"""Seconds after which a call is acknowledged unasked. MXP clients wait for 5."""
_LAST_REPLIES = 0.25
"""Seconds that open requests get when the endpoint closes."""


@dataclass
class _Request:
    frame: Frame
    source: tuple[Any, ...]
    """As the socket gave it."""
    credit: int
    """The bytes that may still be sent in reply."""
    is_stored: bool = False
    is_slow: bool = False


class Endpoint(asyncio.DatagramProtocol):
    _transport: Any
    """The stubs of `DatagramTransport` lack the size of its buffer."""

    def __init__(self, agent: Agent, workspace: str, max_datagram_bytes: int) -> None:
        self._lifecycle, self._largest = runs_of(agent).lifecycle, max_datagram_bytes
        self._calls = Calls(agent, workspace)
        self._registry = Registry(runs_of(agent), max_datagram_bytes - OVERHEAD)
        self._for_calls, self._for_registry = Allowance(), Allowance()
        self._spare_bytes = TokenBucket(16 * 2**10, burst=128 * 2**10)
        """For all replies that are out of proportion, as a long answer to a short question is."""
        self._open: dict[tuple[Address, int, int], _Request] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._drops, self._faults = QuietLog(), QuietLog()
        self._loop = asyncio.get_running_loop()
        self._is_closing = False

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def datagram_received(self, data: bytes, source: tuple[Any, ...]) -> None:
        if self._is_closing or not (frame := self._request_in(data)):
            return
        sender, request = address_of(source), _Request(frame, source, _REPLY_FACTOR * len(data))
        key = sender, frame.type, frame.message_id
        allowance = self._allowance_for(frame)
        if not allowance.rates.admit(sender):
            self._drop(f"Too many have come, the last from {sender}.")
        elif first := self._open.get(key):
            self._repeat(first, request)
        elif not allowance.take_place(sender):
            self._refuse(request, busy("Too many requests are open."))
        else:
            self._open[key] = request
            task = asyncio.create_task(self._serve(sender, request), name="agents-kit mxp request")
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        """Runs go on in the agent, and a repeat at any server gets their answers."""
        self._is_closing = True
        try:
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=_LAST_REPLIES)
            await cancel_and_wait(*self._tasks)
        finally:
            self._transport.close()

    def _request_in(self, data: bytes) -> Frame | None:
        if len(data) > self._largest:
            self._drop(f"It has {len(data):,} bytes, and the limit is {self._largest:,}.")
            return None
        try:
            frame = decode(data)
        except ProtocolError as error:
            self._drop(str(error))
            return None
        return frame if frame.type in _BODIES else None

    def _allowance_for(self, frame: Frame) -> Allowance:
        """Calls can stay open for minutes, and must not keep other agents from finding each other."""
        return self._for_calls if frame.type == FrameType.CALL else self._for_registry

    def _drop(self, cause: str) -> None:
        self._drops.warn("A datagram was dropped. %s", cause)

    def _repeat(self, first: _Request, repeat: _Request) -> None:
        """It shares the reply that the first is about to get."""
        if repeat.frame.payload != first.frame.payload:
            self._refuse(repeat, conflict())
        elif first.is_stored and (first.is_slow or repeat.frame.flags & WANTS_ACK):
            self._send(repeat, FrameType.ACK)

    async def _serve(self, sender: Address, request: _Request) -> None:
        frame, timer = request.frame, self._loop.call_later(_ACK_AFTER, self._note_slow, request)
        try:
            answer = await self._lifecycle.in_turn(partial(self._answer, sender, request, _body_of(frame)))
            self._respond(request, answer.to_bytes())
        except Exception as error:
            refusal = refusal_of(error)
            if refusal is not error and refusal.code is Code.FAILED:
                self._faults.warn(
                    "An MXP request failed: %s", error, traceback=not isinstance(error, KitError)
                )
            self._refuse(request, refusal)
        finally:
            timer.cancel()
            del self._open[sender, frame.type, frame.message_id]
            self._allowance_for(frame).free_place(sender)

    async def _answer(self, sender: Address, request: _Request, body: _Body) -> Payload:
        """This runs on the agent's event loop, which may not be the socket's."""
        if isinstance(body, Call):
            on_stored = partial(self._loop.call_soon_threadsafe, self._note_stored, request)
            return await self._calls.answer(sender, request.frame, body, on_stored)
        self._lifecycle.require_open()
        return await self._registry.answer(sender, request.frame, body)

    def _note_stored(self, request: _Request) -> None:
        """An ack says that the call is stored, so none is sent before this."""
        request.is_stored = True
        if request.is_slow or request.frame.flags & WANTS_ACK:
            self._send(request, FrameType.ACK)

    def _note_slow(self, request: _Request) -> None:
        request.is_slow = True
        if request.is_stored:
            self._send(request, FrameType.ACK)

    def _respond(self, request: _Request, payload: bytes) -> None:
        size = OVERHEAD + len(payload)
        if size > self._largest:
            cause = f"The reply has {size:,} bytes, and a datagram holds {self._largest:,}."
            raise RefusalError(Code.TOO_LARGE, cause)
        if size > request.credit and not self._spare_bytes.take(size - request.credit):
            raise busy("Too many long replies are due.")
        self._send(request, FrameType.RESPONSE, payload)

    def _refuse(self, request: _Request, refusal: RefusalError) -> None:
        """The message is cut to the request's credit, which the code alone always fits."""
        room = min(request.credit, self._largest) - OVERHEAD
        message = str(refusal)
        while len(payload := Error(error=message, code=refusal.code).to_bytes()) > room and message:
            message = message[: room - len(payload)]
        self._send(request, FrameType.ERROR, payload)

    def _send(self, request: _Request, kind: FrameType, payload: bytes = b"") -> None:
        asked = request.frame
        data = encode(Frame(type=kind, message_id=asked.message_id, trace_id=asked.trace_id, payload=payload))
        request.credit -= len(data)
        if not self._transport.is_closing() and self._transport.get_write_buffer_size() < _MOST_UNSENT_BYTES:
            self._transport.sendto(data, request.source)


def _body_of(frame: Frame) -> _Body:
    if frame.flags & (COMPRESSED | ENCRYPTED):
        raise RefusalError(Code.INVALID_REQUEST, "Compressed and encrypted payloads are not read.")
    try:
        return parse(_BODIES[frame.type], frame.payload)
    except ProtocolError as error:
        raise RefusalError(Code.INVALID_REQUEST, str(error)) from None
