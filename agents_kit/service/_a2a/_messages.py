"""Reading a client's message: as a prompt, or as the reply to an approval or a question."""

import json
import re
from contextlib import suppress
from typing import Any

from a2a.helpers import get_data_parts, get_text_parts
from a2a.types import Message, Part
from google.protobuf.json_format import MessageToDict
from pydantic_core import from_json

from _kit_core.errors import InvalidInputError
from agents_kit._values.a2a import Reply, from_protobuf_json
from agents_kit._values.decisions import Allow, Decision, Deny, Interaction, Submit
from agents_kit._values.schemas import MismatchError, conform
from agents_kit.service._files import from_bytes, from_url
from providers_kit import File

_YES = {
    "yes",
    "y",
    "ok",
    "okay",
    "approve",
    "approved",
    "allow",
    "confirm",
    "confirmed",
    "go ahead",
    "proceed",
}
_NO = {"no", "n", "deny", "denied", "reject", "rejected", "decline", "declined", "refuse", "cancel"}
_POLITE = {"", "please", "thanks", "thank you"}
_NAMED = re.compile(r"(interaction_[0-9a-f]{32}):?")


def prompt_of(message: Message) -> tuple[str, list[File]]:
    """Its text, with data as JSON, and its files."""
    texts, files = [], []
    for part in message.parts:
        match part.WhichOneof("content"):
            case "text":
                texts.append(part.text)
            case "data":
                texts.append(json.dumps(_data_of(part), ensure_ascii=False))
            case "raw":
                files.append(from_bytes(part.raw, part.filename, part.media_type))
            case "url":
                files.append(from_url(part.url, part.filename, part.media_type))
            case _:
                raise InvalidInputError("A part of the message is empty.", "Give it text, data or raw bytes.")
    return "\n\n".join(texts), files


def named_interaction(message: Message) -> str | None:
    """The id of the approval or question that a reply says it is for."""
    for data in get_data_parts(message.parts):
        if isinstance(data, dict) and data.get("interaction_id") is not None:
            return str(data["interaction_id"])
    return found[1] if (found := _NAMED.search(_text_of(message))) else None


def decision_in(message: Message, asked: Interaction) -> Decision | None:
    """`None` unless the whole message says one thing clearly."""
    text = _NAMED.sub("", _text_of(message), count=1).strip()
    others = [part for part in message.parts if not part.HasField("text")]
    if not others:
        return _in_words(text, asked) if text else None
    if len(others) > 1 or not others[0].HasField("data"):
        return None
    decision = _in_data(_data_of(others[0]), asked)
    return decision if _yes_or_no(text) in (None, not isinstance(decision, Deny)) else None


def _text_of(message: Message) -> str:
    return "\n".join(get_text_parts(message.parts))


def _data_of(part: Part) -> Any:
    try:
        return from_protobuf_json(MessageToDict(part.data))
    except ValueError:
        raise InvalidInputError("A data part holds a number that is out of range.") from None


def _in_data(data: Any, asked: Interaction) -> Decision | None:
    is_question = asked.kind == "question"
    if is_question and not (isinstance(data, dict) and "interaction_id" in data) and _fits(data, asked):
        return Submit(data)
    try:
        reply = Reply.model_validate(data)
    except (InvalidInputError, ValueError):
        return None
    if reply.approved is False:
        return Deny(reply.reason)
    if is_question:
        return Submit(reply.answer) if "answer" in data else None
    return Allow() if reply.approved else None


def _in_words(text: str, asked: Interaction) -> Decision | None:
    verdict = _yes_or_no(text)
    if asked.kind == "approval":
        return None if verdict is None else Allow() if verdict else Deny()
    readings: list[Any] = [text] if verdict is None else [text, verdict]
    with suppress(ValueError):
        readings.append(from_json(text, allow_inf_nan=False))
    for reading in readings:
        if _fits(reading, asked):
            return Submit(reading)
    return Deny() if verdict is False else None


def _yes_or_no(text: str) -> bool | None:
    """Every phrase has to agree, so "yes, approve it" is clear, and "yes, but only half" is not."""
    phrases = text.casefold().replace("!", ",").replace(".", ",").split(",")
    said = {" ".join(it.split()).removesuffix(" please").removesuffix(" it") for it in phrases} - _POLITE
    if said and (said <= _YES or said <= _NO):
        return said <= _YES
    return None


def _fits(answer: Any, asked: Interaction) -> bool:
    try:
        conform(answer, asked.response_schema or {})
    except MismatchError:
        return False
    return True
