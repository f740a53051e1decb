"""A stored run as a recording: what came to the model from outside, and how another run's calls compare."""

import json
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from agents_kit._calling.invoke import checked_arguments
from agents_kit._calling.tool import Tool
from agents_kit._values.tool_results import ToolError
from agents_kit.journal._records import Record, Replied, Retrieved, RunEnded, Said, ToolFinished
from agents_kit.journal._steps import READ_OUTPUT
from providers_kit import ToolCall
from providers_kit._messages import as_tool_call, hosted_calls

_MAX_SHOWN = 300


@dataclass(eq=False)
class _Call:
    """As the model made it, before any hook changed its arguments."""

    call: ToolCall
    reply: int
    finished: ToolFinished | None = None
    is_used: bool = False


class _Input(NamedTuple):
    """A later message of the user's, or the passages that were added to a message."""

    record: Said | Retrieved
    calls_before: int
    follows_answer: bool


class Recording:
    def __init__(self, records: Sequence[Record], tools: Mapping[str, Tool]) -> None:
        self.difference: str | None = None
        """The first between the calls of the new run and those of the original."""
        self.stopped_at: str | None = None
        """Says which call had no recorded result."""
        self._tools = tools
        self._calls: list[_Call] = []
        self._inputs: deque[_Input] = deque()
        self._unused: defaultdict[str, deque[_Call]] = defaultdict(deque)
        """By name and arguments. A call that is made twice gets its results in their order."""
        self._recorded_ids: dict[str, str] = {}
        """By the id of the new call."""
        self._used = self._first_unused = 0
        self._is_whole = False
        self._read(records)

    def _read(self, records: Sequence[Record]) -> None:
        latest: dict[str, _Call] = {}
        is_answered = False
        for position, record in enumerate(records):
            match record:
                case Replied(message=message):
                    latest = {call.id: _Call(call, position) for call in message.tool_calls}
                    # Only a vendor can read the result of a hosted call, so that has none to hand back.
                    self._calls += (_Call(as_tool_call(it), position) for it in hosted_calls(message))
                    self._calls += latest.values()
                    is_answered = not latest and message.stop_reason != "paused"
                case ToolFinished():
                    latest[record.result.call_id].finished = record
                    is_answered |= bool(record.end_run)
                case Retrieved() | Said(queued_id=str()):
                    self._inputs.append(_Input(record, len(self._calls), is_answered))
                    is_answered = False
                case RunEnded(status="completed"):
                    self._is_whole = True
                case RunEnded():  # Its open calls were closed with errors that no tool gave.
                    for it in latest.values():
                        it.finished = None if it.finished and it.finished.result.is_error else it.finished
        for it in self._calls:
            self._unused[self._key(it.call)].append(it)

    def results_for(self, calls: Sequence[ToolCall]) -> list[ToolFinished] | None:
        """The recorded results for the calls of one reply, or `None` if one of them has none."""
        found = [(call, self._take(call)) for call in calls]
        # Within a reply, of either run, the order means nothing.
        for call, recorded in sorted(((a, b) for a, b in found if b), key=lambda pair: pair[1].reply):
            if (due := self._next_due()) and due.reply != recorded.reply:
                self._differ(f"It called {_shown(call)} where the original called {_shown(due.call)}.")
            recorded.is_used, self._used = True, self._used + 1
        results = []
        for call, match in found:
            if match is None:
                self._differ(self._unexpected(call))
            if match and match.finished:
                self._recorded_ids[call.id] = match.call.id
                results.append(_answering(call, match.finished))
            else:
                self.stopped_at = self.stopped_at or f"The call {_shown(call)} has no recorded result."
        return None if self.stopped_at else results

    def inputs_due(self, *, is_answered: bool) -> list[Record]:
        """A message comes after as many calls as in the original, or at the latest after the answer."""
        due: list[Record] = []
        while self._inputs:
            record, calls_before, follows_answer = self._inputs[0]
            goes_with_last = bool(due) and isinstance(record, Retrieved)
            if not (is_answered or goes_with_last or (self._used >= calls_before and not follows_answer)):
                break
            due.append(self._inputs.popleft().record)
            is_answered = False
        return due

    def finish(self) -> None:
        """The new run has given its answer."""
        if due := self._next_due():
            self._differ(f"It answered without calling {_shown(due.call)}, which the original called.")

    def _take(self, call: ToolCall) -> _Call | None:
        if call.name == READ_OUTPUT and (id := self._recorded_ids.get(str(call.arguments.get("call_id")))):
            call = call.model_copy(update={"arguments": {**call.arguments, "call_id": id}})
        same = self._unused.get(self._key(call))
        return same.popleft() if same else None

    def _next_due(self) -> _Call | None:
        while self._first_unused < len(self._calls) and self._calls[self._first_unused].is_used:
            self._first_unused += 1
        return self._calls[self._first_unused] if self._first_unused < len(self._calls) else None

    def _unexpected(self, call: ToolCall) -> str:
        if due := self._next_due():
            rivals = (it for it in self._calls if it.reply == due.reply and not it.is_used)
            original = f"called {_shown(next((it for it in rivals if it.call.name == call.name), due).call)}"
        else:
            original = "made no further call" if self._is_whole else "did not get this far"
        return f"It called {_shown(call)}, which has no recorded result. The original {original}."

    def _differ(self, how: str) -> None:
        self.difference = self.difference or how

    def _key(self, call: ToolCall) -> str:
        """The same for calls that a tool cannot tell apart, such as with "7" for 7 or a default left out."""
        arguments = call.arguments
        if tool := self._tools.get(call.name):
            properties = tool.spec.parameters.get("properties", {}).items()
            defaults = {
                name: it["default"] for name, it in properties if isinstance(it, dict) and "default" in it
            }
            with suppress(ToolError):
                arguments = defaults | checked_arguments(tool, call)
        return json.dumps([call.name, call.malformed, _whole_numbers(arguments)], sort_keys=True)


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _answering(call: ToolCall, recorded: ToolFinished) -> ToolFinished:
    """Without the usage of a delegate, which is not spent again."""
    return ToolFinished(
        result=recorded.result.model_copy(update={"call_id": call.id}),
        end_run=recorded.end_run,
        hands_to=recorded.hands_to,
        blocked=recorded.blocked,
    )


def _shown(call: ToolCall) -> str:
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in call.arguments.items())
    arguments = call.malformed or ", ".join(pairs)
    return f"{call.name}({arguments[:_MAX_SHOWN]}{'…' if len(arguments) > _MAX_SHOWN else ''})"
