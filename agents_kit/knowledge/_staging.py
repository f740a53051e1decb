"""From a document to its passages, embedded in batches and staged in a draft."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from _kit_core.errors import ClosedError, KitError
from _kit_core.tasks import finish
from _kit_core.values import digest
from agents_kit._store.catalog import SourceRecord
from agents_kit._store.documents import encode
from agents_kit.knowledge._chunking import Chunk, chunk_document
from agents_kit.knowledge._draft import Draft
from agents_kit.knowledge._embedding import SMALLEST_BATCH, Embedding, shortened
from agents_kit.knowledge._filtering import tags_of
from agents_kit.knowledge.reading import Document
from storage_kit import Passage

_MAX_TITLE_CHARACTERS = 500
_TEXT_PART_BYTES = 4 * 1024 * 1024


@dataclass(slots=True)
class Prepared:
    """A source that is ready to be staged."""

    record: SourceRecord
    text_parts: list[bytes]
    chunks: list[Chunk]
    context: str
    """As much of the title as is embedded with each passage."""
    tags: list[str]

    def embedded_text(self, position: int) -> str:
        chunk = self.chunks[position]
        context = "" if chunk.heading.startswith(self.context) else self.context
        return "\n".join(filter(None, (context, chunk.heading, chunk.text)))

    def searched_text(self, position: int) -> str:
        return f"{self.embedded_text(position)}\n{self.record.source_id}"

    def payload(self, position: int) -> str:
        chunk, record = self.chunks[position], self.record
        fields = [record.source_id, chunk.text, chunk.location, record.title, record.metadata]
        return json.dumps(fields, ensure_ascii=False)


def prepare(document: Document, record: SourceRecord, embedding: Embedding) -> Prepared:
    """Cut a document into passages, and complete its record. This blocks."""
    title = record.title or (document.title or "")[:_MAX_TITLE_CHARACTERS] or None
    limit, count_tokens = embedding.max_tokens, embedding.count_tokens
    context = shortened(title, limit // 4, count_tokens) if title else ""
    room = limit - (count_tokens(context) + 1 if context else 0)
    chunks = chunk_document(document, max_tokens=room, count_tokens=count_tokens)
    text = encode(document)
    parts = [text[at : at + _TEXT_PART_BYTES] for at in range(0, len(text), _TEXT_PART_BYTES)]
    record = record.model_copy(update={"title": title, "passages": len(chunks), "text_parts": len(parts)})
    return Prepared(record, parts, chunks, context, tags_of(record.metadata))


_LARGEST_BATCH = 512
_QUICK_BATCH_SECONDS = 0.5
_FAILURES_BEFORE_PROBE = 4


class _Piece(NamedTuple):
    source: Prepared
    position: int
    text: str
    digest: str


class Stager:
    """Each batch is stored before the next is embedded, so an interruption wastes a second or so of work."""

    def __init__(self, draft: Draft, embedding: Embedding, on_batch: Callable[[int, int], None]) -> None:
        self.records: list[SourceRecord] = []
        self.failed: dict[str, str] = {}
        self._draft = draft
        self._embedding = embedding
        self._on_batch = on_batch
        self._pieces: list[_Piece] = []
        self._batch_size = SMALLEST_BATCH
        self._failures_in_a_row = 0
        self._outage: KitError | None = None

    async def add(self, sources: Sequence[Prepared]) -> None:
        parts: dict[str, bytes] = {}
        for source in sources:
            parts.update(zip(self._draft.head.text_keys(source.record), source.text_parts, strict=True))
        await self._draft.stage_texts(parts)
        for source in sources:
            self.records.append(source.record)
            for position in range(len(source.chunks)):
                text = source.embedded_text(position)
                self._pieces.append(_Piece(source, position, text, digest(text)))
                if len(self._pieces) >= self._batch_size:
                    await self.flush()

    async def flush(self) -> None:
        batch, self._pieces = self._pieces, []
        if pieces := [piece for piece in batch if piece.source.record.source_id not in self.failed]:
            vectors = await self._draft.known_vectors(self._embedding.name, {p.digest for p in pieces})
            started = time.monotonic()
            await self._embed([piece for piece in pieces if piece.digest not in vectors], vectors)
            quick = time.monotonic() - started < _QUICK_BATCH_SECONDS
            self._batch_size = min(self._batch_size * 2, _LARGEST_BATCH) if quick else SMALLEST_BATCH
            await finish(self._store([piece for piece in pieces if piece.digest in vectors], vectors))
        self._on_batch(sum(piece.position == len(piece.source.chunks) - 1 for piece in batch), len(batch))

    async def _embed(self, pieces: list[_Piece], vectors: dict[str, Sequence[float]]) -> None:
        """Fill in `vectors`. A batch that fails is halved until the sources at fault are found."""
        if not pieces:
            return
        source_ids = list(dict.fromkeys(piece.source.record.source_id for piece in pieces))
        texts = {piece.digest: piece.text for piece in pieces}
        error = self._outage or await self._try(texts, vectors)
        if error is None:
            return
        if self._outage or len(source_ids) == 1:
            self.failed.update(dict.fromkeys(source_ids, str(error)))
            await self._look_for_outage()
            return
        first_half = set(source_ids[: len(source_ids) // 2])
        await self._embed([p for p in pieces if p.source.record.source_id in first_half], vectors)
        await self._embed([p for p in pieces if p.source.record.source_id not in first_half], vectors)

    async def _try(self, texts: dict[str, str], vectors: dict[str, Sequence[float]]) -> KitError | None:
        index = await self._draft.target_index(self._embedding.name)
        known = index.dimension if index else next(map(len, vectors.values()), None)
        try:
            vectors.update(zip(texts, await self._embedding.embed(list(texts.values()), known), strict=True))
        except ClosedError:
            raise
        except KitError as error:
            return error
        self._failures_in_a_row = 0
        return None

    async def _look_for_outage(self) -> None:
        """If not even one word can be embedded, the remaining sources fail without waiting for it."""
        self._failures_in_a_row += 1
        if self._failures_in_a_row >= _FAILURES_BEFORE_PROBE and not self._outage:
            self._outage = await self._try({"": "test"}, {})

    async def _store(self, pieces: list[_Piece], vectors: dict[str, Sequence[float]]) -> None:
        if not pieces:
            return
        draft = self._draft
        index = await draft.choose_index(self._embedding, len(vectors[pieces[0].digest]))
        passages = [
            Passage(
                partition=draft.head.partition,
                generation=draft.generation,
                group=source.record.group,
                position=position,
                text=source.searched_text(position),
                digest=key,
                vector=vectors[key] if index.dimension else None,
                tags=source.tags,
                payload=source.payload(position),
            )
            for source, position, _, key in pieces
        ]
        await draft.stage_passages(index, passages)
