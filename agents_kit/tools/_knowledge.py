"""The tools with which a model searches knowledge, and keeps notes from one conversation to the next."""

from typing import Annotated

from pydantic import Field

from agents_kit._calling.context import ToolContext
from agents_kit._calling.declare import tool
from agents_kit._calling.tool import Tool
from agents_kit._values.knowledge import (
    NOTES,
    KnowledgePolicy,
    KnowledgeScope,
    KnowledgeSource,
    render_passages,
    searched_scopes,
)
from agents_kit._values.tool_results import ToolError


def knowledge_tool(policy: KnowledgePolicy = KnowledgePolicy.DEFAULT) -> Tool:
    """A `search_knowledge` tool within the scopes and filter of `policy`, whatever the prompt's is."""

    @tool(idempotent=True)
    async def search_knowledge(
        context: ToolContext, query: str, limit: Annotated[int, Field(ge=1, le=20)] = 5
    ) -> str:
        """Search the documents and notes that you were given, and get the best passages with their sources.

        Args:
            query: A question, or words that the passage would hold.
            limit: How many passages to get.
        """
        scopes = searched_scopes(policy, context.user)
        hits = await context.knowledge.search(query, limit, scope=scopes, metadata=policy.metadata)
        return render_passages(hits) or "No passage was found."

    return search_knowledge


_Name = Annotated[str, Field(min_length=1, max_length=200)]


def memory_tools() -> list[Tool]:
    """Tools to write, read, list, search and delete notes, which are the collection "notes".

    It belongs to the conversation's user, or to the workspace if there is none.
    """
    return [write_note, read_note, list_notes, search_notes, delete_note]


@tool(idempotent=True)
async def write_note(
    context: ToolContext,
    name: _Name,
    content: Annotated[str, Field(max_length=100_000)],
    replaces: _Name | None = None,
) -> str:
    """Save a note for later conversations. It replaces any note of the same name.

    Args:
        name: A short name that says what the note is about.
        content: The whole text of the note.
        replaces: The name of another note that this one makes out of date, which is deleted.
    """
    note = KnowledgeSource(source_id=name, title=name, text=content, media_type="text/plain")
    report = await context.knowledge.add(note, NOTES, scope=_scope(context))
    for cause in report.failed.values():
        raise ToolError(f"The note was not saved. {cause}")
    if replaces is not None and replaces != name:
        await context.knowledge.remove([replaces], NOTES, scope=_scope(context))
    return f"Saved the note {name!r}.{await _reminder(context, note)}"


async def _reminder(context: ToolContext, saved: KnowledgeSource) -> str:
    """A model that has not seen an older note cannot know that it has just contradicted it."""
    query = f"{saved.source_id}\n{saved.text}"[:1000]
    hits = await context.knowledge.search(query, 4, scope=_scope(context), collection=NOTES)
    if not (others := [hit for hit in hits if hit.source_id != saved.source_id]):
        return ""
    return (
        f" If one of these other notes is now out of date, rewrite or delete it.\n{render_passages(others)}"
    )


@tool(idempotent=True)
async def read_note(context: ToolContext, name: _Name) -> str:
    """Read one of your notes in full."""
    if (text := await context.knowledge.read(name, NOTES, scope=_scope(context))) is None:
        raise _missing(name)
    return text


@tool(idempotent=True)
async def list_notes(context: ToolContext) -> str:
    """List the names of your notes."""
    notes = await context.knowledge.list_sources(NOTES, scope=_scope(context))
    return "\n".join(note.source_id for note in notes) or "There are no notes yet."


@tool(idempotent=True)
async def search_notes(context: ToolContext, query: str) -> str:
    """Search your notes by words and by meaning."""
    hits = await context.knowledge.search(query, 5, scope=_scope(context), collection=NOTES)
    return render_passages(hits) or "No note was found."


@tool(idempotent=True)
async def delete_note(context: ToolContext, name: _Name) -> str:
    """Delete a note that is wrong or no longer needed."""
    if not (await context.knowledge.remove(name, NOTES, scope=_scope(context))).removed:
        raise _missing(name)
    return f"Deleted the note {name!r}."


def _scope(context: ToolContext) -> KnowledgeScope:
    return "workspace" if context.user is None else "user"


def _missing(name: str) -> ToolError:
    return ToolError(f"There is no note named {name!r}. Call list_notes to see the names.")
