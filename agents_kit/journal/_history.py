"""What a whole path of records tells: its messages, and the files that it changed."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from _kit_core.errors import ConflictError
from agents_kit.journal._records import FileChanged, Placed, Replied
from agents_kit.journal._state import ConversationState
from providers_kit import Message


def messages_of(path: Iterable[Placed]) -> list[Message]:
    """Every message on a path, also those that a summary now stands for."""
    state = ConversationState()
    messages: list[Message] = []
    for placed in path:
        state.apply(placed)
        messages += _added_at(state, placed.position)
        if isinstance(record := placed.record, Replied) and record.imported_usage:
            messages[-1] = record.message.model_copy(update={"usage": record.imported_usage})
    if state.run and state.run.open_calls:
        messages += [call.result for call in state.run.calls.values() if call.result]
    return messages


def _added_at(state: ConversationState, position: int) -> list[Message]:
    added = []
    for entry in reversed(state.context):
        if entry.position != position:
            break
        added.append(entry.message)
    return added[::-1]


class Content(NamedTuple):
    """A file's bytes, named by the conversation that stores them. A `digest` of `None` is no file."""

    conversation_id: str
    digest: str | None


class FileMove(NamedTuple):
    path: str
    expected: frozenset[str | None]
    content: Content


def file_moves(current: Iterable[Placed], target: Iterable[Placed]) -> list[FileMove]:
    """Take back the changes that only `current` has, then make those that only `target` has."""
    ours, theirs = _changes(current), _changes(target)
    steps: dict[str, list[tuple[Content, Content]]] = {}
    for place, change in reversed(ours.items()):
        if place not in theirs:
            steps.setdefault(change.path, []).append(
                (Content(place[0], change.after), Content(place[0], change.before))
            )
    for place, change in theirs.items():
        if place not in ours:
            steps.setdefault(change.path, []).append(
                (Content(place[0], change.before), Content(place[0], change.after))
            )
    return [_move(path, chain) for path, chain in steps.items()]


def _changes(path: Iterable[Placed]) -> dict[tuple[str, int], FileChanged]:
    """Without those that were recorded and then not made."""
    changes: dict[tuple[str, int], FileChanged] = {}
    for conversation_id, position, record in path:
        if isinstance(record, FileChanged) and record.unmade:
            _drop_unmade(changes, record)
        elif isinstance(record, FileChanged):
            changes[conversation_id, position] = record
    return changes


def _drop_unmade(changes: dict[tuple[str, int], FileChanged], unmade: FileChanged) -> None:
    for place, change in reversed(changes.items()):
        if change.path != unmade.path:
            continue
        if (change.before, change.after) == (unmade.before, unmade.after):
            del changes[place]
            return
        if change.before == unmade.after:  # It was made after all, and a parallel call put the file back.
            return


def _move(path: str, chain: list[tuple[Content, Content]]) -> FileMove:
    # A change is recorded before it is made, so a file may rightly be at either end of a step.
    for earlier, later in pairwise(chain):
        if {end.digest for end in earlier}.isdisjoint(end.digest for end in later):
            raise ConflictError(
                f"{path} was changed by something else between two edits, and that change would be lost.",
                "Leave out files=True, and put the file back yourself.",
            )
    return FileMove(path, frozenset(end.digest for end in chain[0]), chain[-1][1])
