"""What a model was sent at a step, and how that differs from the request before it."""

import asyncio
from collections.abc import Sequence
from difflib import SequenceMatcher, unified_diff
from itertools import pairwise

from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import journal_of
from agents_kit._reports.timelines import earlier_runs
from agents_kit._values.requests import RecordedRequest
from agents_kit.inspector._conversations import find_span
from agents_kit.inspector._http import Call, Row, exact
from agents_kit.inspector._messages import message_row
from providers_kit import Message

_SETTINGS = ("model", "tool_choice", "thinking", "output_schema", "context_window")
_RUNS_SEARCHED = 10


async def of_step(call: Call) -> list[Row]:
    """A step has several if a failed call came before it."""
    span, home = await find_span(call)
    chat = await (await call.workspace()).get_conversation(home.conversation_id)
    run_id = home.trace.run.id
    requests = await (await chat.get_run(run_id)).requests()
    is_first = bool(requests) and requests[0].position == span.position
    earlier = await _last_before(chat, run_id) if is_first else None
    pairs = [it for it in pairwise([earlier, *requests]) if it[1] and it[1].position == span.position]
    return [await asyncio.to_thread(_request_row, now, before) for before, now in pairs if now]


async def _last_before(chat: Conversation, run_id: str) -> RecordedRequest | None:
    """Each look at a run's requests reads the history before it, so only a few runs are looked at."""
    ids = await earlier_runs(journal_of(chat), run_id)
    for id in reversed(ids[-_RUNS_SEARCHED:]):
        if requests := await (await chat.get_run(id)).requests():
            return requests[-1]
    return None


def _request_row(request: RecordedRequest, before: RecordedRequest | None) -> Row:
    return {
        "system": request.system,
        "messages": [message_row(message) for message in request.messages],
        "tools": [dict(tool) | {"parameters": exact(tool.parameters)} for tool in request.tools],
        "settings": _settings(request),
        "error": request.error,
        "unknown": request.unknown,
        "changes": before and _changes(before, request),
    }


def _settings(request: RecordedRequest) -> str:
    given = {name: value for name in _SETTINGS if (value := getattr(request, name)) is not None}
    return exact(given | request.options.model_dump(exclude_defaults=True))


def _changes(before: RecordedRequest, now: RecordedRequest) -> Row:
    changed = _changed_messages(before.messages, now.messages)
    return {
        "system": _changed_lines(before.system, now.system),
        "tools": _changed_lines(exact(before.tools), exact(now.tools)),
        "settings": _changed_lines(_settings(before), _settings(now)),
        "messages": [{"change": change, "message": message_row(message)} for change, message in changed],
        "kept": len(now.messages) - sum(change == "added" for change, _ in changed),
        "unknown": before.unknown,
    }


def _changed_lines(before: str, now: str) -> list[str]:
    """A unified diff without its headers."""
    lines = list(unified_diff(before.split("\n"), now.split("\n"), n=2, lineterm=""))[3:]
    return ["…" if line.startswith("@@") else line for line in lines]


def _changed_messages(before: Sequence[Message], now: Sequence[Message]) -> list[tuple[str, Message]]:
    if list(now[: len(before)]) == list(before):
        return [("added", message) for message in now[len(before) :]]
    old, new = ([message.model_dump_json() for message in side] for side in (before, now))
    changed: list[tuple[str, Message]] = []
    for tag, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            changed += [("removed", message) for message in before[old_start:old_end]]
            changed += [("added", message) for message in now[new_start:new_end]]
    return changed
