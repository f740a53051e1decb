"""The pieces of an exchange, which conversations, responses and streams all show alike."""

from collections.abc import Sequence

from agents_kit._display.html import (
    MAX_ROWS,
    Html,
    badge,
    code,
    excerpt,
    folded,
    join,
    note,
    panel,
    plain,
    prose,
    row,
    table,
    tag,
)
from agents_kit._reports import wording
from agents_kit._values.decisions import Interaction
from agents_kit._values.knowledge import KnowledgeHit
from providers_kit import AssistantMessage, Image, Thinking, UserMessage


def said(message: UserMessage) -> Html:
    images = sum(isinstance(part, Image) for part in message.content)
    return panel("info", note("User", images and wording.count(images, "image")), plain(message.text))


def replied(message: AssistantMessage) -> Html:
    thinking = "".join(part.text for part in message.content if isinstance(part, Thinking))
    cut_off = message.stop_reason in ("incomplete", "length", "content_filter")
    return join(
        reasoning(thinking),
        prose(message.text) if message.text else None,
        row(badge("incomplete")) if cut_off else None,
    )


def reasoning(text: str) -> Html:
    return tag("div", "opacity:.7", folded("Reasoning", plain(text))) if text.strip() else Html()


def signature(name: str, arguments: dict[str, object]) -> Html:
    text = wording.describe_call(name, arguments)
    return code(text) if len(text) <= 300 else folded(code(f"{text[:120]}…"), code(text))


def asked(item: Interaction) -> Html:
    subject = signature(item.tool, item.arguments) if item.tool and item.kind == "approval" else item.title
    return panel("notice", row(subject, badge("waiting")), note(f"Needs {_NEEDS[item.kind]}", item.id))


_NEEDS = {"approval": "approval", "question": "an answer"}


def cited(hits: Sequence[KnowledgeHit]) -> Html:
    if not hits:
        return Html()
    sources = ", ".join(dict.fromkeys(hit.source_id for hit in hits))
    return tag("div", "font-size:.92em", folded(f"Sources: {sources}", hit_table(hits)))


def hit_table(hits: Sequence[KnowledgeHit]) -> Html:
    rows = (
        (f"{hit.score:.2f}", join(tag("b", "", hit.source_id), note(hit.location)), excerpt(hit.text))
        for hit in hits[:MAX_ROWS]
    )
    return join(table(("Score", "Source", "Passage"), rows), left_out(len(hits)))


def left_out(total: int) -> Html:
    return note(total > MAX_ROWS and f"The first {MAX_ROWS} of {total:,} are shown.")
