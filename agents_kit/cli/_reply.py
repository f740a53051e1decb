"""Showing a streamed reply and its sources."""

from collections.abc import AsyncIterable, Sequence
from contextlib import ExitStack

from agents_kit.cli._output import line, notice, spinner, write
from agents_kit.events import CompactionStart, Event, Retry, RunEnd, TextDelta, TurnStart
from agents_kit.knowledge import KnowledgeHit


async def show_reply(events: AsyncIterable[Event]) -> None:
    view = _View()
    try:
        async for event in events:
            view.show(event)
    finally:
        view.settle()


class _View:
    def __init__(self) -> None:
        self._spinner = ExitStack()
        self._text = ""

    def show(self, event: Event) -> None:
        match event:
            case TurnStart():
                self._wait("Waiting for the model")
            case CompactionStart():
                self._wait("Summarising the conversation so far")
            case TextDelta():
                self._spinner.close()
                write(event.text if self._text.strip() else event.text.lstrip())
                self._text += event.text
            case Retry():
                if self._text.strip():
                    self.settle()
                    notice("The reply broke off. Disregard the text above.", style="yellow")
                self._wait(f"Trying again: {event.reason}")
            case RunEnd():
                self.settle()
                if event.response.stop_reason == "length":
                    notice("The answer was cut off at the model's output limit.", style="yellow")
                _show_sources(event.response.citations)

    def settle(self) -> None:
        """Leave the cursor at the start of an empty line."""
        self._spinner.close()
        if self._text.strip() and not self._text.endswith("\n"):
            line()
        self._text = ""

    def _wait(self, label: str) -> None:
        self.settle()
        self._spinner.enter_context(spinner(label))


def _show_sources(citations: Sequence[KnowledgeHit]) -> None:
    if not citations:
        notice("No passage of the files was used for this answer.", style="yellow")
        return
    line()
    line("Sources:", style="bold")
    for source_id, place in dict.fromkeys((hit.source_id, hit.location) for hit in citations):
        line(f"  {source_id} ({place})" if place else f"  {source_id}")
