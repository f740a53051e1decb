"""Showing a run as it streams: the reply on stdout, and what goes on around it on stderr."""

from collections.abc import AsyncIterable, Callable
from contextlib import AbstractContextManager, ExitStack

from agents_kit import PromptResponse, events
from agents_kit.cli._calls import call_summary, result_summary
from agents_kit.cli._output import line, notice, spinner, write

Status = Callable[[str], AbstractContextManager[object]]
"""Shows a label for as long as its context lasts."""


async def show_reply(stream: AsyncIterable[events.Event]) -> None:
    view = ReplyView(spinner)
    try:
        async for event in stream:
            view.show(event)
            if isinstance(event, events.RunEnd) and not event.response.citations:
                notice("No passage of the files was used for this answer.", style="yellow")
    finally:
        view.settle()


class ReplyView:
    def __init__(self, status: Status) -> None:
        self._status = status
        self._waiting = ExitStack()
        self._text = ""

    def show(self, event: events.Event) -> None:
        match event:
            case events.TurnStart():
                self._wait("Waiting for the model")
            case events.CompactionStart():
                self._wait("Summarising the conversation so far")
            case events.TextDelta():
                self._write(event.text)
            case events.Retry():
                self._retry(event.reason)
            case events.RunEnd():
                self.settle()
                _show_ending(event.response)
            case _:
                self._show_stored(event)

    def settle(self) -> None:
        """Leave the cursor at the start of an empty line."""
        self._waiting.close()
        if self._text and not self._text.endswith("\n"):
            line()
        self._text = ""

    def _show_stored(self, event: events.Event) -> None:
        match event:
            case events.MessageEnd(message=message) if message.role == "assistant":
                if not self._text:  # A run in another process sends no deltas.
                    self._write(message.text)
                self.settle()
            case events.QueueUpdate(change="delivered"):
                self.settle()
                notice("(The model now has your message.)")
            case events.ToolStart(call=call):
                self.settle()
                notice(call_summary(call), style="cyan")
                self._wait(f"Running {call.name}")
            case events.ToolEnd(result=result):
                self.settle()
                failed = result.is_error or result.outcome_unknown
                notice(result_summary(result), style="yellow" if failed else "dim")

    def _write(self, text: str) -> None:
        if text := text if self._text else text.lstrip():
            self._waiting.close()
            write(text)
            self._text = text

    def _retry(self, reason: str) -> None:
        if self._text:
            self.settle()
            notice("The reply broke off. Disregard the text above.", style="yellow")
        self._wait(f"Trying again: {reason}")

    def _wait(self, label: str) -> None:
        self.settle()
        self._waiting.enter_context(self._status(label))


def _show_ending(response: PromptResponse) -> None:
    if response.stop_reason == "length":
        notice("The answer was cut off at the model's output limit.", style="yellow")
    if response.status == "completed" and response.citations:
        line()
        line("Sources:", style="bold")
        for source_id, place in dict.fromkeys((hit.source_id, hit.location) for hit in response.citations):
            line(f"  {source_id} ({place})" if place else f"  {source_id}")
