"""The pieces of a reply, as a provider gives them and as events."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from agents_kit import events
from agents_kit._store.observing import joined, strand_of
from agents_kit.events import Event
from providers_kit import ArgumentsDelta, HostedCall, HostedDelta, TextDelta, ThinkingDelta

Delta = TextDelta | ThinkingDelta | ArgumentsDelta | HostedDelta


def event_of(delta: Delta, **place: Any) -> Event:
    if isinstance(delta, TextDelta):
        return events.TextDelta(text=delta.text, **place)
    if isinstance(delta, ThinkingDelta):
        return events.ThinkingDelta(text=delta.text, **place)
    if isinstance(delta, HostedDelta):
        # What is opaque is large, and of use only to the vendor.
        part = delta.part.model_copy(update={"opaque": None}, deep=True)
        if isinstance(part, HostedCall):
            return events.HostedToolStart(call=part, **place)
        return events.HostedToolEnd(result=part, **place)
    return events.ArgumentsDelta(
        index=delta.index, call_id=delta.call_id, name=delta.name, text=delta.text, **place
    )


def merged(deltas: Iterable[Event]) -> list[Event]:
    return [joined(list(strand)) for _, strand in groupby(deltas, strand_of)]
