"""A program in the place of the loop's model.

Its calls become replies of one call each, so that they pass the same gate as any other. Each tool of its own
has a stand-in, which gives the approval if one was asked for and waits for the result.
"""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, cast

from _kit_core.errors import KitError, ProtocolError
from _kit_core.values import new_id
from agents_kit import events
from agents_kit._calling.context import ToolContext, host_of
from agents_kit._calling.tool import Tool
from agents_kit._runs.calls import CallHost
from agents_kit._runs.execution import Execution
from agents_kit._runs.gate import denied
from agents_kit._runs.setup import Setup
from agents_kit._values.decisions import Allow, Deny, Interaction
from agents_kit._values.tool_results import ToolResult, error_result, result_message, unknown_outcome
from agents_kit.journal._records import Notified, Record, Replied, ToolFinished, ToolStarted
from agents_kit.runtimes._loop import Replier
from agents_kit.runtimes.native._handover import Binding, turn_input, unseen, with_attachments
from agents_kit.runtimes.native._link import as_protocol_error
from agents_kit.runtimes.native._turn import Call, Ended, Turn
from providers_kit import AssistantMessage, Retrying, Text, Thinking, ThinkingDelta, ToolCall, ToolSpec, Usage
from storage_kit import Batch

_PASSAGE_TOKENS = 3000


@dataclass
class Session:
    """A turn in progress, with what ties it to the journal. It outlasts an execution that ends by waiting."""

    turn: Turn
    binding: Binding
    seen: int
    """The position of the last message that the thread holds."""
    current: Call | None = None
    call_id: str = ""
    """The call that the journal has reached, and its id there."""
    grant: Interaction | None = None
    """An approval whose request was lost with its turn. It is good for one equal request in this turn."""

    def spend_grant(self, step: Call) -> None:
        grant, call = self.grant, step.call
        if (
            grant
            and step.request is not None
            and (grant.tool, grant.arguments) == (call.name, call.arguments)
        ):
            self.grant, step.allowed_by = None, f"approval {grant.id}"

    async def outcome(self, host: CallHost) -> ToolResult:
        """Let the current call run if it asked to, and wait for its result."""
        turn, call = self.turn, self.current
        assert call
        try:
            if call.request is not None:
                await turn.allow(call)
            while (result := await turn.outcome(call)) is None:
                await self._decide_ahead(host)
        except KitError as error:
            turn.fail(error)  # The next step raises it, once this result is stored.
            return unknown_outcome("its program failed after the tool had started")
        return result

    async def _decide_ahead(self, host: CallHost) -> None:
        """Ask about later calls on behalf of the current one, whose result they hold back."""
        undecided: dict[str, Call] = {}
        for step in self.turn.blocking_calls:
            if await host.run.root.journal.approvals.allow(step.call.name):
                await self._allow(step, "remembered approval")
            else:
                undecided[step.key] = step
        wanted = {
            key: {
                "kind": "approval",
                "title": f"Run {call.name}?",
                "tool": call.name,
                "arguments": call.arguments,
            }
            for key, call in ((key, step.call) for key, step in undecided.items())
        }
        for key, decision in (await host.interact(wanted)).items():
            if (step := undecided[key]).request is None:
                continue  # The program withdrew it meanwhile.
            if isinstance(decision, Allow):
                await self._allow(step, f"approval {host.call.questions[key].interaction.id}")
            else:
                reason = decision.reason if isinstance(decision, Deny) else None
                step.refusal = error_result(denied("the user", reason))
                await self.turn.reply(step, result_message(step.call, step.refusal))

    async def _allow(self, step: Call, by: str) -> None:
        step.allowed_by = by
        await self.turn.allow(step)


class Program(ABC):
    name: str

    @abstractmethod
    def signature(self, setup: Setup) -> str:
        """Stands for the settings that a thread cannot change."""

    @abstractmethod
    async def open_turn(self, setup: Setup, thread: str | None) -> Turn:
        """A turn that has not begun: on `thread` if the program can go on with it, else on a new one."""

    @abstractmethod
    async def abandon(self, setup: Setup, thread: str) -> None:
        """Stop a turn that a lost process may have left running in a server that outlived it."""


class Relay(Replier):
    def __init__(self, program: Program, run: Execution) -> None:
        super().__init__(run)
        self.session: Session | None = None
        self.tools = dict(run.setup.tools)
        self._program = program
        self._belongings = run.journal.belongings
        self._thinking: list[str] = []
        self._grant: Interaction | None = None
        self._started_before = {state.call.id for state in run.state.open_calls if state.started}
        for state in run.state.open_calls:
            if state.call.name not in run.state.start.tools:
                self._stand_in(state.call)

    async def adopt(self, session: Session) -> None:
        """Go on with the turn that this run left waiting, unless it or the conversation has moved on."""
        self.session = session
        stands = session.call_id in self._run.state.calls and not (session.turn.broken or session.turn.ended)
        if not stands or await self._belongings.thread(Binding) != session.binding:
            self.session = None
            await session.turn.stop()

    async def next_reply(self) -> AssistantMessage | None:
        if self._run.state.steered:  # By a process with another runtime. Only a new turn can carry the words.
            await self.end_turn()
        session = self.session or await self._begin()
        await self._answer(session)
        session.seen = self._run.journal.state.context[-1].position
        self.tools.update(self._run.setup.tools)  # A stand-in may have had the name of one.
        await self._run.meter.admit(session.turn.model)
        self._start_turn(session.turn.model)
        step, usage = await self._listen(session.turn)
        if isinstance(step, Ended):
            await self._conclude(session, step, usage)
            return None
        self._run.note_usage(usage)
        return await self._take_call(session, step)

    async def end_turn(self) -> None:
        """Stop the turn, and store how far its thread got if that is certain."""
        session, self.session = self.session, None
        if session is None:
            return
        await session.turn.stop()

        async def plan(batch: Batch) -> list[Record]:
            if await self._belongings.thread(Binding) == session.binding:
                self._belongings.put_thread(batch, session.binding.model_copy(update={"seen": session.seen}))
            return []

        if session.turn.accepted and session.turn.ended:
            await self._run.journal.append(plan, refresh=False)

    async def _begin(self) -> Session:
        run, program = self._run, self._program
        await run.add_passages(_PASSAGE_TOKENS)
        state, signature = run.journal.state, program.signature(run.setup)
        old = await self._belongings.thread(Binding)
        lost = old is not None and old.seen is None
        if old and lost:
            await program.abandon(run.setup, old.thread)
        with as_protocol_error(program.name):
            turn = await program.open_turn(
                run.setup, old.thread if old and old.fits(signature, state) else None
            )
        seen = old.seen if old and old.thread == turn.thread else None
        entries = unseen(state, seen)
        if run.journal.state.has_files:
            entries = await with_attachments(run.store.state, entries)
        content, left_out = turn_input(entries, after_loss=lost)
        if (schema := run.setup.settings.output_schema) is not None:
            content.append(
                Text(text=f"\n\nAnswer with JSON alone, meeting this schema:\n{json.dumps(schema)}")
            )
        binding = Binding(thread=turn.thread, signature=signature, turn=new_id("turn"))
        grant, self._grant = self._grant, None

        async def plan(batch: Batch) -> list[Record]:
            self._belongings.put_thread(batch, binding)
            is_news = left_out or (seen is None and (old or len(entries) > 1))
            return [self._handover_notice(turn, left_out)] if is_news else []

        try:
            await run.transact(plan)
        except BaseException:
            turn.ended = True
            await turn.stop()
            raise
        self.session = Session(turn, binding, state.context[-1].position, grant=grant)
        await turn.begin(content)
        return self.session

    def _handover_notice(self, turn: Turn, left_out: int) -> Notified:
        text = f"{self._program.name} was given the earlier messages as a transcript."
        if left_out:
            text += f" The oldest {left_out} messages did not fit."
        return Notified(kind="warning", text=text, data={"thread": turn.thread, "left_out": left_out})

    async def _answer(self, session: Session) -> None:
        """Tell the program what came of the call that it waits on."""
        call, session.current = session.current, None
        if call and call.request is not None:
            result = self._run.state.calls[session.call_id].result
            assert result
            await session.turn.reply(call, result)

    async def _listen(self, turn: Turn) -> tuple[Call | Ended, Usage | None]:
        """Pass on what the model writes, up to its next call or its end."""
        run, usage, settled = self._run, None, 0
        while not isinstance(step := await turn.next_step(), Call | Ended):
            if isinstance(step, Usage):
                run.note_usage(usage)
                usage, settled = await run.meter.charge(turn.model, step), len(run.partial_text)
            elif isinstance(step, Retrying):
                run.drop_text(keep=settled)
                self._thinking.clear()
                run.emit(
                    events.Retry, attempt=step.attempt, delay=step.delay, reason=run.env.redact(step.reason)
                )
            else:
                self._pass_on(step)
                if isinstance(step, ThinkingDelta):
                    self._thinking.append(step.text)
        return step, usage

    def _message(self, turn: Turn, *calls: ToolCall, **fields: Any) -> AssistantMessage:
        self._start_message()
        thinking, text = "".join(self._thinking), self._run.partial_text
        self._thinking.clear()
        parts = [part for part in (Thinking(text=thinking), Text(text=text)) if part.text]
        return AssistantMessage(content=(*parts, *calls), model=turn.model, **fields)

    async def _conclude(self, session: Session, ending: Ended, usage: Usage | None) -> None:
        run = self._run
        if ending.error or not run.partial_text.strip():
            run.note_usage(usage)
            raise ending.error or ProtocolError(
                f"{self._program.name} ended its turn without an answer.", "Call resume() to try again."
            )
        reply = self._message(session.turn, usage=usage, stop_reason="length" if ending.cut_off else "stop")
        await run.commit(Replied(message=reply))
        run.drop_text()
        session.seen = run.state.reply_position
        await self.end_turn()

    async def _take_call(self, session: Session, step: Call) -> AssistantMessage | None:
        run, call = self._run, step.call
        if call.id in run.journal.state.call_ids:
            call = call.model_copy(update={"id": new_id("call")})
        session.current, session.call_id = step, call.id
        reply = self._message(session.turn, call, stop_reason="tool_use")
        if not step.is_ours:
            self._stand_in(call)
            session.spend_grant(step)
        if step.request is not None and not step.allowed_by:
            return reply  # The gate decides.
        if refusal := step.refusal or (step.result if step.is_ours else None):
            await run.commit(Replied(message=reply), ToolFinished(result=result_message(call, refusal)))
        else:
            start = ToolStarted(call_id=call.id, idempotent=True, allowed_by=step.allowed_by)
            await run.commit(Replied(message=reply), start)
            run.mark_unlaunched(call.id)  # So the loop goes straight to the stand-in.
        run.drop_text()
        return None

    def _stand_in(self, call: ToolCall) -> None:
        """Running it again only goes on waiting for the same result, which makes it idempotent."""
        spec = ToolSpec(name=call.name, parameters={})
        self.tools[call.name] = Tool(
            spec=spec, run=self._see_through, check=bool, approval=True, idempotent=True
        )

    async def _see_through(self, arguments: dict[str, Any], context: ToolContext) -> ToolResult:
        if self.session:
            return await self.session.outcome(cast(CallHost, host_of(context)))
        if context.call_id in self._started_before:
            return unknown_outcome(f"its turn in {self._program.name} was lost after the tool had started")
        approval = self._run.state.calls[context.call_id].approval
        self._grant = approval.interaction if approval else None
        return error_result(
            "The call was approved but did not run, because its turn was lost while it waited. "
            "Make the call again with exactly the same arguments, and it will run."
        )
