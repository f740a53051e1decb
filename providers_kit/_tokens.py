"""Token counts without a tokenizer, and the cache that lets each message be measured or encoded once."""

import json
import re
import string
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from providers_kit._messages import (
    AssistantMessage,
    AssistantPart,
    File,
    HostedCall,
    HostedResult,
    Image,
    Message,
    Text,
    ToolCall,
)
from providers_kit._protocol import ModelRequest, ToolSpec

K = TypeVar("K")
V = TypeVar("V")


class _Watcher(weakref.ref[Any]):
    """Knows the id of its value, even once that is gone."""

    __slots__ = ("key",)
    key: int


class Memo(Generic[K, V]):
    """Caches `compute(value)` by identity, since hashing a message costs as much as encoding it.

    A result is never `None`. It must not refer to its value, or neither is ever freed.
    """

    def __init__(self, compute: Callable[[K], V]) -> None:
        self._compute = compute
        self._results: dict[int, V] = {}
        self._watchers: dict[int, _Watcher] = {}
        self._on_freed = self._forget  # Bound once, and not for every message.

    def __call__(self, value: K) -> V:
        key = id(value)
        if key not in self._results:
            result = self._compute(value)
            watcher = self._watchers[key] = _Watcher(value, self._on_freed)
            watcher.key, self._results[key] = key, result
        return self._results[key]

    def each(self, values: Sequence[K]) -> list[V]:
        """The results for many values. Those of a known start, as a history has, cost no Python call."""
        results: list[Any] = [*map(self._results.get, map(id, values)), None]
        known = results.index(None)
        results[known:] = map(self, values[known:])
        return results

    def _forget(self, watcher: _Watcher) -> None:
        self._results.pop(watcher.key, None)
        self._watchers.pop(watcher.key, None)


_IMAGE_TOKENS = 1600
_FRAME_TOKENS = 4
_LABEL_TOKENS = 30
_OPAQUE_CHARACTERS_PER_TOKEN = 3
_BASE64_DOCUMENT = re.compile(r'"data": ?"[A-Za-z0-9+/=]{1000,}"')
_DIGITS = string.digits.encode()
_PROSE = (string.ascii_letters + " ").encode()
_as_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def estimate_tokens(thing: str | Message | ToolSpec | ModelRequest) -> int:
    """Guess a token count, erring high. The messages and tools of requests are measured only once."""
    if isinstance(thing, str):
        return _text_tokens(thing)
    if isinstance(thing, ModelRequest):
        schema = json.dumps(dict(thing.output_schema)) if thing.output_schema else ""
        fixed = _text_tokens(thing.system) + _text_tokens(schema)
        return fixed + sum(_measured.each(thing.tools)) + sum(_measured.each(thing.messages))
    return _measure(thing)


def unsent_tokens(request: ModelRequest, messages: Sequence[Message]) -> int:
    """How much of the messages' estimate is hosted work that this request's model will not be sent."""
    vendor, names_vendor, _ = request.model.partition("/")
    takes_any = any(tool.hosted for tool in request.tools)

    def returns(reply: AssistantMessage) -> bool:
        return takes_any and (not names_vendor or reply.model.startswith(f"{vendor}/"))

    replies = (message for message in messages if isinstance(message, AssistantMessage) and message.origin)
    return sum(_opaque_tokens(reply) for reply in replies if not returns(reply))


def _text_tokens(text: str) -> int:
    plain = text.encode("ascii", "ignore")
    other = plain.translate(None, _PROSE)
    marks = len(other.translate(None, _DIGITS))
    quarters = (len(plain) - len(other)) + 3 * marks + 4 * (len(other) - marks)
    if wide := len(text) - len(plain):
        # Half a token for a two-byte letter such as Cyrillic, one and a quarter for CJK, two for an emoji.
        wide_bytes = len(text.encode("utf-8", "surrogatepass")) - len(plain)
        quarters += 3 * wide_bytes - 4 * wide
    return -(-quarters // 4)


def _part_tokens(part: AssistantPart | Image | File) -> int:
    if isinstance(part, Text):
        return _text_tokens(part.text)
    if isinstance(part, HostedCall | HostedResult):
        return _FRAME_TOKENS  # `_opaque_tokens` counts what they hold.
    if isinstance(part, File):
        if part.stored:
            return part.stored.tokens
        return _LABEL_TOKENS + _text_tokens(part.name) + (_text_tokens(part.text) or _IMAGE_TOKENS)
    if isinstance(part, Image):
        return _IMAGE_TOKENS
    if isinstance(part, ToolCall):
        return _FRAME_TOKENS + _text_tokens(part.name + _as_json(part.arguments))
    return _text_tokens(part.text)


def _measure(thing: Message | ToolSpec) -> int:
    if isinstance(thing, ToolSpec):
        schema = json.dumps(thing.parameters, ensure_ascii=False, separators=(",", ":"), default=str)
        return _FRAME_TOKENS + _text_tokens(thing.name + thing.description) + _text_tokens(schema) * 3 // 4
    opaque = _opaque_tokens(thing) if isinstance(thing, AssistantMessage) and thing.origin else 0
    return _FRAME_TOKENS + sum(map(_part_tokens, thing.content)) + opaque


@Memo
def _opaque_tokens(reply: AssistantMessage) -> int:
    """The pages that a vendor reads again when it gets its hosted work back.

    A PDF's bytes say little of its tokens, so it counts as an attachment whose text is unknown.
    The pages were input to this reply, so they cannot have more tokens than it reported.
    """
    tokens = 0
    for part in reply.hosted:
        rest, documents = _BASE64_DOCUMENT.subn("", part.opaque or "")
        tokens += len(rest) // _OPAQUE_CHARACTERS_PER_TOKEN + documents * _IMAGE_TOKENS
    reported = reply.usage.input_tokens if reply.usage else 0
    return min(tokens, reported) if reported else tokens


_measured = Memo(_measure)
