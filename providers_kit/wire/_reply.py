"""Gathers the pieces of a streamed reply into one message that is safe to store and act on."""

import re
import secrets
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from _kit_core.errors import ProtocolError
from _kit_core.values import well_formed
from providers_kit._json import dumps
from providers_kit._messages import (
    AssistantMessage,
    AssistantPart,
    HostedCall,
    HostedResult,
    StopReason,
    Text,
    Thinking,
    ToolCall,
    ToolMessage,
    Usage,
    WebSource,
)
from providers_kit._paragraphs import Paragraphs
from providers_kit._protocol import ArgumentsDelta, HostedDelta, ModelRequest, TextDelta, ThinkingDelta
from providers_kit.models._hosted import hosted_tools
from providers_kit.transport._faults import TransientError
from providers_kit.transport._frames import Frame
from providers_kit.wire._arguments import as_written, calls_in_text, opens_call, read_arguments

DeltaType = type[TextDelta] | type[ThinkingDelta]

# The words of all vendors. Gemini adds a detail, as in "content_filter: RECITATION".
_STOP_REASONS: dict[StopReason, str] = {
    "stop": "stop stop_sequence stop_word stopped end end_turn eos eos_token complete completed normal "
    "finished tool_use tool_call tool_calls function_use function_call function_calls",
    "length": "length model_length max_tokens max_output_tokens model_context_window_exceeded",
    "content_filter": "content_filter refusal safety recitation prohibited_content blocklist spii sensitive",
}
_STOP_WORDS = {word: reason for reason, words in _STOP_REASONS.items() for word in words.split()}
_WORTH_A_RETRY = (
    r"error|abort|network_error|insufficient_system_resource"
    r"|schema_enforcement_failed|function_call_filter|malformed_function_call|unexpected_tool_call"
)


@dataclass(slots=True)
class Prose:
    """Text or thinking in the making."""

    delta: DeltaType
    pieces: list[str] = field(default_factory=list)
    signature: str | None = None
    phase: str | None = None
    sources: list[WebSource] = field(default_factory=list)
    citations: list[Any] = field(default_factory=list)
    """Those that the vendor wants back, in its own form."""


@dataclass(slots=True)
class Call:
    """A tool call in the making. Its arguments come as pieces of text, or whole."""

    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    whole: Any = None
    signature: str | None = None
    index: int | None = None
    """Its number among the calls of the reply, once a delta has told of it."""
    told: list[str] = field(default_factory=list)
    untold: str = ""

    @property
    def arguments(self) -> Any:
        return "".join(self.pieces) or self.whole


class Reader(ABC):
    """Reads the frames of one attempt. A frame of the wrong shape raises whatever Python raises."""

    def __init__(self, request: ModelRequest, *, recover_calls: bool = False) -> None:
        self.request = request
        self.deltas: list[TextDelta | ThinkingDelta | ArgumentsDelta | HostedDelta] = []
        """Deltas that the caller has yet to pass on and clear."""
        self.parts: list[Prose | Call | HostedCall | HostedResult] = []
        self.reads_hosted = bool(hosted_tools(request))
        """False for a vendor's tool that is declared through `extra_body`, whose work is passed over."""
        self.container: str | None = None
        self.stop_reason: StopReason | None = None
        self.unfinished: str | None = None
        """The reason, if the reply stopped for one that is not known to leave it usable."""
        self.usage: Usage | None = None
        self.done = False
        """Whether the last frame was read."""
        self._half_pair = ""
        self._paragraphs = Paragraphs()
        self._last_text: Prose | None = None
        # The start of the text is held back for as long as it may prove to be a call.
        self._holding = recover_calls and bool(request.tools) and request.tool_choice != "none"
        self._held: list[str] = []
        self._opens_call = False

    @abstractmethod
    def read(self, frame: Frame) -> None: ...

    def is_whole(self) -> bool:
        """Whether the reply was complete when the body ended."""
        return self.done

    def size(self) -> int:
        """The characters that are held so far."""
        written = (part for part in self.parts if isinstance(part, Prose | Call))
        return sum(sum(map(len, part.pieces)) + len(part.signature or "") for part in written)

    def add_hosted(self, part: HostedCall | HostedResult) -> None:
        self.parts.append(part)
        self.deltas.append(HostedDelta(part))

    def count_results(self, name: str) -> int:
        """The hosted calls of this name that succeeded, for a vendor that does not count them itself."""
        return sum(isinstance(it, HostedResult) and it.name == name and not it.error for it in self.parts)

    def stop(self, reason: str) -> None:
        """Note why the reply ended. A later "stop" does not take back a worse reason."""
        known = _STOP_WORDS.get(reason.partition(":")[0].strip().lower())
        if known is None:
            self.unfinished = reason
        elif known != "stop" or self.stop_reason is None:
            self.stop_reason = known

    def write(self, delta: DeltaType, text: str) -> None:
        """Add to the last part if it is of this kind, else to a new one."""
        part = self.parts[-1] if self.parts else None
        if not isinstance(part, Prose) or part.delta is not delta:
            part = Prose(delta)
            self.parts.append(part)
        self.extend(part, text)

    def extend(self, part: Prose, text: str) -> None:
        part.pieces.append(text)
        if self._half_pair or not text.isascii():
            text, self._half_pair = self._half_pair + text, ""
            if "\ud800" <= text[-1] <= "\udbff":
                text, self._half_pair = text[:-1], text[-1]
            text = well_formed(text)
        if self.reads_hosted and text and part.delta is TextDelta:
            text = self._in_paragraphs(part, text)
        if self._holding and part.delta is TextDelta:
            self._hold(text)
        elif text:
            self.deltas.append(part.delta(text))

    def extend_call(self, call: Call, text: str) -> None:
        call.pieces.append(text)
        if not (text and self.request.stream_arguments):
            return
        call.untold += text
        if call.name and not "\ud800" <= text[-1] <= "\udbff":  # Else the name or a half pair is to come.
            if call.index is None:
                calls = (part for part in self.parts if isinstance(part, Call))
                call.index = next((index for index, other in enumerate(calls) if other is call), None)
            self._tell(call, well_formed(call.untold))

    def finish(self, selector: str) -> AssistantMessage:
        """The whole message. This may add last deltas."""
        if self.unfinished:
            raise _unusable(selector, self.unfinished, self.usage)
        if self._held and not self._recover_calls():
            self._release()
        if self.request.stream_arguments:
            self._tell_the_rest()
        taken: set[str] = set()
        if has_calls := any(isinstance(part, Call) for part in self.parts):
            taken = {message.call_id for message in self.request.messages if type(message) is ToolMessage}
        parts = (_finished(part, taken) for part in self.parts)
        reason = self.stop_reason or "stop"
        if reason == "paused" and not has_calls and (blank_line := self._paragraphs.close()):
            self.deltas.append(TextDelta(blank_line))
        return AssistantMessage(
            content=tuple(part for part in parts if part is not None),
            model=selector,
            stop_reason="tool_use" if has_calls and reason in ("stop", "paused") else reason,
            usage=self.usage,
            container=self.container,
        )

    def _in_paragraphs(self, part: Prose, text: str) -> str:
        """A delta has the blank lines that the message's `text` will have. The part stays as it was sent."""
        if part is not self._last_text:
            later = list(takewhile(lambda it: it is not self._last_text, reversed(self.parts)))
            between = takewhile(lambda it: it is not part, reversed(later))
            if any(isinstance(it, HostedCall | HostedResult) for it in between):
                self._paragraphs.separate()
            self._last_text = part
        return self._paragraphs.add(text)

    def _tell(self, call: Call, text: str) -> None:
        if text and call.index is not None:
            call.told.append(text)
            call.untold = ""
            name = well_formed(call.name).strip()
            self.deltas.append(ArgumentsDelta(call.index, well_formed(call.id), name, text))

    def _tell_the_rest(self) -> None:
        """Arguments that came whole are one piece."""
        for index, call in enumerate(part for part in self.parts if isinstance(part, Call)):
            if call.pieces and call.pieces == call.told:
                continue
            call.index, told = index, "".join(call.told)
            if (whole := well_formed(as_written(call.arguments or {}))).startswith(told):
                self._tell(call, whole[len(told) :])

    def _hold(self, text: str) -> None:
        self._held.append(text)
        if not self._opens_call:
            verdict = opens_call("".join(self._held), [tool.name for tool in self.request.tools])
            self._opens_call = verdict is True
            if verdict is False:
                self._release()

    def _release(self) -> None:
        self.deltas.extend(TextDelta(text) for text in self._held if text)
        self._held.clear()
        self._holding = False

    def _recover_calls(self) -> bool:
        if any(isinstance(part, Call) for part in self.parts):
            return False
        calls = calls_in_text("".join(self._held), {tool.name for tool in self.request.tools})
        if calls:
            self.parts = [
                part for part in self.parts if isinstance(part, Prose) and part.delta is ThinkingDelta
            ]
            self.parts += [Call(name=name, whole=arguments) for name, arguments in calls]
        return bool(calls)


def count(fields: Any, *path: str) -> int:
    """A token count in nested usage fields, any of which may be missing or null."""
    for key in path:
        fields = fields.get(key) if isinstance(fields, dict) else None
    return int(fields) if isinstance(fields, int | float) and 0 < fields < 2**53 else 0


def _unusable(selector: str, reason: str, usage: Usage | None) -> Exception:
    cause = f"{selector} did not finish its reply: it stopped with the reason {reason!r:.100}"
    if re.match(rf"({_WORTH_A_RETRY})\b", reason.lower()):
        return TransientError(cause, "Try again, or use another model.", usage=usage)
    return ProtocolError(f"{cause}.", "Try again, or use another model.")


def _finished(part: Prose | Call | HostedCall | HostedResult, taken: set[str]) -> AssistantPart | None:
    if isinstance(part, Prose):
        return _prose(part)
    return _call(part, taken) if isinstance(part, Call) else part


def _prose(part: Prose) -> Text | Thinking | None:
    text = well_formed("".join(part.pieces))
    if part.delta is TextDelta:
        opaque = dumps(part.citations).decode() if part.citations else None
        return Text(text=text, phase=part.phase, sources=part.sources, opaque=opaque) if text else None
    return Thinking(text=text, signature=_signature(part)) if text or part.signature else None


def _call(call: Call, taken: set[str]) -> ToolCall:
    call_id = well_formed(call.id)
    if not call_id.strip() or call_id in taken:
        call_id = f"call_{secrets.token_hex(12)}"
    taken.add(call_id)
    arguments = read_arguments(call.arguments)
    return ToolCall(
        id=call_id,
        name=well_formed(call.name).strip(),
        arguments=arguments or {},
        malformed=as_written(call.arguments) if arguments is None else None,
        signature=_signature(call),
    )


def _signature(part: Prose | Call) -> str | None:
    return well_formed(part.signature) if part.signature else None
