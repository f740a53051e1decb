"""Removing sources of knowledge with every copy of their text."""

from collections.abc import Iterable

from agents_kit._store.agent_store import AgentStore
from agents_kit._store.erasing import wipe
from agents_kit._store.passages import Origin, PassageEraser
from agents_kit._values.knowledge import IngestReport, KnowledgeScope
from agents_kit.journal._erasing import Sources
from agents_kit.knowledge._scoped import ScopedKnowledge


async def erase_sources(
    store: AgentStore,
    knowledge: ScopedKnowledge,
    origin: Origin,
    source_ids: str | Iterable[str],
    collection: str | None,
    scope: KnowledgeScope | None,
) -> IngestReport:
    """No step depends on what an earlier call found, so a repeat finishes one that was cut short."""
    ids, scope = knowledge.named(source_ids, scope)
    report = await knowledge.remove(ids, collection, scope=scope)
    await store.empty_trash()  # What was deleted but is not erased yet may hold copies too.
    try:
        sources = Sources(frozenset(ids), scope, collection)
        await PassageEraser(store.state, store.agent_id, origin, sources).erase()
    finally:  # A fault in one place must not keep the text in the others.
        try:
            await knowledge.erase_removed(collection, scope)
        finally:
            await wipe(store.state)
    return report
