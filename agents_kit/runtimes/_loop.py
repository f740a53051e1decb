"""The one loop. Plain, streamed, resumed, delegated and scheduled runs all go through `Loop.run`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from itertools import takewhile

from _kit_core.errors import LimitError, ProtocolError
from agents_kit import events
from agents_kit._calling.tool import Tool
from agents_kit._runs.calls import ToolCalls
from agents_kit._runs.deltas import Delta
from agents_kit._runs.execution import Execution
from agents_kit._runs.guardrails import blocked_reply
from agents_kit._values.copies import copy_of_message
from agents_kit._values.prompts import QueuedMessage
from agents_kit._values.schemas import MismatchError
from agents_kit.config import CustomAgentConfig
from agents_kit.journal._records import Record, RunEnded, RunPaused, Said
from agents_kit.journal._state import structured_output
from agents_kit.journal._steps import CallModel, Deliver, Finish, Refuse, RunTools, Step, Wait, next_step
from agents_kit.journal._web import whole_reply
from providers_kit import AssistantMessage, Text, UserMessage

_MAX_CONTINUATIONS = 10
"""Of one reply that its vendor keeps pausing."""


class Replier(ABC):
    """Where replies come from: a model, or a program that has its own."""

    def __init__(self, run: Execution) -> None:
        self.answer_only = False
        """Set to ask for a corrected answer. Some servers enforce a schema only if no tool can be called."""
        self._run = run
        self._message_started = False

    @abstractmethod
    async def next_reply(self) -> AssistantMessage | None:
        """A reply to store, or `None` after storing something else."""

    def _start_turn(self, model: str) -> None:
        self._run.emit(events.TurnStart, model=model)
        self._message_started = False

    def _start_message(self) -> None:
        if not self._message_started:
            self._message_started = True
            self._run.emit(events.MessageStart)

    def _pass_on(self, delta: Delta) -> None:
        self._start_message()
        if not self._run.env.config.hooks.check_output:
            self._run.add_delta(delta)


class Loop:
    def __init__(
        self, run: Execution, config: CustomAgentConfig, model: Replier, tools: Mapping[str, Tool]
    ) -> None:
        self._run = run
        self._config = config
        self._model = model
        self._tools = ToolCalls(
            run, tools, config.tool_approval, config.loop_limits.max_parallel_tool_actions
        )
        self._output_retries = 0

    async def run(self) -> None:
        """Ask the folded journal what comes next, do it, and store it, until it rests or is handed off."""
        while self._run.holds_lease and self._run.state.agent == self._run.setup.agent:
            step = self._next_step()
            self._check_limits(step)
            match step:
                case CallModel():
                    await self._call_model()
                case RunTools(calls):
                    await self._tools.settle(calls)
                case Deliver(messages):
                    await self._conclude(step, *self._deliveries(messages))
                case Refuse(message):
                    self._run.emit(events.MessageStart)
                    await self._store_released(blocked_reply(message))
                case Wait():
                    if self._tools.approver:
                        await self._tools.approver.ask()
                    await self._conclude(step, RunPaused(status="waiting"))
                case Finish():
                    await self._conclude(step, await self._ending())

    def _next_step(self) -> Step:
        return next_step(self._run.journal.state, self._tools.sequential)

    async def _conclude(self, step: Step, *records: Record) -> None:
        """Store the outcome of a step, unless a message or decision that came meanwhile calls for another."""
        await self._run.commit(*records, only_if=lambda: self._next_step() == step)

    def _deliveries(self, messages: list[QueuedMessage]) -> list[Said]:
        mode = self._config.steering_mode if messages[0].kind == "steer" else self._config.follow_up_mode
        together = list(takewhile(lambda item: not item.blocked, messages)) if mode == "all" else []
        due = together or messages[:1]
        return [Said(message=item.message, queued_id=item.id, blocked=item.blocked) for item in due]

    async def _call_model(self) -> None:
        run = self._run
        if not (reply := await self._model.next_reply()):
            return
        if run.env.config.hooks.check_output:
            await self._store_released(await run.guardrails.reply(reply))
        else:
            await self._store_reply(reply)

    async def _store_released(self, reply: AssistantMessage) -> None:
        """Store a reply of which no delta has left, and first give its text to those who read deltas."""
        if reply.text:
            self._run.emit(events.TextDelta, text=reply.text)
        await self._store_reply(reply)

    async def _store_reply(self, reply: AssistantMessage) -> None:
        run, calls = self._run, reply.tool_calls
        tokens = run.state.usage.total_tokens + (reply.usage.total_tokens if reply.usage else 0)
        within_limits = not self._passed_limit(run.state.actions + len(calls), tokens)
        starts = self._tools.head_start(reply) if within_limits else ()
        is_final = not calls and reply.stop_reason != "paused" and not self._judges_answers()
        await run.commit_reply(reply, starts, is_final=is_final)
        self._model.answer_only = False

    def _judges_answers(self) -> bool:
        """Whether anything can keep a stored answer from completing the run."""
        run, settings = self._run, self._run.state.start.settings
        has_shape = settings.output_schema is not None or run.output_type is not None
        return has_shape or bool(run.setup.settings.token_budget or run.env.config.hooks.before_run_end)

    def _check_limits(self, step: Step) -> None:
        state, turns = self._run.state, self._config.loop_limits.max_model_turns
        passed = self._passed_limit(state.actions, state.usage.total_tokens)
        if isinstance(step, CallModel) and state.turns >= turns:
            passed = f"max_model_turns={turns}"
        if isinstance(step, CallModel) and state.is_paused and len(state.paused) >= _MAX_CONTINUATIONS:
            raise LimitError(
                f"The vendor still paused the reply after {_MAX_CONTINUATIONS} continuations.",
                "Ask for less at a time.",
            )
        if passed:
            raise LimitError(
                f"The run reached its limit of {passed}.", "Raise the limit, or ask for less at a time."
            )

    def _passed_limit(self, actions: int, tokens: int) -> str | None:
        most, budget = self._config.loop_limits.max_tool_actions, self._run.setup.settings.token_budget
        if actions > most:
            return f"max_tool_actions={most}"
        return f"token_budget={budget}" if budget and tokens > budget else None

    async def _ending(self) -> Record:
        if not self._run.state.is_blocked and (
            objection := await self._output_fault() or await self._hook_objection()
        ):
            return _said(objection)
        return RunEnded(status="completed")

    async def _output_fault(self) -> str | None:
        """What to tell the model about an answer that misses its `output_type`."""
        try:
            structured_output(self._run.state, self._run.output_type)
        except MismatchError as fault:
            feedback = f"Your answer does not meet the schema: {fault}. Reply with the corrected JSON alone."
            self._output_retries += 1
            self._model.answer_only = True
            if self._output_retries > self._config.loop_limits.max_output_retries:
                await self._run.commit(_said(feedback))
                raise ProtocolError(
                    f"The answer missed its output_type {self._output_retries} times: {fault}.",
                    "Call resume() to try again, or use a stronger model.",
                ) from None
            return feedback
        return None

    async def _hook_objection(self) -> str | None:
        run = self._run
        if not (hook := run.env.config.hooks.before_run_end):
            return None
        reply = run.state.reply and copy_of_message(whole_reply(run.state.paused, run.state.reply))
        objection: str | None = await run.call_hook(hook, reply)
        return objection


def _said(text: str) -> Said:
    return Said(message=UserMessage(content=(Text(text=text),)))
