"""One run's answer as a client should get it: whole, with no word twice, whatever happens to workers."""

from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from functools import partial
from typing import Any

from _kit_core.errors import ClosedError, IntegrationError, KitError
from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import journal_of, runs_of
from agents_kit._runs.attending import Attendant
from agents_kit._runs.showing import shown_event
from agents_kit._values.decisions import Interaction
from agents_kit._values.runs import PromptResponse, failure_of
from agents_kit.events import (
    ArgumentsDelta,
    Delegated,
    Event,
    HostedToolEnd,
    HostedToolStart,
    MessageEnd,
    MessageStart,
    Retry,
    RunFailed,
    TextDelta,
    ThinkingDelta,
    ToolEnd,
)
from agents_kit.service._refusals import for_client


async def answer_events(
    conversation: Conversation,
    run_id: str,
    *,
    after: int = 0,
    stops_for: Callable[[Interaction], bool] = lambda _: True,
    supersedes: bool = False,
    for_page: bool = False,
) -> AsyncGenerator[Event, None]:
    """A run's events. The last is its `RunEnd` or `RunFailed`, and no `KitError` is raised.

    Each reply has one `MessageStart`. `Retry` comes only if the deltas since then were wrong, and the right
    ones follow it. The status `interrupted` says that this server is leaving, and that another has the rest.
    `stops_for` and `supersedes` are the fields of `Attendant`.
    `for_page` leaves out what only the model should see.
    """
    runs, journal, reply = runs_of(conversation), journal_of(conversation), _Reply()
    try:
        attendant = Attendant(runs, journal, run_id, stops_for, supersedes)
        async with aclosing(attendant.events(after)) as events:
            while event := await runs.lifecycle.in_turn(lambda: anext(events, None)):
                if isinstance(event, RunFailed):
                    yield event.model_copy(update={"error": for_client(runs, event.error)})
                    return
                if for_page and isinstance(event, MessageEnd | ToolEnd):
                    event = await runs.lifecycle.in_turn(partial(shown_event, runs, journal, event))
                for given in reply.events_for(event) if event else ():
                    yield given
    except KitError as error:
        yield RunFailed(
            conversation_id=conversation.id,
            run_id=run_id,
            status="interrupted" if isinstance(error, ClosedError | IntegrationError) else "failed",
            error=for_client(runs, failure_of(error)),
        )


async def last_of(events: AsyncGenerator[Event, None]) -> Event | None:
    last = None
    async with aclosing(events):
        async for event in events:
            last = event
    return last


def sources_of(response: PromptResponse) -> list[dict[str, Any]]:
    """Its citations, for a protocol that has no form of its own for them."""
    fields = {"source_id", "title", "location", "text", "url"}
    return [hit.model_dump(include=fields) for hit in response.citations]


class _Reply:
    """What a client has of the reply under way. Most clients cannot take text back, so a reply that is
    begun again is passed over in silence for as long as it repeats that text."""

    def __init__(self) -> None:
        self._is_started = False
        self._attempt: list[TextDelta | ThinkingDelta] = []
        self._ahead = {"text_delta": "", "thinking_delta": ""}
        """What the client has beyond the deltas of this attempt."""

    def events_for(self, event: Event) -> Iterator[Event]:
        match event:
            case MessageStart() if not self._is_started:
                self._is_started = True
                yield event
            case MessageStart() | Retry():
                self._begin_again()
            case TextDelta() | ThinkingDelta():
                yield from self._news_in(event)
            case MessageEnd() if event.message.role == "assistant":
                if self._ahead["text_delta"]:
                    yield from self._correction(event)
                self._is_started, self._attempt, self._ahead = False, [], dict.fromkeys(self._ahead, "")
                yield event
            case _ if not isinstance(event, ArgumentsDelta | HostedToolStart | HostedToolEnd | Delegated):
                yield event

    def _begin_again(self) -> None:
        for kind, ahead in self._ahead.items():
            self._ahead[kind] = "".join(it.text for it in self._attempt if it.type == kind) + ahead
        self._attempt = []

    def _news_in(self, delta: TextDelta | ThinkingDelta) -> Iterator[Event]:
        self._attempt.append(delta)
        ahead = self._ahead[delta.type]
        if ahead.startswith(delta.text):
            self._ahead[delta.type] = ahead[len(delta.text) :]
        elif delta.text.startswith(ahead):
            self._ahead[delta.type] = ""
            yield delta.model_copy(update={"text": delta.text[len(ahead) :]}) if ahead else delta
        else:
            yield from self._correction(delta)

    def _correction(self, cause: Event) -> Iterator[Event]:
        self._ahead = dict.fromkeys(self._ahead, "")
        yield Retry(
            conversation_id=cause.conversation_id,
            run_id=cause.run_id,
            attempt=1,
            delay=0,
            reason="The reply was begun again.",
        )
        yield from self._attempt
