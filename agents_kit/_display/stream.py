"""A reply that updates in place while it is streamed."""

import asyncio
from collections.abc import AsyncIterable

from _kit_core.errors import AbortedError, InvalidInputError, KitError
from _kit_core.extras import needs_extra
from agents_kit import events
from agents_kit._display import values
from agents_kit._display.html import Html, badge, card, excerpt, join, note, panel, prose, row, tone_of
from agents_kit._display.values import outcome
from agents_kit._reports import wording
from agents_kit._values.conversations import AuditEntry
from agents_kit._values.runs import PromptResponse
from providers_kit import AssistantMessage, ToolCall, ToolMessage

_REDRAW_SECONDS = 0.1


async def display_stream(stream: AsyncIterable[events.Event]) -> PromptResponse:
    """Show `conversation.prompt_stream(...)` in one notebook output as it arrives, and return its response.

    Interrupting the kernel aborts the run. Outside IPython, the reply's text is printed once it is there.
    """
    with needs_extra("notebooks", "display_stream"):
        from IPython import get_ipython
        from IPython.display import display
    if not isinstance(stream, AsyncIterable):
        raise InvalidInputError(
            "display_stream takes an async stream.",
            "Pass it chat.prompt_stream(...), or with agents_kit.sync, chat.aio.prompt_stream(...).",
        )
    view, timer = _View(), None
    output = display(view.bundle(), raw=True, display_id=True) if get_ipython() else None

    def redraw() -> None:
        nonlocal timer
        timer = None
        if output:
            output.update(view.bundle(), raw=True)

    try:
        # Only the stream is awaited, since a cancellation that lands there is what aborts the run.
        async for event in stream:
            view.take(event)
            timer = timer or asyncio.get_running_loop().call_later(_REDRAW_SECONDS, redraw)
            if isinstance(event, events.RunEnd):
                return event.response
        raise InvalidInputError("The stream ended without a response.", "Pass a new prompt_stream(...).")
    except (KitError, asyncio.CancelledError) as error:
        view.stop(error)
        raise
    finally:
        if timer:
            timer.cancel()
        redraw()
        if not output and view.text:
            print(view.text)


class _View:
    def __init__(self) -> None:
        self.status, self.remark = "running", ""
        self._blocks: dict[object, Html] = {}
        """What is stored already, in order. A call's block is replaced as it goes on."""
        self._calls: dict[str, ToolCall] = {}
        self._statuses: dict[str, str] = {}
        self._rulings: dict[str | None, list[AuditEntry]] = {}
        self._text = self._thinking = self._answer = ""

    @property
    def text(self) -> str:
        """The reply that is arriving, or else the last one."""
        return self._text or self._answer

    def bundle(self) -> dict[str, str]:
        draft = join(values.reasoning(self._thinking), prose(self._text) if self._text else None)
        html = card("Response", None, self.status, *self._blocks.values(), draft, note(self.remark))
        return {"text/html": html, "text/plain": self.text}

    def take(self, event: events.Event) -> None:
        match event:
            case events.TextDelta():
                self._text, self.remark = self._text + event.text, ""
            case events.ThinkingDelta():
                self._thinking += event.text
            case events.Retry():
                self._text = self._thinking = ""
                self.remark = (
                    f"Trying again{f' with {event.fallback}' if event.fallback else ''}: {event.reason}"
                )
            case events.MessageEnd(message=AssistantMessage() as message):
                self._replied(message)
            case events.RunEnd(response=response):
                self._ended(response)
            case _:
                self._take_of_call(event)

    def stop(self, error: BaseException) -> None:
        is_abort = isinstance(error, AbortedError | asyncio.CancelledError)
        self.status, self.remark = "aborted" if is_abort else "failed", str(error)
        for id in [id for id, status in self._statuses.items() if status == "running"]:
            self._show_call(id, "outcome_unknown")

    def _take_of_call(self, event: events.Event) -> None:
        match event:
            case events.Audit(entry=entry):
                self._rulings.setdefault(entry.call_id, []).append(entry)
            case events.ToolStart(call=call):
                self._calls[call.id] = call
                self._show_call(call.id, "running")
            case events.ToolUpdate():
                self._show_call(event.call_id, "running", event.text)
            case events.ToolEnd(result=result):
                self._show_call(result.call_id, self._status_of(result), result.text)

    def _replied(self, message: AssistantMessage) -> None:
        self._text = self._thinking = self.remark = ""
        self._answer = message.text
        self._blocks[object()] = values.replied(message)
        for call in message.tool_calls:
            self._calls[call.id] = call
            self._show_call(call.id, "requested")

    def _ended(self, response: PromptResponse) -> None:
        self.status = response.status
        for item in response.pending:
            self._blocks.pop(item.call_id, None)
        self._blocks[object()] = outcome(response.model_copy(update={"unknown_outcomes": []}))

    def _status_of(self, result: ToolMessage) -> str:
        if result.outcome_unknown:
            return "outcome_unknown"
        denied = any(entry.decision in ("deny", "dismiss") for entry in self._rulings.get(result.call_id, ()))
        return "denied" if denied else "failed" if result.is_error else "completed"

    def _show_call(self, id: str, status: str, text: str = "") -> None:
        if call := self._calls.get(id):
            self._statuses[id] = status
            heading = row(values.signature(call.name, call.arguments), badge(status))
            self._blocks[id] = panel(
                tone_of(status),
                heading,
                excerpt(text),
                note(*wording.describe_rulings(self._rulings.get(id, ()))),
            )
