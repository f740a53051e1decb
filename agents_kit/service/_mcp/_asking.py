"""One call that asks the agent, from its message to its answer or to the forms that it waits for."""

import asyncio
import json
import time
from collections.abc import Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any, get_args

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from _kit_core.errors import BusyError, ConflictError, InvalidInputError, KitError, NotFoundError
from _kit_core.tasks import finish
from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import runs_of
from agents_kit._runs.unattended import take_up
from agents_kit._values.decisions import Interaction
from agents_kit._values.prompts import PromptRequest, keyed_run_id
from agents_kit._values.runs import Pause
from agents_kit.events import Event, RunEnd, RunFailed, TextDelta, ThinkingDelta, ToolStart, ToolUpdate
from agents_kit.service._access import Access
from agents_kit.service._answers import answer_events
from agents_kit.service._conversations import in_turn, stop_run, store_prompt
from agents_kit.service._mcp._forms import decision_of, form_of
from agents_kit.service._mcp._repeats import Sending, note_answered
from agents_kit.service._threads import Thread
from agents_kit.service._waits import waiting_notice

Context = ServerRequestContext[Any]
Outcome = types.CallToolResult | types.InputRequiredResult

_PROGRESS_INTERVAL = 1
"""The least seconds between two reports that the model is writing."""


def text_result(*texts: str, is_error: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text) for text in texts], is_error=is_error)


def takes_input_requests(context: Context) -> bool:
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS


async def existing_thread(access: Access, name: str) -> Thread:
    if thread := await Thread.find(access, name):
        return thread
    raise NotFoundError(f"There is no conversation {name!r:.80}.", "Start it with the tool `ask`.")


@dataclass
class Call:
    access: Access
    context: Context
    was_cancelled: Callable[[Context], bool]
    name: str | None = None
    """The conversation's, if the client gave one."""
    is_cancellable: bool = False
    """Whether cancelling the call aborts its run."""
    _is_sender: bool = False
    _reports: int = 0
    _reported_at: float = 0

    async def ask(self, message: str, key: str | None) -> Outcome:
        context = {"channel": "mcp", "user": self.access.caller.user, "thread": self.name}
        request, sending = (
            PromptRequest(text=message, context=context),
            Sending(self.access, self.name, message),
        )
        conversation, key = (await sending.with_key(key), key) if key else await sending.without_key()
        self._is_sender = True
        await self._require_no_other_approver(conversation, keyed_run_id(conversation.id, key))
        run_id = await store_prompt(conversation, request.model_copy(update={"idempotency_key": key}))
        return await self._follow(conversation, run_id)

    async def get_answer(self, name: str) -> Outcome:
        thread = await existing_thread(self.access, name)
        if (run_id := await thread.run_to_show()) is None:
            raise NotFoundError("This conversation has no message yet.", "Send one with the tool `ask`.")
        await in_turn(thread.conversation, take_up, run_id)
        return await self._follow(thread.conversation, run_id)

    async def resume(self, state: str, responses: Mapping[str, object]) -> Outcome:
        """`state` is two ids, which are checked as any from a client are."""
        conversation_id, _, run_id = state.partition(" ")
        conversation = await self.access.conversation(conversation_id)
        await conversation.get_run(run_id)
        if refusal := await self._decide(conversation, run_id, responses):
            return refusal
        await in_turn(conversation, take_up, run_id)
        return await self._follow(conversation, run_id)

    async def _require_no_other_approver(self, conversation: Conversation, run_id: str) -> None:
        """A new message withdraws what the conversation waits for, unless that is for others to decide."""
        pending = [it for it in await conversation.pending() if it.run_id != run_id]
        if others := [it for it in pending if not self.access.may_decide(it)]:
            raise BusyError(f"The message was not taken. {waiting_notice(others)}")

    async def _decide(
        self, conversation: Conversation, run_id: str, responses: Mapping[str, object]
    ) -> types.CallToolResult | None:
        """A decision that was made before stands. Returns a result if a response is unfit."""
        for asked in await conversation.pending():
            if asked.run_id == run_id and asked.id in responses:
                try:
                    with suppress(ConflictError):
                        decision = decision_of(asked, responses[asked.id])
                        await self.access.decide(conversation, asked.id, decision)
                except InvalidInputError as error:
                    text = f"{error.cause} The run still waits. {self._how_to_go_on(conversation)}"
                    return text_result(text, is_error=True)
        return None

    async def _follow(self, conversation: Conversation, run_id: str) -> Outcome:
        try:
            while True:
                last = await self._last_event(conversation, run_id)
                if not (forms := self._forms_for(last)):
                    return await self._result(conversation, last)
                if takes_input_requests(self.context):
                    requests = {id: types.ElicitRequest(params=form) for id, form in forms.items()}
                    state = f"{conversation.id} {run_id}"
                    return types.InputRequiredResult(input_requests={**requests}, request_state=state)
                if not (responses := await self._elicit_first(forms)):
                    return await self._result(conversation, last)
                if refusal := await self._decide(conversation, run_id, responses):
                    return refusal
        except asyncio.CancelledError:
            is_ours = not runs_of(conversation).lifecycle.accepting
            if self.is_cancellable and self.was_cancelled(self.context) and not is_ours:
                await finish(_stop(conversation, run_id))
            raise

    async def _last_event(self, conversation: Conversation, run_id: str) -> RunEnd | RunFailed:
        last = None
        async with aclosing(answer_events(conversation, run_id, supersedes=self._is_sender)) as events:
            async for last in events:
                await self._report(last)
        assert isinstance(last, RunEnd | RunFailed)
        return last

    async def _report(self, event: Event) -> None:
        match event:
            case ToolStart():
                message = f"Running {event.call.name}"
            case ToolUpdate():
                message = event.text
            case TextDelta() | ThinkingDelta() if time.monotonic() - self._reported_at > _PROGRESS_INTERVAL:
                message = "Writing"
            case _:
                return
        self._reports, self._reported_at = self._reports + 1, time.monotonic()
        await self.context.session.report_progress(self._reports, message=message)

    def _forms_for(self, last: RunEnd | RunFailed) -> dict[str, types.ElicitRequestFormParams]:
        """Those that this client can show and this caller may fill, by the ids of their interactions."""
        session = self.context.session
        elicits = session.client_capabilities and session.client_capabilities.elicitation
        shows_forms = elicits and (elicits.form is not None or elicits.url is None)
        is_reachable = takes_input_requests(self.context) or session.can_send_request
        pending: list[Interaction] = last.response.pending if isinstance(last, RunEnd) else []
        if not (shows_forms and is_reachable):
            return {}
        return {it.id: form_of(it) for it in pending if self.access.may_decide(it)}

    async def _elicit_first(self, forms: dict[str, types.ElicitRequestFormParams]) -> dict[str, object]:
        """Before 2026-07-28 a form is a request of the server's. Empty if the client fails at it."""
        id, form = next(iter(forms.items()))
        with suppress(MCPError):
            session, call_id = self.context.session, self.context.request_id
            return {id: await session.elicit_form(form.message, form.requested_schema, call_id)}
        return {}

    async def _result(self, conversation: Conversation, last: RunEnd | RunFailed) -> types.CallToolResult:
        status = last.status if isinstance(last, RunFailed) else last.response.status
        if isinstance(last, RunFailed):
            advice = [self._how_to_go_on(conversation)] if status in ("failed", "interrupted") else []
            result = text_result(" ".join([last.error.message, *advice]), is_error=True)
        elif status == "waiting":
            notice = waiting_notice(last.response.pending)
            advice = ["Tell your user, and wait for the decision.", self._how_to_go_on(conversation)]
            result = text_result(f"{notice}\n\n{' '.join(advice)}")
        else:
            naming = [] if self.name else [f'[To go on, pass conversation="{conversation.id}".]']
            result = text_result(last.response.output, *naming)
        if last.run_id and status not in get_args(Pause):
            await note_answered(conversation, last.run_id)
        run = {"conversation_id": conversation.id, "run_id": last.run_id, "status": status}
        return result.model_copy(update={"meta": {"agents-kit/run": run}})

    def _how_to_go_on(self, conversation: Conversation) -> str:
        return f"To go on, call get_answer with conversation={json.dumps(self.name or conversation.id)}."


async def _stop(conversation: Conversation, run_id: str) -> None:
    await note_answered(conversation, run_id)
    with suppress(KitError):
        await stop_run(conversation, run_id)
