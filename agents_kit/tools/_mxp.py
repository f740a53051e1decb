"""The tool that hands a task to an agent that speaks MXP."""

import asyncio
import random
import socket
from contextlib import suppress

from _kit_core.errors import InvalidConfigError, KitError, ProtocolError
from _kit_core.values import Value, well_formed
from agents_kit._calling.context import ToolContext
from agents_kit._calling.declare import tool
from agents_kit._calling.tool import Tool
from agents_kit._mxp.addresses import Address, parse_address, resolve, wire_address
from agents_kit._mxp.client import FIRST_PAUSE, Exchange, discover, exchange_with
from agents_kit._mxp.frames import COMPRESSED, ENCRYPTED, OVERHEAD, Frame, FrameType
from agents_kit._mxp.payloads import Answer, Call, CallMessage, Code, Discover, Error, parse
from agents_kit._runs.calls import CallHost
from agents_kit._values.tool_results import ToolError, ToolResult, error_result, result_of, unknown_outcome
from agents_kit.tools._builtin import check_seconds
from agents_kit.tools._remote import answer_result, depth_of, host_for

_LARGEST_CALL = 16_384
_LONGEST_PAUSE = 2
_MOST_CANDIDATES = 8
_TIME_TO_FIND = 30
"""Seconds that the whole call may take beyond the wait for its answer."""


def mxp_tool(
    name: str,
    address: str | None = None,
    *,
    registry: str | None = None,
    capability: str | None = None,
    description: str = "Hand a task to an agent that sees nothing of this conversation, and get its answer.",
    resend: bool = False,
    timeout: float = 120,
    max_depth: int = 3,
) -> Tool:
    """A tool that runs a task on an MXP agent. The wire is neither authenticated nor encrypted.

    Args:
        address: The agent's `HOST:PORT`. Give this, or `registry` and `capability`.
        registry: `HOST:PORT` of a registry, which is asked at each call.
        resend: Whether to repeat the datagram until it is answered, also after a crash. Turn it on only for
            an agent that recognises a repeat, as agents-kit does, or whose work may safely be done twice.
        timeout: Seconds after which the wait for an answer is given up, with the outcome unknown.
        max_depth: How many calls between agents-kit agents may be nested, this one included.
    """
    if (address is None) == (registry is None) or (registry is None) != (capability is None):
        raise InvalidConfigError(
            "An MXP tool must know whom to call.", "Give either address=, or registry= and capability=."
        )
    check_seconds("timeout", timeout)
    first = parse_address(address or registry or "")
    if capability is not None:
        Discover(capability=capability)  # Refuses what is no name.

    async def hand_over(task: str, context: ToolContext) -> ToolResult:
        call = _Call(host_for(task, context, max_depth), task, resend, timeout)
        return await call.resumed() or await call.start(await _candidates(first, capability))

    return tool(
        hand_over,
        name=name,
        description=description,
        idempotent=resend,
        timeout=timeout + _TIME_TO_FIND,
        tags=["remote"],
    )


async def _candidates(address: Address, capability: str | None) -> list[Address]:
    """Healthy ones first, and otherwise in random order, which spreads the load."""
    if capability is None:
        return [address]
    try:
        registry = await resolve(address)
        agents = (await discover(registry, capability)).agents
    except (KitError, OSError) as error:
        raise ToolError(f"The task was not handed over. {error}") from None
    live = [it for it in agents if it.status in ("Online", "Degraded") and capability in it.capabilities]
    live.sort(key=lambda agent: (agent.status != "Online", random.random()))
    addresses = filter(None, (wire_address(agent.address) for agent in live))
    return [it for it in addresses if it.is_callable_from(registry)][:_MOST_CANDIDATES]


class _Sent(Value):
    """Stored before the first datagram. Only the same id from the same address counts as a repeat."""

    machine: str
    local: Address
    peer: Address
    message_id: int


class _Call:
    def __init__(self, host: CallHost, task: str, resend: bool, timeout: float) -> None:
        context = host.context()
        self._host, self._belongings, self._key = host, host.run.journal.belongings, context.idempotency_key
        self._resend, self._timeout = resend, timeout
        message = CallMessage(role="user", content=well_formed(task))
        self._payload = Call(messages=[message], remote_depth=depth_of(context) + 1).to_bytes()
        if (excess := OVERHEAD + len(self._payload) - _LARGEST_CALL) > 0:
            raise ToolError(f"The task is {excess:,} bytes too long for a datagram. Shorten it.")
        self._hindrance = "the other agent did not answer"

    async def resumed(self) -> ToolResult | None:
        """Go on with the message that was sent before a crash, if there is one."""
        if not (stored := await self._belongings.remote_agent(self._key)):
            return None
        sent = _Sent.model_validate_json(stored)
        if self._resend and sent.machine == socket.gethostname():
            with suppress(OSError):
                async with exchange_with(sent.peer, sent.message_id, sent.local) as exchange:
                    return await self._result(exchange, is_new=False)
        return unknown_outcome("the call was cut short, and cannot be repeated from the address that it had")

    async def start(self, candidates: list[Address]) -> ToolResult:
        """The next agent is tried only if the task has certainly not reached this one."""
        cause = "the registry knows no live agent with that capability"
        for peer in candidates:
            try:
                async with exchange_with(peer) as exchange:
                    await self._store(exchange)
                    return await self._result(exchange, is_new=True)
            except OSError as error:
                cause = f"{peer} cannot be reached ({error})"
        return error_result(f"The task was not handed over: {cause}.")

    async def _store(self, exchange: Exchange) -> None:
        if self._resend:
            sent = _Sent(
                machine=socket.gethostname(),
                local=exchange.local,
                peer=exchange.peer,
                message_id=exchange.message_id,
            )
            await self._belongings.set_remote_agent(self._key, sent.model_dump_json())

    async def _result(self, exchange: Exchange, *, is_new: bool) -> ToolResult:
        """Raises `OSError` only if the one datagram that was ever sent came back as undeliverable."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timeout):
                while True:
                    exchange.send(FrameType.CALL, self._payload)
                    if result := await self._listen(exchange, is_only=is_new and exchange.sent == 1):
                        return result
                    if not self._resend:
                        return unknown_outcome(self._hindrance)
        return unknown_outcome(f"{self._hindrance}, and {self._timeout:g} s have passed")

    async def _listen(self, exchange: Exchange, *, is_only: bool) -> ToolResult | None:
        """The result, or `None` when the datagram is due again. No reply brings that time forward."""
        pause = min(FIRST_PAUSE * exchange.sent, _LONGEST_PAUSE) if self._resend else None
        with suppress(TimeoutError):
            async with asyncio.timeout(pause):
                while True:
                    reply = await exchange.reply()
                    if isinstance(reply, Frame):
                        is_only, result = False, self._result_in(reply)
                        if result or not self._resend:
                            return result
                    elif is_only:
                        raise reply
        return None

    def _result_in(self, reply: Frame) -> ToolResult | None:
        """`None` if the other agent says to ask again. What is not in our own shape is given as it is."""
        if reply.flags & (COMPRESSED | ENCRYPTED):
            return unknown_outcome("the other agent's reply is compressed or encrypted")
        text = reply.payload.decode(errors="replace")
        if reply.type == FrameType.ERROR:
            with suppress(ProtocolError):
                return self._result_of_error(parse(Error, reply.payload))
            return error_result(f"The other agent reported an error: {text}")
        with suppress(ProtocolError):
            return self._result_of_answer(parse(Answer, reply.payload))
        return result_of(text)

    def _result_of_answer(self, answer: Answer) -> ToolResult | None:
        if answer.status == "completed":
            return answer_result(answer.output, answer.unknown_outcomes or [])
        if self._hindrance != (waiting := "the other agent waits for a decision"):
            self._hindrance = waiting
            self._host.progress(f"The other agent waits for a decision in {answer.conversation_id:.80}.")
        return None

    def _result_of_error(self, error: Error) -> ToolResult | None:
        if error.code == Code.BUSY:  # It may have been busy only for a copy of the datagram.
            self._hindrance = "the other agent is busy"
            return None
        if error.code == Code.FAILED:
            return unknown_outcome(f"the other agent stopped on a fault, and may yet go on ({error.error})")
        if error.code == Code.TOO_LARGE:
            return error_result(f"The other agent ran the task, but cannot send its answer. {error.error}")
        return error_result(f"The other agent reported an error ({error.code}): {error.error}")
