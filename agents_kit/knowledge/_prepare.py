"""From a document to what is stored and embedded for it. Everything here blocks."""

import json
from dataclasses import dataclass

from agents_kit._store.catalog import SourceRecord
from agents_kit._store.documents import encode
from agents_kit.knowledge._chunking import Chunk, chunk_document
from agents_kit.knowledge._embedding import Embedding, shortened
from agents_kit.knowledge._tags import tags_of
from agents_kit.knowledge.reading import Document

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
    """Cut a document into passages, and complete its record."""
    title = record.title or (document.title or "")[:_MAX_TITLE_CHARACTERS] or None
    limit, count_tokens = embedding.max_tokens, embedding.count_tokens
    context = shortened(title, limit // 4, count_tokens) if title else ""
    room = limit - (count_tokens(context) + 1 if context else 0)
    chunks = chunk_document(document, max_tokens=room, count_tokens=count_tokens)
    text = encode(document)
    parts = [text[at : at + _TEXT_PART_BYTES] for at in range(0, len(text), _TEXT_PART_BYTES)]
    record = record.model_copy(update={"title": title, "passages": len(chunks), "text_parts": len(parts)})
    return Prepared(
        record, parts, chunks, context, [tag for tags in tags_of(record.metadata) for tag in tags]
    )
