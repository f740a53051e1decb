"""Notes that an agent keeps for itself, across the conversations of a workspace."""

from typing import Annotated

from pydantic import Field

from agents_kit._calling.context import ToolContext, host_of
from agents_kit._calling.declare import tool
from agents_kit._calling.tool import Tool
from agents_kit._values.knowledge import KnowledgeSource, render_passages
from agents_kit._values.tool_results import ToolError

_COLLECTION = "notes"
_Name = Annotated[str, Field(min_length=1, max_length=200)]


def memory_tools() -> list[Tool]:
    """Tools to write, read, list, search and delete notes, which are the workspace's collection "notes"."""
    return [write_note, read_note, list_notes, search_notes, delete_note]


@tool(idempotent=True)
async def write_note(
    context: ToolContext, name: _Name, content: Annotated[str, Field(max_length=100_000)]
) -> str:
    """Save a note for later conversations. It replaces any note of the same name.

    Args:
        name: A short name that says what the note is about.
        content: The whole text of the note.
    """
    note = KnowledgeSource(source_id=name, title=name, text=content, media_type="text/plain")
    report = await host_of(context).workspace.add_knowledge(note, _COLLECTION, progress=False)
    for cause in report.failed.values():
        raise ToolError(f"The note was not saved. {cause}")
    return f"Saved the note {name!r}."


@tool(idempotent=True)
async def read_note(context: ToolContext, name: _Name) -> str:
    """Read one of your notes in full."""
    workspace = host_of(context).workspace
    if (text := await workspace._knowledge.read(workspace.id, _COLLECTION, name)) is None:
        raise _missing(name)
    return text


@tool(idempotent=True)
async def list_notes(context: ToolContext) -> str:
    """List the names of your notes."""
    notes = await host_of(context).workspace.list_knowledge(_COLLECTION)
    return "\n".join(note.source_id for note in notes) or "There are no notes yet."


@tool(idempotent=True)
async def search_notes(context: ToolContext, query: str) -> str:
    """Search your notes by words and by meaning."""
    hits = await host_of(context).workspace.search_knowledge(
        query, 5, scope="workspace", collection=_COLLECTION
    )
    return render_passages(hits) or "No note was found."


@tool(idempotent=True)
async def delete_note(context: ToolContext, name: _Name) -> str:
    """Delete a note that is wrong or no longer needed."""
    if not (await host_of(context).workspace.remove_knowledge(name, _COLLECTION)).removed:
        raise _missing(name)
    return f"Deleted the note {name!r}."


def _missing(name: str) -> ToolError:
    return ToolError(f"There is no note named {name!r}. Call list_notes to see the names.")
