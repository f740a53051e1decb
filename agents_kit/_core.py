"""What the handles and runs of one open agent share."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from _kit_core.threads import Threads
from agents_kit._calling.tool import Tool, ToolsetBackend
from agents_kit._runs.lifecycle import Lifecycle
from agents_kit._runs.resources import Resources
from agents_kit._runs.runtime import Runtime
from agents_kit._runs.supervisor import Supervisor
from agents_kit._runs.tool_health import ToolHealth
from agents_kit._store.documents import Stored, load_conversation
from agents_kit._store.erasing import ErasureReport, Trash
from agents_kit._store.journal import Journal
from agents_kit._store.observing import Observers
from agents_kit._store.watched import WatchedStore
from agents_kit._values.conversations import ConversationInfo
from agents_kit._values.ids import new_id
from agents_kit._values.redaction import redact
from agents_kit.config import AgentConfig
from agents_kit.knowledge._base import KnowledgeBase
from providers_kit import Embedder
from storage_kit import DatabaseBackend, StateStoreBackend

if TYPE_CHECKING:
    from agents_kit._display.notebook import Notebook

logger = logging.getLogger("agents_kit")


class Core:
    def __init__(
        self,
        *,
        id: str,
        config: AgentConfig,
        store: StateStoreBackend,
        runtime: Runtime,
        tools: Sequence[Tool | ToolsetBackend],
        database: DatabaseBackend | None,
        embedder: Embedder | None,
    ) -> None:
        self.id = id
        self.config = config
        self.lifecycle = Lifecycle()
        self.store = WatchedStore(store, config.store_timeout, self.lifecycle.deadline)
        self.runtime = runtime
        self.tools = tools
        self.owner = new_id("owner")
        """The name under which this open agent holds leases."""
        folders = [getattr(backend, "folder", None) for backend in (self.store.backend, database)]
        self.private_paths: tuple[Path, ...] = tuple(folder for folder in folders if folder)
        self.knowledge = KnowledgeBase(
            store=self.store,
            store_folder=folders[0],
            database=database,
            embedder=embedder,
            owner=self.owner,
            private_paths=self.private_paths,
        )
        self.threads = Threads()
        self.observers = Observers(config.observers, self.threads)
        self.resources = Resources()
        self.runs = Supervisor(self)
        self.tool_health = ToolHealth(self)
        self.notebook: Notebook | None = None
        self._journals: WeakValueDictionary[str, Journal] = WeakValueDictionary()
        self._holding = False
        self._hold_lock = asyncio.Lock()

    def journal_of(self, stored: Stored[ConversationInfo]) -> Journal:
        journal = self._journals.get(stored.value.id)
        if journal is None:
            # The events of a delegated conversation reach observers through its parent.
            observed = self.config.observers and not stored.value.delegated_by
            kind = self.notebook.journal_type if self.notebook else Journal
            journal = kind(self.store, self.id, stored, self.observers.publish if observed else None)
            self._journals[journal.id] = journal
        return journal

    async def open_journal(self, workspace_id: str, conversation_id: str) -> Journal:
        journal = self.journal_of(await load_conversation(self.store, workspace_id, conversation_id))
        if self.notebook:
            await self.notebook.preload(journal)
        return journal

    async def hold(self) -> None:
        """Show other processes that this agent is alive, from its first work on."""
        if not self._holding:
            async with self.store.behind(self._hold_lock):
                if not self._holding:
                    await self.store.hold(self.owner, ttl=self.config.lease_timeout)
                    self._holding = True

    async def release(self) -> None:
        if self._holding:
            await self.store.release(self.owner)

    def redact(self, text: str) -> str:
        return redact(text, self.runtime.secrets())

    async def empty_trash(self, only: str | None = None) -> ErasureReport:
        """Erase what was deleted. The deletion stands even if this fails, and `recover` finishes it."""
        report = await Trash(self.store, self.id, self.knowledge.eraser).empty(only)
        for cause, count in Counter(report.left.values()).items():
            logger.warning(
                "Deleted data is not erased yet (%d left); recover() will try again. %s", count, cause
            )
        return report
