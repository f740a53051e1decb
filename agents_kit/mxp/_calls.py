"""From a call to a run, and from that run to its answer. A repeat finds the run in the store."""

import hashlib
from collections.abc import Callable
from contextlib import aclosing, suppress
from itertools import groupby

from _kit_core.errors import ConflictError
from _kit_core.tasks import finish
from _kit_core.values import Value, digest
from agents_kit._api.agent import Agent
from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import journal_of, runs_of
from agents_kit._api.workspace import Workspace
from agents_kit._mxp.addresses import Address
from agents_kit._mxp.frames import Frame
from agents_kit._mxp.payloads import Answer, Call, Code, Pending
from agents_kit._runs.attending import Attendant
from agents_kit._runs.importing import OPENING, from_history
from agents_kit._runs.unattended import submit
from agents_kit._values.a2a import DEPTH
from agents_kit._values.conversations import NewConversation
from agents_kit._values.prompts import PromptRequest
from agents_kit.config import CustomAgentConfig
from agents_kit.events import RunEnd, RunFailed
from agents_kit.mxp._limits import TokenBucket
from agents_kit.mxp._refusals import RefusalError, busy
from providers_kit import RequestOptions


class _MxpCall(Value):
    """What a key is tied to. The name of this class is part of the stored key."""

    sha256: str


def conflict() -> RefusalError:
    return RefusalError(Code.CONFLICT, "This message id first came with another payload. Use a new id.")


class Calls:
    def __init__(self, agent: Agent, workspace: str) -> None:
        self._agent, self._runs, self._workspace = agent, runs_of(agent), workspace
        self._new_calls = TokenBucket(20, burst=200)

    async def answer(
        self, sender: Address, frame: Frame, call: Call, on_stored: Callable[[], object]
    ) -> Answer:
        """Start the call's run or find it, and wait until it completes or needs a decision."""
        if call.tools:
            raise RefusalError(Code.TOOLS_REFUSED, "A call may not name tools to run. Ask in its messages.")
        *history, prompt = _turns_of(call)
        key = f"{sender} {frame.message_id}"
        request = PromptRequest(
            text=prompt["content"],
            context={"channel": "mxp", "sender": str(sender), DEPTH: call.remote_depth},
            idempotency_key=key,
            request_options=_options_of(call, self._runs.env.config.runtime),
        )
        workspace = await self._agent.workspace(self._workspace)
        chat = await self._conversation(workspace, f"mxp/{sender} {digest(key)}", key, frame, history)
        run_id = await finish(submit(self._runs, journal_of(chat), request))
        on_stored()
        return await self._outcome(chat, run_id)

    async def _conversation(
        self, workspace: Workspace, name: str, key: str, frame: Frame, history: list[dict[str, str]]
    ) -> Conversation:
        """The call's own. Only a call that will write to the store counts towards the rate."""
        runs = self._runs
        chat = await workspace.find_conversation(name)
        if not chat or await _needs_start(chat):
            runs.lifecycle.admit()
            if not self._new_calls.take():
                raise busy("Too many calls have come.")
        body = _MxpCall(sha256=hashlib.sha256(frame.payload).hexdigest())
        if not await runs.store.workspaces.bind_request(workspace.id, key, body, salted=True):
            raise conflict()
        if history and not chat:
            with suppress(ConflictError):  # Another server got the same datagram, and was quicker.
                named = NewConversation(name=name)
                await from_history(runs.env, runs.store, workspace.id, named, history, from_client=True)
        return chat or await workspace.conversation(name)

    async def _outcome(self, chat: Conversation, run_id: str) -> Answer:
        attendant = Attendant(
            self._runs, journal_of(chat), run_id, stops_for=lambda _: True, supersedes=False
        )
        async with aclosing(attendant.events()) as events:
            async for event in events:
                if isinstance(event, RunFailed):
                    code = Code.FAILED if event.status == "failed" else Code.STOPPED
                    raise RefusalError(code, f"The run stopped with {event.error.kind} in {chat.id}.")
                if isinstance(event, RunEnd):
                    return _answer_of(event)
        raise busy("The run was interrupted.")


async def _needs_start(chat: Conversation) -> bool:
    """Whether a repeat would start the call's run, or try it again after a fault."""
    run = (await journal_of(chat).refresh()).run
    return run is None or run.status == "failed"


def _options_of(call: Call, runtime: object) -> RequestOptions | None:
    """A stranger may lower the agent's limit on a reply, but not raise it."""
    if call.temperature is None and call.max_output_tokens is None:
        return None
    own = runtime.request_options.max_output_tokens if isinstance(runtime, CustomAgentConfig) else None
    most = min(filter(None, (call.max_output_tokens, own)), default=None)
    return RequestOptions(temperature=call.temperature, max_output_tokens=most)


def _turns_of(call: Call) -> list[dict[str, str]]:
    """A stranger's system message gets no more trust than a user's, so it becomes part of the user's turn."""
    said = (message for message in call.messages if message.content.strip())
    turns = [
        {"role": "assistant" if is_reply else "user", "content": "\n\n".join(it.content for it in group)}
        for is_reply, group in groupby(said, lambda message: message.role == "assistant")
    ]
    if not turns or turns[-1]["role"] != "user":
        raise RefusalError(Code.INVALID_REQUEST, "The messages must end with a user's that is not blank.")
    return turns if turns[0]["role"] == "user" else [{"role": "user", "content": OPENING}, *turns]


def _answer_of(end: RunEnd) -> Answer:
    response = end.response
    return Answer(
        status=response.status,
        output=response.output,
        conversation_id=end.conversation_id,
        run_id=response.run_id,
        pending=[Pending(id=it.id, kind=it.kind, tool=it.tool) for it in response.pending] or None,
        unknown_outcomes=[call.name for call in response.unknown_outcomes] or None,
    )
