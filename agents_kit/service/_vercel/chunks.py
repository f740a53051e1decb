"""A run's events as the chunks of one assistant message."""

from collections.abc import Callable, Iterator

from agents_kit import events
from agents_kit._values.decisions import Deny, Interaction
from agents_kit._values.runs import PromptResponse
from agents_kit.service._vercel.parts import (
    Json,
    answer_id,
    image_parts,
    metadata_of,
    outcome_of,
    source_parts,
    steering_part,
)
from agents_kit.service._vercel.request import UIMessage
from agents_kit.service._waits import LEFT_TO_APPROVERS
from providers_kit import AssistantMessage, ToolCall, ToolMessage

_FINISH_REASONS = {
    "tool_use": "tool-calls",
    "length": "length",
    "content_filter": "content-filter",
    "blocked": "content-filter",
}
CUT_OFF = {"type": "error", "errorText": "The server is going away. To get the rest, call resumeStream()."}
_VOID = {"providerMetadata": {"agentsKit": {"void": True}}}


class Translator:
    """A call gets its part only when it starts, asks or ends. The client sends its decisions by itself once
    no part of the last step is unfinished, so a call that waits for its turn must not have one."""

    def __init__(
        self,
        run_id: str,
        may_decide: Callable[[Interaction], bool],
        continued: UIMessage | None = None,
        after: int = 0,
    ) -> None:
        """The client has the message that is `continued`, and in it the events up to the position `after`."""
        self.run_id = run_id
        self._may_decide, self._after = may_decide, after
        self._sent_parts = continued.parts if continued else []
        self._position = 0
        self._calls: dict[str, ToolCall] = {}
        self._shown = {part.tool_call_id for part in self._sent_parts if part.tool_call_id}
        self._started: set[str] = set()
        self._finished: set[str] = set()
        self._denied: set[str] = set()
        self._texts: dict[str, str] = {}
        """The ids of the open text and reasoning parts, by kind."""
        self._text_count = 0
        self._is_in_step = False

    def start(self, conversation_id: str) -> Iterator[Json]:
        metadata = metadata_of(conversation_id, self.run_id)
        yield {"type": "start", "messageId": answer_id(self.run_id), "messageMetadata": metadata}
        for part in self._sent_parts:
            if not (decided := part.decision()):
                continue
            if isinstance(decided[1], Deny):
                self._denied.add(part.tool_call_id)
            if part.stands_for_interaction:  # No result will come for it.
                yield self._finish_call(part.tool_call_id, "output-available", {"output": part.output})

    def chunks_for(self, event: events.Event) -> Iterator[Json]:
        is_new = event.position > self._after if event.position else self._position >= self._after
        self._position = event.position or self._position
        match event:
            case events.RunEnd():
                yield from self._end(event.response)
            case events.RunFailed():
                yield from self._end_step()
                yield _failure_of(event)
            case events.MessageEnd(message=AssistantMessage() as reply):
                self._calls = {call.id: call for call in reply.tool_calls}
                yield from self._end_texts()
            case events.ToolStart():
                self._started.add(event.call.id)
                self._denied.discard(event.call.id)  # Somebody else allowed it first.
                yield from self._show(event.call) if is_new else ()
            case events.ToolEnd() if not is_new:
                self._finished.add(event.result.call_id)
            case _ if is_new:
                yield from self._news(event)

    def _news(self, event: events.Event) -> Iterator[Json]:
        match event:
            case events.MessageStart():
                yield from self._start_step()
            case events.TextDelta():
                yield from self._say("text", event.text)
            case events.ThinkingDelta():
                yield from self._say("reasoning", event.text)
            case events.MessageEnd() if event.message.role == "user":
                yield steering_part(event.message.text)
            case events.Retry():
                yield from self._end_texts(_VOID)
            case events.ToolUpdate():
                yield _progress(event.call_id, event.text)
            case events.ToolEnd():
                yield from self._result(event.result)
            case events.Notice() if (asked := event.notification.interaction) and not self._may_decide(asked):
                if call := self._call_of(asked):  # It looks as if it ran, while the approvers decide.
                    yield from self._show(call)
                yield _progress(asked.call_id, LEFT_TO_APPROVERS)

    def _say(self, kind: str, text: str) -> Iterator[Json]:
        if kind not in self._texts:
            self._text_count += 1
            self._texts[kind] = f"{kind}-{self._text_count}"
            yield {"type": f"{kind}-start", "id": self._texts[kind]}
        yield {"type": f"{kind}-delta", "id": self._texts[kind], "delta": text}

    def _end_texts(self, fields: Json | None = None) -> Iterator[Json]:
        for kind, id in self._texts.items():
            yield {"type": f"{kind}-end", "id": id, **(fields or {})}
        self._texts = {}

    def _start_step(self) -> Iterator[Json]:
        yield from self._end_step()
        self._is_in_step = True
        yield {"type": "start-step"}

    def _end_step(self) -> Iterator[Json]:
        yield from self._end_texts()
        if self._is_in_step:
            self._is_in_step = False
            yield {"type": "finish-step"}

    def _show(self, call: ToolCall, *, is_for_client: bool = False) -> Iterator[Json]:
        if call.id not in self._shown:
            self._shown.add(call.id)
            yield {
                "type": "tool-input-available",
                "toolCallId": call.id,
                "toolName": call.name,
                "input": call.arguments,
                "providerExecuted": not is_for_client,
            }

    def _result(self, result: ToolMessage) -> Iterator[Json]:
        yield from self._show(self._calls[result.call_id])
        yield self._finish_call(result.call_id, *outcome_of(result))
        yield from image_parts(result)

    def _finish_call(self, id: str, state: str, fields: Json) -> Json:
        self._finished.add(id)
        if id in self._denied:
            return {"type": "tool-output-denied", "toolCallId": id}
        return {"type": f"tool-{state}", "toolCallId": id, "providerExecuted": True, **fields}

    def _end(self, response: PromptResponse) -> Iterator[Json]:
        if response.status == "completed":
            yield from source_parts(response.citations)
        yield from self._ask(list(filter(self._may_decide, response.pending)))
        yield from self._end_step()
        yield {"type": "finish", "finishReason": _FINISH_REASONS.get(response.stop_reason or "", "stop")}

    def _ask(self, pending: list[Interaction]) -> Iterator[Json]:
        calls = [self._call_of(asked) or _stand_in(asked) for asked in pending]
        if self._shown - self._finished and any(call.id not in self._shown for call in calls):
            yield from self._start_step()
        for asked, call in zip(pending, calls, strict=True):
            yield from self._show(call, is_for_client=asked.kind == "question")
            if asked.kind == "approval":
                yield {"type": "tool-approval-request", "approvalId": asked.id, "toolCallId": call.id}

    def _call_of(self, asked: Interaction) -> ToolCall | None:
        """The call that an approval is about, with the arguments that it will run with."""
        call = self._calls.get(asked.call_id or "")
        if call and asked.kind == "approval" and asked.tool == call.name and call.id not in self._started:
            return call.model_copy(update={"arguments": asked.arguments})
        return None


def _progress(call_id: str | None, text: str) -> Json:
    return {"type": "data-progress", "data": {"toolCallId": call_id, "text": text}, "transient": True}


def _failure_of(event: events.RunFailed) -> Json:
    if event.status == "aborted":
        return {"type": "abort"}
    return CUT_OFF if event.status == "interrupted" else {"type": "error", "errorText": event.error.message}


def _stand_in(asked: Interaction) -> ToolCall:
    """For a question, and for an approval that a delegate or a model call needs."""
    if asked.kind == "question":
        question = {"question": asked.title, "schema": asked.response_schema, "tool": asked.tool}
        return ToolCall(id=asked.id, name="ask_user", arguments=question)
    return ToolCall(id=asked.id, name=asked.tool or "call_model", arguments=asked.arguments)
