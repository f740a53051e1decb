"""Bringing a draft in line with a list of sources, or with its own stored text."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable

from _kit_core.errors import IntegrationError, InvalidInputError, InvalidStateError, KitError
from _kit_core.tasks import cancel_and_wait
from _kit_core.threads import Threads
from agents_kit._store.catalog import IndexInfo, SourceRecord
from agents_kit._store.documents import decode
from agents_kit._values.knowledge import IngestProgress, IngestReport
from agents_kit.knowledge._draft import Draft
from agents_kit.knowledge._embedding import Embedding
from agents_kit.knowledge._sources import Input, keep_stored_ids, possible_ids
from agents_kit.knowledge._staging import Prepared, Stager, prepare
from agents_kit.knowledge.reading import Document
from agents_kit.knowledge.reading._ocr import Recognition
from storage_kit import Entry

_READ_AHEAD_PASSAGES = 512
_READ_AHEAD_SECONDS = 0.5


class Ingest:
    """One pass over one collection."""

    def __init__(
        self, draft: Draft, embedding: Embedding, threads: Threads, progress: Callable[[IngestProgress], None]
    ) -> None:
        self.draft = draft
        self._embedding = embedding
        self._threads = threads
        self._progress = progress
        self._stager = Stager(draft, embedding, self._advance)
        self._stored: dict[str, SourceRecord] = {}
        self._unchanged: list[str] = []
        self._unreadable: dict[str, str] = {}
        self._warnings: dict[str, str] = {}
        self._ocr = Recognition()
        self._total = self._staged_sources = self._staged_passages = 0

    async def update(self, inputs: list[Input], *, replace: bool) -> IngestReport:
        self._total = len(inputs)
        wanted = None if replace else possible_ids(inputs)
        self._stored = await self.draft.catalog.sources(self.draft.head, wanted)
        keep_stored_ids(inputs, self._stored)
        source_ids = {source.source_id for source in inputs}
        await self._stage(deque(inputs))
        self._refuse_unreadable_folders(inputs)
        # A subfolder that could not be listed keeps its files.
        unlisted = tuple(
            source.source_id for source in inputs if source.error and source.source_id[-1] == "/"
        )
        absent = self._stored.keys() - source_ids if replace else ()
        gone = [name for name in absent if not name.startswith(unlisted)]
        await self._warn_of_twins([record.source_id for record in self._stager.records])
        return await self._publish(sorted(gone))

    async def _warn_of_twins(self, source_ids: list[str]) -> None:
        """`add_knowledge` has another default collection than `ingest_knowledge`, which is easily missed."""
        own, catalog = self.draft.head, self.draft.catalog
        others: defaultdict[str, list[str]] = defaultdict(list)
        for head in await catalog.heads([own.scope_id]) if source_ids else ():
            if head.name != own.name and head.passages:
                for source_id in await catalog.sources(head, source_ids):
                    others[source_id].append(head.name)
        for source_id, names in others.items():
            listed = " and ".join(map(repr, sorted(names)))
            twin = (
                f"This id is also in the collection {listed}, so searches find both versions. "
                f"To replace that one, give collection={min(names)!r}."
            )
            self._warnings[source_id] = " ".join(filter(None, (self._warnings.get(source_id), twin)))

    def _refuse_unreadable_folders(self, inputs: list[Input]) -> None:
        """A folder with no file that is or was readable is a wrong path, and must not empty a collection."""
        never_read = self._unreadable.keys() - self._stored.keys()
        usable = {source.folder for source in inputs if source.source_id not in never_read}
        for source in inputs:
            if source.folder and source.folder not in usable:
                raise InvalidInputError(
                    f"No file in {source.folder} could be read, so nothing was changed.",
                    f"Check the path. {source.source_id}: {self._unreadable[source.source_id]}",
                )

    async def remove(self, source_ids: list[str]) -> IngestReport:
        self._stored = await self.draft.catalog.sources(self.draft.head, source_ids)
        return await self._publish(sorted(self._stored))

    async def reindex(self, index: IndexInfo) -> IngestReport:
        """Stage every source again. All must succeed, since the old index cannot stand in for a few."""
        self.draft.index = index
        self._stored = await self.draft.catalog.sources(self.draft.head)
        self._total = len(self._stored)
        for record in self._stored.values():
            if (text := await self.draft.catalog.text(self.draft.head, record)) is None:
                raise InvalidStateError(f"The text of {record.source_id!r} is lost.", "Remove that source.")
            await self._stager.add([await self._threads.run(self._prepare_again, record, text)])
        await self._stager.flush()
        for source_id, cause in self._stager.failed.items():
            raise IntegrationError(f"The rebuild stopped at {source_id!r}, and can be run again: {cause}")
        return await self._publish([])

    async def _stage(self, inputs: deque[Input]) -> None:
        """The next sources are read while these are embedded."""
        reading = asyncio.create_task(self._threads.run(self._read_some, inputs))
        try:
            more = True
            while more:
                await self._show_scanned_pages(until=reading)
                sources = await reading
                if more := bool(inputs):
                    reading = asyncio.create_task(self._threads.run(self._read_some, inputs))
                if sources:
                    await self._stager.add(sources)
                self._advance(0, 0)
        finally:
            self._ocr.is_stopped = True
            await cancel_and_wait(reading)
        await self._stager.flush()

    async def _show_scanned_pages(self, *, until: asyncio.Task[list[Prepared]]) -> None:
        shown = self._ocr.pages
        while not (await asyncio.wait([until], timeout=_READ_AHEAD_SECONDS))[0]:
            if shown < (shown := self._ocr.pages):
                self._advance(0, 0)

    def _read_some(self, inputs: deque[Input]) -> list[Prepared]:
        sources: list[Prepared] = []
        passages, deadline = 0, time.monotonic() + _READ_AHEAD_SECONDS
        while inputs and passages < _READ_AHEAD_PASSAGES and time.monotonic() < deadline:
            if source := self._read(inputs.popleft()):
                sources.append(source)
                passages += len(source.chunks)
        return sources

    def _read(self, source: Input) -> Prepared | None:
        try:
            data = source.read()
            fingerprint, stored = source.fingerprint(data), self._stored.get(source.source_id)
            if stored and self._ocr.matches(stored.fingerprint, fingerprint):
                self._unchanged.append(source.source_id)
                return None
            with self._ocr.allowed():
                document = source.parse(data)
        except KitError as error:
            self._unreadable[source.source_id] = str(error)
            return None
        record = SourceRecord(
            source_id=source.source_id,
            title=source.title,
            metadata=dict(source.metadata),
            fingerprint=self._ocr.marked(fingerprint),
            generation=self.draft.generation,
        )
        # An error from here on, such as a model that will not load, is not the source's fault.
        if not (prepared := prepare(document, record, self._embedding)).chunks:
            self._unreadable[source.source_id] = "It has no text. Leave it out, or give it some."
            return None
        if document.warning:
            self._warnings[source.source_id] = document.warning
        return prepared

    def _prepare_again(self, record: SourceRecord, text: Entry) -> Prepared:
        renewed = record.model_copy(update={"generation": self.draft.generation})
        return prepare(decode(text, Document).value, renewed, self._embedding)

    async def _publish(self, removed: list[str]) -> IngestReport:
        records, failed = self._stager.records, self._stager.failed
        new = [record for record in records if record.source_id not in failed]
        updated = [record.source_id for record in new if record.source_id in self._stored]
        await self.draft.publish(
            new=new,
            old=[self._stored[source_id] for source_id in (*updated, *removed)],
            failed=[record for record in records if record.source_id in failed],
        )
        return IngestReport(
            added=[record.source_id for record in new if record.source_id not in self._stored],
            updated=updated,
            unchanged=self._unchanged,
            removed=removed,
            failed=self._unreadable | failed,
            warnings={id: warning for id, warning in self._warnings.items() if id not in failed},
        )

    def _advance(self, sources: int, passages: int) -> None:
        self._staged_sources += sources
        self._staged_passages += passages
        done = self._staged_sources + len(self._unchanged) + len(self._unreadable)
        self._progress(
            IngestProgress(
                sources_done=done,
                sources_total=self._total,
                passages_done=self._staged_passages,
                pages_recognized=self._ocr.pages,
            )
        )
