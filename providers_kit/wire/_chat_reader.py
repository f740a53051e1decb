"""Replies in the chat completions format, as its many servers really send them."""

from typing import Any

from providers_kit._messages import AssistantMessage, Usage
from providers_kit._protocol import ModelRequest, TextDelta, ThinkingDelta
from providers_kit.transport._faults import ReportedError
from providers_kit.transport._frames import DONE, Frame
from providers_kit.wire._arguments import is_whole_json
from providers_kit.wire._reply import Call, Reader, count


class ChatReader(Reader):
    def __init__(self, request: ModelRequest, *, recover_calls: bool) -> None:
        super().__init__(request, recover_calls=recover_calls)
        self._calls: list[tuple[int | None, Call]] = []
        self._maybe_echoes: list[Call] = []
        self._refused = False

    def read(self, frame: Frame) -> None:
        choices = frame.get("choices")
        if frame.get("error") or (choices is None and ("message" in frame or "detail" in frame)):
            raise ReportedError(frame)
        if frame is DONE:
            self.done = True
        if usage := frame.get("usage"):
            self.usage = _usage(usage)
        for choice in choices or ():
            if not choice.get("index"):
                self._read_choice(choice)

    def is_whole(self) -> bool:
        if self.stop_reason is not None:
            return True
        # Some servers give no reason; then only whole arguments show that a call was not cut off.
        arguments = (call.arguments for _, call in self._calls)
        return self.done and all(isinstance(given, dict) or is_whole_json(given or "") for given in arguments)

    def finish(self, selector: str) -> AssistantMessage:
        echoes = {id(call) for call in self._maybe_echoes if not call.arguments}
        self.parts = [part for part in self.parts if id(part) not in echoes]
        if self._refused:
            self.stop_reason = "content_filter"
        return super().finish(selector)

    def _read_choice(self, choice: dict[str, Any]) -> None:
        if (delta := choice.get("delta")) is not None:
            self._read_prose(delta)
            for fragment in delta.get("tool_calls") or ():
                self._add_fragment(self._owner_of(fragment), fragment)
        elif message := choice.get("message"):  # The server ignored `stream`.
            self._read_prose(message)
            for whole in message.get("tool_calls") or ():
                self._add_fragment(self._new_call(None), whole)
            self.stop_reason = "stop"
        if choice.get("error"):
            raise ReportedError(choice["error"])
        if (reason := choice.get("finish_reason")) and reason != "null":  # Some servers spell "none yet" so.
            self.stop(reason)

    def _read_prose(self, delta: dict[str, Any]) -> None:
        if thinking := delta.get("reasoning_content") or delta.get("reasoning"):
            self.write(ThinkingDelta, thinking)
        content = delta.get("content") or ()
        for part in [{"text": content}] if isinstance(content, str) else content:
            if thought := part.get("thinking"):  # Mistral's, a list of texts in turn.
                self.write(ThinkingDelta, _text_of(thought))
            elif text := part.get("text"):
                self.write(TextDelta, text)
        if refusal := delta.get("refusal"):
            self.write(TextDelta, refusal)
            self._refused = True

    def _owner_of(self, fragment: dict[str, Any]) -> Call:
        """The call that a fragment belongs to. Indexes and ids may each be right, constant or absent."""
        index, call_id, function = fragment.get("index"), fragment.get("id"), fragment.get("function") or {}
        name, arguments = function.get("name"), function.get("arguments")
        candidates = [call for at, call in self._calls if index is None or at in (index, None)]
        if not candidates:
            return self._new_call(index)
        call = next((call for call in reversed(candidates) if call_id and call.id == call_id), candidates[-1])
        if not (name and call.name) or self._continues_name(call, name):
            return call
        if name != call.name or (call_id and call_id != call.id):
            return self._new_call(index)
        if call.whole is None and not is_whole_json("".join(call.pieces)):
            return call
        if call_id and arguments == call.arguments:
            return Call()  # The finished call, said again.
        new = self._new_call(index)
        self._maybe_echoes.append(new)  # Unless arguments follow, this only repeated the name.
        return new

    def _continues_name(self, call: Call, piece: str) -> bool:
        names = [tool.name for tool in self.request.tools]
        is_partial = not call.arguments and call.name not in names
        return is_partial and any(name.startswith(call.name + piece) for name in names)

    def _new_call(self, index: int | None) -> Call:
        call = Call()
        self._calls.append((index, call))
        self.parts.append(call)
        return call

    def _add_fragment(self, call: Call, fragment: dict[str, Any]) -> None:
        function = fragment.get("function") or {}
        call.id = call.id or str(fragment.get("id") or "")
        if (name := function.get("name")) and name != call.name:
            call.name += name
        if isinstance(arguments := function.get("arguments"), str):
            call.pieces.append(arguments)
        elif arguments is not None:
            call.whole = arguments
        if extra := fragment.get("extra_content"):
            call.signature = extra.get("google", {}).get("thought_signature") or call.signature


def _text_of(content: str | list[dict[str, Any]]) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _usage(usage: dict[str, Any]) -> Usage:
    read = count(usage, "prompt_tokens")
    cached = count(usage, "prompt_tokens_details", "cached_tokens") or count(usage, "prompt_cache_hit_tokens")
    return Usage(
        input_tokens=read,
        # Gemini counts reasoning only in the total.
        output_tokens=max(count(usage, "completion_tokens"), count(usage, "total_tokens") - read),
        cached_tokens=cached,
        cache_write_tokens=count(usage, "prompt_tokens_details", "cache_write_tokens"),
        reasoning_tokens=count(usage, "completion_tokens_details", "reasoning_tokens"),
    )
