"""Messages as the page shows them."""

from collections.abc import Iterator
from itertools import groupby

from agents_kit.inspector._http import Row, exact
from providers_kit import File, HostedCall, HostedResult, Image, Message, ToolCall, ToolMessage
from providers_kit._messages import AssistantPart

_SHOWN_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def message_row(message: Message) -> Row:
    row: Row = {"role": message.role, "parts": [_part(part) for part in message.content]}
    if message.role == "assistant":
        row["parts"] = list(_with_texts_joined(row["parts"]))
    if isinstance(message, ToolMessage):
        row |= message.model_dump(include={"name", "call_id", "is_error", "outcome_unknown"})
    return row


def _with_texts_joined(parts: list[Row]) -> Iterator[Row]:
    """A vendor makes each cited span a part of its own, even in the middle of a sentence."""
    for kind, neighbours in groupby(parts, lambda part: part["type"]):
        if kind == "text":
            yield {"type": "text", "text": "".join(part["text"] for part in neighbours)}
        else:
            yield from neighbours


def _part(part: AssistantPart | Image | File) -> Row:
    match part:
        case ToolCall():
            return {"type": "call", "name": part.name, "text": part.malformed or exact(part.arguments)}
        case HostedCall():
            return {"type": "call", "name": part.name, "text": exact(part.arguments)}
        case HostedResult():
            pages = "\n".join(source.url for source in part.sources)
            return {
                "type": "hosted_result",
                "name": part.name,
                "text": part.error or pages,
                "is_error": bool(part.error),
            }
        case Image() if part.media_type in _SHOWN_IMAGES:
            return {"type": "image", "url": f"data:{part.media_type};base64,{part.data}"}
        case Image():
            return {"type": "file", "name": part.media_type, "text": ""}
        case File():
            return {"type": "file", "name": part.name, "text": part.text}
    return {"type": part.type, "text": part.text}
