"""The tool that hands a task to another agent, through that agent's service."""

import asyncio
import random
import ssl
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from _kit_core.errors import AbortedError, InvalidConfigError
from _kit_core.values import Value, digest, well_formed
from agents_kit._calling.context import ToolContext, host_of
from agents_kit._calling.declare import tool
from agents_kit._calling.tool import Tool
from agents_kit._runs.calls import CallHost
from agents_kit._store.workers import list_workers
from agents_kit._telemetry import trace_headers
from agents_kit._values.a2a import DEPTH
from agents_kit._values.credentials import redact, service_token
from agents_kit._values.runs import Failure
from agents_kit._values.tool_results import ToolError, ToolResult, error_result, result_of, unknown_outcome
from providers_kit import Text

if TYPE_CHECKING:
    import httpx


_WAIT = 10
"""Seconds for which one request waits for the answer."""
_PAUSE = 0.25
_CONNECT_TIMEOUT = 3
_UNFINISHED = ("queued", "running", "waiting", "interrupted")


def remote_agent_tool(
    name: str,
    *,
    agent: str | None = None,
    capability: str | None = None,
    description: str = "Hand a task to an agent that sees nothing of this conversation, and get its answer.",
    token: str | None = None,
    timeout: float = 600,
    max_depth: int = 3,
) -> Tool:
    """A tool that runs a task on another agent of the same store, which a server has registered.

    Args:
        agent: The other agent's name.
        capability: One that its server registered. Give this, `agent`, or both.
        token: That of its service. By default, `AGENTS_KIT_TOKEN`.
        timeout: Seconds after which the call is given up, with its outcome unknown.
        max_depth: How many remote calls may be nested, this one included.
    """
    if not agent and not capability:
        raise InvalidConfigError("A remote agent tool must know whom to call.", "Give agent= or capability=.")
    secret = service_token(token)

    async def hand_over(task: str, context: ToolContext) -> ToolResult:
        host = host_for(task, context, max_depth)
        async with await asyncio.to_thread(_client, secret) as client:
            result = await _Call(host, client, agent, capability, task).result()
        text = "".join(part.text for part in result.content if isinstance(part, Text))
        return result.model_copy(update={"content": (Text(text=redact(text, [secret])),)})

    return tool(
        hand_over, name=name, description=description, idempotent=True, timeout=timeout, tags=["remote"]
    )


class _Answer(Value, extra="ignore"):
    output: str
    unknown_outcomes: list[dict[str, Any]]


class _Reply(Value, extra="ignore"):
    """What is needed of a run's report or of a refusal. A newer server may send more."""

    conversation_id: str = ""
    status: str | None = None
    response: _Answer | None = None
    error: Failure | None = None


class _Call:
    """One task. An agent's servers all know its key, so it may go to any, but to no second agent."""

    def __init__(
        self, host: CallHost, client: "httpx.AsyncClient", name: str | None, capability: str | None, task: str
    ) -> None:
        context = host.context()
        self._host, self._store, self._client = host, host.run.store, client
        self._belongings = host.run.journal.belongings
        self._name, self._capability = name, capability
        self._key = context.idempotency_key
        self._message = {
            "channel": "agent",
            "user": self._store.agent_id,
            "thread": self._key,
            "text": well_formed(task),
            "context": {DEPTH: depth_of(context) + 1},
        }
        if context.user is not None:  # The other agent serves all of this one's workspaces from one.
            self._message["owner"] = digest(context.workspace.id, context.user)
        self._agent_id: str | None = None
        """The agent that may have the task."""
        self._last: tuple[str, _Reply] | None = None
        self._refusal = "no live server of it is registered"

    async def result(self) -> ToolResult:
        self._agent_id = await self._belongings.remote_agent(self._key)
        try:
            while True:
                reply = await self._ask_any()
                if reply and reply.status not in _UNFINISHED:
                    return _result_of(reply)
                if self._agent_id is None:
                    wanted = self._name or self._capability
                    return error_result(f"The task was not handed to {wanted}: {self._refusal}.")
                if not reply or reply.status in ("waiting", "interrupted"):
                    await asyncio.sleep(_PAUSE)
        except asyncio.CancelledError:
            if isinstance(self._host.run.error, AbortedError):
                await self._abort()
            raise

    async def _ask_any(self) -> _Reply | None:
        for agent_id, address in await self._servers():
            if self._agent_id not in (None, agent_id):
                continue
            if is_first := self._agent_id is None:
                await self._belongings.set_remote_agent(self._key, agent_id)
                self._agent_id = agent_id
            try:
                if reply := await self._ask(address):
                    return reply
            except ToolError as refusal:
                self._refusal = str(refusal)
                if is_first:
                    await self._belongings.set_remote_agent(self._key, None)
                    self._agent_id = None
        return None

    async def _servers(self) -> list[tuple[str, str]]:
        """Healthy ones first, and otherwise in random order, which spreads the load."""
        workers = await list_workers(self._store.state)
        workers.sort(key=lambda worker: (worker.status == "degraded", random.random()))
        servers = [
            (worker.agent_id, worker.address.rstrip("/"))
            for worker in workers
            if worker.address and worker.status != "offline" and worker.agent_id != self._store.agent_id
            if self._name in (None, worker.name) and self._capability in (None, *worker.capabilities)
        ]
        if self._last and self._agent_id:  # One that drains has left the registry, but still answers.
            servers.insert(0, (self._agent_id, self._last[0]))
        return servers

    async def _ask(self, address: str) -> _Reply | None:
        """`None` if the server may have stored the task, and `ToolError` if it certainly has not."""
        import httpx

        try:
            response = await self._client.post(
                f"{address}/messages",
                params={"wait": _WAIT if self._last else 0},  # The first reply says what there is to abort.
                json=self._message,
                headers={"Idempotency-Key": self._key, **trace_headers()},
            )
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.UnsupportedProtocol, httpx.InvalidURL):
            raise ToolError("its server cannot be reached") from None
        except httpx.HTTPError:
            return None
        reply = _Reply()
        with suppress(ValueError):  # A proxy may have answered.
            reply = _Reply.model_validate_json(response.content)
        if response.status_code == 410:
            return reply.model_copy(update={"status": "aborted"})
        is_busy = reply.status is None and reply.error is not None and reply.error.kind == "BusyError"
        if response.is_client_error or response.is_redirect or is_busy:
            cause = f" ({reply.error.message})" if reply.error else ""
            raise ToolError(f"its server answered {response.status_code}{cause}")
        if reply.status is None:
            return None
        if reply.status == "waiting" and not (self._last and self._last[1].status == "waiting"):
            self._host.progress(f"The other agent waits for a decision in {reply.conversation_id}.")
        self._last = address, reply
        return reply

    async def _abort(self) -> None:
        if self._last:
            address, reply = self._last
            with suppress(Exception):  # This call's outcome is stored as unknown either way.
                await self._client.post(f"{address}/conversations/{reply.conversation_id}/abort")


def _result_of(reply: _Reply) -> ToolResult:
    if answer := reply.response:
        return answer_result(answer.output, [str(call.get("name")) for call in answer.unknown_outcomes])
    cause = reply.error.message if reply.error else reply.status
    if reply.status == "failed":
        return unknown_outcome(f"the other agent stopped on a fault, and may yet go on ({cause})")
    return error_result(f"The other agent did not finish: {cause}")


def answer_result(output: str, unknown_outcomes: list[str]) -> ToolResult:
    """Another agent's answer, with the names of its tools whose outcome is unknown."""
    if not unknown_outcomes:
        return result_of(output)
    note = f"[The outcome of these tools of the other agent is unknown: {', '.join(unknown_outcomes)}.]"
    return error_result(f"{output}\n{note}", outcome_unknown=True)


def host_for(task: str, context: ToolContext, max_depth: int) -> CallHost:
    """The host of a call that may hand a task to another agent. Any other call gets a `ToolError`."""
    host = host_of(context)
    if not isinstance(host, CallHost):
        raise ToolError("Another agent can be called only from a conversation.")
    if not task.strip():
        raise ToolError("The task is blank. Describe it in full.")
    if depth_of(context) >= max_depth:
        raise ToolError(f"Calls between agents are limited to a depth of {max_depth}. Do it yourself.")
    return host


def depth_of(context: ToolContext) -> int:
    depth = context.context.get(DEPTH) if isinstance(context.context, dict) else None
    return depth if isinstance(depth, int) else 0


def _client(token: str) -> "httpx.AsyncClient":
    import httpx

    return httpx.AsyncClient(
        headers={"Authorization": f"Bearer {token}"},
        timeout=httpx.Timeout(2 * _WAIT, connect=_CONNECT_TIMEOUT),
        verify=tls_context(),
        trust_env=False,  # A proxy from the environment would see the token.
    )


@cache
def tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()
