"""Token counts without a tokenizer."""

import json
import string

from providers_kit._memo import Memo
from providers_kit._messages import Image, Message, Text, Thinking, ToolCall
from providers_kit._request import ModelRequest, ToolSpec

_IMAGE_TOKENS = 1600
_FRAME_TOKENS = 4
_DIGITS = string.digits.encode()
_PROSE = (string.ascii_letters + " ").encode()


def estimate_tokens(thing: str | Message | ToolSpec | ModelRequest) -> int:
    """Guess a token count, erring high. The messages and tools of requests are measured only once."""
    if isinstance(thing, str):
        return _text_tokens(thing)
    if isinstance(thing, ModelRequest):
        schema = json.dumps(dict(thing.output_schema)) if thing.output_schema else ""
        fixed = _text_tokens(thing.system) + _text_tokens(schema)
        return fixed + sum(_measured.each(thing.tools)) + sum(_measured.each(thing.messages))
    return _measure(thing)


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


def _part_tokens(part: Text | Image | Thinking | ToolCall) -> int:
    if isinstance(part, Image):
        return _IMAGE_TOKENS
    if isinstance(part, ToolCall):
        arguments = json.dumps(part.arguments, ensure_ascii=False, default=str)
        return _FRAME_TOKENS + _text_tokens(part.name + arguments)
    return _text_tokens(part.text)


def _measure(thing: Message | ToolSpec) -> int:
    if isinstance(thing, ToolSpec):
        schema = json.dumps(thing.parameters, ensure_ascii=False, separators=(",", ":"), default=str)
        return _FRAME_TOKENS + _text_tokens(thing.name + thing.description) + _text_tokens(schema) * 3 // 4
    return _FRAME_TOKENS + sum(map(_part_tokens, thing.content))


_measured = Memo(_measure)
