"""Records as they read without the passages of some sources of knowledge."""

import re
from dataclasses import dataclass, field

from agents_kit._values.knowledge import NOTES, KnowledgeHit, KnowledgeScope, without_passages
from agents_kit.journal._records import Record, Replied, Retrieved, ToolFinished, ToolStarted
from agents_kit.journal._steps import READ_OUTPUT
from providers_kit import Text, ToolMessage

MAY_MATTER = re.compile(rb'"retrieved"|<passage|read_note|read_output|"tool_started".*"arguments"')
"""Tells from its JSON whether a record is worth decoding."""
_ERASED = Text(text="[This text was erased.]")


def may_hold_passages(result: ToolMessage) -> bool:
    """Whether an erasure could take text out of it."""
    return "<passage" in result.text or result.name.endswith(("read_note", READ_OUTPUT))


@dataclass(frozen=True)
class Sources:
    ids: frozenset[str]
    scope: KnowledgeScope
    collection: str | None

    def gave(self, hit: KnowledgeHit) -> bool:
        is_here = hit.scope == self.scope and self.collection in (None, hit.collection)
        return is_here and hit.source_id in self.ids

    def are_notes_of(self, user: str | None) -> bool:
        return self.collection in (None, NOTES) and self.scope == ("workspace" if user is None else "user")


@dataclass
class Redaction:
    """Takes the records of a journal in order, after those of its ancestors."""

    sources: Sources
    user: str | None
    erased_calls: set[str]
    """Those whose results have lost text, of which `read_output` may have made copies."""
    _arguments: dict[str, dict[str, object]] = field(default_factory=dict)

    def apply(self, record: Record) -> Record:
        match record:
            case Retrieved() if any(map(self.sources.gave, record.hits)):
                kept = tuple(hit for hit in record.hits if not self.sources.gave(hit))
                return record.model_copy(update={"hits": kept, "erased": True})
            case Replied():
                self._arguments = {call.id: call.arguments for call in record.message.tool_calls}
            case ToolStarted(arguments=dict(edited)):
                self._arguments[record.call_id] = edited
            case ToolFinished():
                if (result := self._result(record.result)) != record.result:
                    record = record.model_copy(update={"result": result, "erased": True})
                if record.erased:
                    self.erased_calls.add(result.call_id)
        return record

    def _result(self, result: ToolMessage) -> ToolMessage:
        """A tool may have been given a prefix, so the end of its name tells it."""
        name, arguments = result.name, self._arguments.get(result.call_id, {})
        if name.endswith(("read_note", "search_notes", "write_note")) and not self.sources.are_notes_of(
            self.user
        ):
            return result
        is_note = name.endswith("read_note") and str(arguments.get("name")) in self.sources.ids
        is_page = name == READ_OUTPUT and str(arguments.get("call_id")) in self.erased_calls
        if (is_note or is_page) and not result.is_error:
            return result.model_copy(update={"content": (_ERASED,)})
        content = tuple(
            Text(text=without_passages(part.text, self.sources.ids)) if isinstance(part, Text) else part
            for part in result.content
        )
        return result.model_copy(update={"content": content})
