"""Which thread a conversation has, and the input that tells that thread what it has not seen."""

import json
from collections.abc import Iterator, Sequence

from _kit_core.values import Value
from agents_kit._store.attachments import as_plain
from agents_kit.journal._state import ConversationState, Entry
from providers_kit import Content, Image, Message, Text, ToolCall, ToolMessage
from storage_kit import StateStoreBackend

MAX_HISTORY_CHARACTERS = 300_000
_MAX_RESULT_CHARACTERS = 8_000
_GO_ON = (
    "Your last turn was interrupted. Go on with the user's latest request, and do not repeat finished work."
)
_CAUTION = (
    "An earlier attempt was cut off and may have run tools that are not shown. Check before repeating one."
)


class Binding(Value):
    """A conversation's native thread, as it is stored."""

    thread: str
    signature: str
    """Stands for the program and for the settings that are fixed when a thread starts."""
    turn: str
    """Tells this turn from any that another process begins."""
    seen: int | None = None
    """The position of the last message that the thread holds; `None` during a turn, or if one was lost."""

    def fits(self, signature: str, state: ConversationState) -> bool:
        """Whether the thread can go on. An undo or a compaction under another runtime takes `seen` away."""
        return self.signature == signature and any(entry.position == self.seen for entry in state.context)


def unseen(state: ConversationState, seen: int | None) -> list[Entry]:
    if seen is not None:
        return [entry for entry in state.context if entry.position > seen]
    return [state.preface, *state.context] if state.preface else state.context


async def with_attachments(store: StateStoreBackend, entries: Sequence[Entry]) -> list[Entry]:
    """The entries with text or an image for each attached file."""
    filled = []
    for entry in entries:
        if entry.message.role == "user" and entry.message.files:
            entry = Entry(entry.position, *await as_plain(store, [entry.message, entry.sent]))
        filled.append(entry)
    return filled


def turn_input(entries: Sequence[Entry], *, after_loss: bool) -> tuple[list[Content], int]:
    """The user's latest message after the rest as a transcript, and how many messages had to be left out."""
    prompted = bool(entries) and entries[-1].message.role == "user"
    lines = ["\n".join(_lines(entry.message)) for entry in (entries[:-1] if prompted else entries)]
    kept = _latest(lines)
    content: list[Content] = []
    if kept:
        gap = "[Older messages are left out.]\n" if len(kept) < len(lines) else ""
        history = gap + "\n".join(kept)
        content.append(
            Text(text=f"This conversation so far, for context:\n<history>\n{history}\n</history>\n")
        )
    if after_loss:
        content.append(Text(text=f"{_CAUTION}\n"))
    latest = entries[-1].sent.content if prompted else [Text(text=_GO_ON)]
    content += [part for part in latest if isinstance(part, Text | Image)]
    return content, len(lines) - len(kept)


def _latest(lines: list[str]) -> list[str]:
    room = MAX_HISTORY_CHARACTERS
    for index in reversed(range(len(lines))):
        if (room := room - len(lines[index])) < 0:
            return lines[index + 1 :]
    return lines


def _lines(message: Message) -> Iterator[str]:
    """One line of JSON for each part, so that no tool output can pass for the user's words."""
    for part in message.content:
        if isinstance(part, ToolCall):
            yield _line(role="assistant", calls=part.name, arguments=part.arguments)
        elif isinstance(part, Image):
            yield _line(role=message.role, text="[an image]")
        elif isinstance(part, Text) and isinstance(message, ToolMessage):
            cut = " [cut]" if len(part.text) > _MAX_RESULT_CHARACTERS else ""
            yield _line(role="tool", name=message.name, text=part.text[:_MAX_RESULT_CHARACTERS] + cut)
        elif isinstance(part, Text):
            yield _line(role=message.role, text=part.text)


def _line(**fields: object) -> str:
    return json.dumps(fields, ensure_ascii=False).replace("</history>", "<\\/history>")
