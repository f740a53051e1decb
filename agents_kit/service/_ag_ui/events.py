"""A run's events as AG-UI's."""

from collections.abc import Callable, Iterator

from ag_ui import core

from agents_kit import events
from agents_kit._values.decisions import Interaction
from agents_kit.service._ag_ui.messages import reply_id, reply_of, result_of, steering_of, thinking_id
from agents_kit.service._ag_ui.request import APPROVAL_SCHEMA
from agents_kit.service._answers import sources_of
from agents_kit.service._turns import Steering
from agents_kit.service._waits import LEFT_TO_APPROVERS
from providers_kit import AssistantMessage


class Translator:
    """Keeps a copy of what the client should hold, since a snapshot of that is how text is taken back."""

    def __init__(
        self,
        may_decide: Callable[[Interaction], bool],
        earlier: list[core.Message],
        later: list[core.Message] | None,
    ) -> None:
        """The client has `earlier` messages, which stand, and `later` ones. With `None` it has neither."""
        self._may_decide = may_decide
        self._settled = {message.id: message for message in earlier}
        self._unchecked, self._lacks_history = later or [], later is None
        self._run_id, self._after, self._position, self._replies = "", 0, 0, 0
        self._thinking: list[str] = []
        self._open: str | None = None
        """The type of the deltas whose message has been started and not ended."""
        self._last: events.RunEnd | events.RunFailed | None = None

    def begin(self, run_id: str, after: int) -> None:
        """The client has had this run's events up to the position `after`."""
        self._run_id, self._after, self._position, self._replies = run_id, after, 0, 0

    def events_for(self, event: events.Event) -> Iterator[core.BaseEvent]:
        is_new = event.position > self._after if event.position else self._position >= self._after
        self._position = event.position or self._position
        if is_new:
            yield from self._align()
        translated = list(self._translated(event))
        yield from translated if is_new else ()

    def end(self, thread_id: str, run_id: str) -> Iterator[core.BaseEvent]:
        yield from self._align()
        outcome: core.RunFinishedOutcome = core.RunFinishedSuccessOutcome()
        match self._last:
            case events.RunFailed(status="aborted"):
                outcome = core.RunFinishedCancelledOutcome()
            case events.RunFailed(error=error):
                yield core.RunErrorEvent(message=error.message, code=error.kind)
                return
            case events.RunEnd(response=response) if response.pending:
                interrupts = [_interrupt_of(asked) for asked in response.pending if self._may_decide(asked)]
                outcome = core.RunFinishedInterruptOutcome(interrupts=interrupts)
            case events.RunEnd(response=response) if response.citations:
                yield core.CustomEvent(name="sources", value=sources_of(response))
        yield core.RunFinishedEvent(thread_id=thread_id, run_id=run_id, outcome=outcome)

    @property
    def _id(self) -> str:
        return reply_id(self._run_id, self._replies)

    def _translated(self, event: events.Event) -> Iterator[core.BaseEvent]:
        match event:
            case events.MessageStart():
                self._replies, self._thinking = self._replies + 1, []
            case events.TextDelta():
                yield from self._switch_to(event.type)
                yield core.TextMessageContentEvent(message_id=self._id, delta=event.text)
            case events.ThinkingDelta():
                yield from self._switch_to(event.type)
                self._thinking.append(event.text)
                yield core.ReasoningMessageContentEvent(message_id=thinking_id(self._id), delta=event.text)
            case events.Retry():
                yield from self._switch_to(None)
                void = [core.ReasoningMessage(id=thinking_id(self._id), content="")] if self._thinking else []
                self._thinking = []
                yield core.MessagesSnapshotEvent(messages=[*self._settled.values(), *void])
            case events.MessageEnd(message=said):
                yield from self._end_reply(said) if said.role == "assistant" else self._steer(said.text)
            case events.ToolUpdate():
                yield _progress(event.call_id, event.text)
            case events.Notice() if (asked := event.notification.interaction) and not self._may_decide(asked):
                yield _progress(asked.call_id, LEFT_TO_APPROVERS)
            case events.ToolEnd():
                result = result_of(self._id, event.result)
                self._settled[result.id] = result
                yield core.ToolCallResultEvent(
                    message_id=result.id,
                    tool_call_id=result.tool_call_id,
                    content=result.content,
                    role="tool",
                )
            case events.RunEnd() | events.RunFailed():
                self._last = event
                yield from self._switch_to(None)

    def _end_reply(self, reply: AssistantMessage) -> Iterator[core.BaseEvent]:
        yield from self._switch_to(None)
        if self._thinking:
            id = thinking_id(self._id)
            self._settled[id] = core.ReasoningMessage(id=id, content="".join(self._thinking))
        self._settled[self._id] = message = reply_of(self._id, reply)
        for call in message.tool_calls or ():
            yield core.ToolCallStartEvent(
                tool_call_id=call.id, tool_call_name=call.function.name, parent_message_id=message.id
            )
            yield core.ToolCallArgsEvent(tool_call_id=call.id, delta=call.function.arguments)
            yield core.ToolCallEndEvent(tool_call_id=call.id)

    def _steer(self, text: str) -> Iterator[core.BaseEvent]:
        message = steering_of(self._run_id, Steering(self._position, text))
        self._settled[message.id] = message
        yield core.TextMessageStartEvent(message_id=message.id, role="user")
        yield core.TextMessageContentEvent(message_id=message.id, delta=text)
        yield core.TextMessageEndEvent(message_id=message.id)

    def _switch_to(self, kind: str | None) -> Iterator[core.BaseEvent]:
        if kind == self._open:
            return
        thinking = thinking_id(self._id)
        if self._open == "text_delta":
            yield core.TextMessageEndEvent(message_id=self._id)
        elif self._open == "thinking_delta":
            yield core.ReasoningMessageEndEvent(message_id=thinking)
            yield core.ReasoningEndEvent(message_id=thinking)
        self._open = kind
        if kind == "text_delta":
            yield core.TextMessageStartEvent(message_id=self._id, role="assistant")
        elif kind == "thinking_delta":
            yield core.ReasoningStartEvent(message_id=thinking)
            yield core.ReasoningMessageStartEvent(message_id=thinking, role="reasoning")

    def _align(self) -> Iterator[core.BaseEvent]:
        """Before the first news, take from the client whatever it holds of what is about to be sent."""
        stale = [it for it in self._unchecked if it.id not in self._settled and it.role != "tool"]
        if stale or self._lacks_history:
            # Emptied and not left out, or the client would keep its reasoning, and lose their order.
            emptied = [
                type(it)(id=it.id, content="")
                for it in stale
                if isinstance(it, core.AssistantMessage | core.ReasoningMessage | core.UserMessage)
                and it.id.startswith(self._run_id)
            ]
            yield core.MessagesSnapshotEvent(messages=[*self._settled.values(), *emptied])
        self._unchecked, self._lacks_history = [], False


def _progress(call_id: str | None, text: str) -> core.CustomEvent:
    return core.CustomEvent(name="progress", value={"toolCallId": call_id, "text": text})


def _interrupt_of(asked: Interaction) -> core.Interrupt:
    is_approval = asked.kind == "approval"
    return core.Interrupt(
        id=asked.id,
        reason="input_required" if not is_approval else "tool_call" if asked.call_id else "confirmation",
        message=asked.title,
        tool_call_id=asked.call_id,
        response_schema=APPROVAL_SCHEMA if is_approval else asked.response_schema,
        metadata={"tool": asked.tool, "arguments": asked.arguments},
    )
