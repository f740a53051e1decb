"""Attached files. Each is stored once, beside the journal of its conversation, and records only name it."""

import asyncio
import hashlib
from collections.abc import Iterable, Sequence

from _kit_core.errors import InvalidStateError
from agents_kit._store import keys
from providers_kit import File, Message, UserMessage, estimate_tokens
from providers_kit._messages import StoredFile
from storage_kit import Batch, StateStoreBackend


def addressed(file: File, conversation_id: str, pages: int) -> File:
    """The file with the place that it will have in the store. This blocks."""
    stored = StoredFile(
        conversation_id=conversation_id,
        data=hashlib.sha256(file.data).hexdigest() if file.data else None,
        text=hashlib.sha256(file.text.encode()).hexdigest() if file.text else None,
        tokens=estimate_tokens(UserMessage(content=(file,))),
        pages=pages,
    )
    return file.model_copy(update={"stored": stored})


def put_files(batch: Batch, message: UserMessage) -> UserMessage:
    """Move the content of a message's files into a batch. What is left of the message goes in its record."""
    if not message.files:
        return message
    content = []
    for part in message.content:
        if isinstance(part, File) and (stored := part.stored):
            for digest, data in ((stored.data, part.data), (stored.text, part.text.encode())):
                if digest and data:
                    batch.puts[keys.blob(stored.conversation_id, digest)] = data
            part = part.model_copy(update={"data": b"", "text": ""})
        content.append(part)
    return message.model_copy(update={"content": tuple(content)})


async def with_files(
    store: StateStoreBackend, messages: Iterable[Message], *, pdfs: bool = True
) -> list[Message]:
    """Stored messages with the content of their files. Without `pdfs`, only the text of a PDF is read."""
    loaded = []
    for message in messages:
        if message.role == "user" and message.files:
            content = [
                await _load(store, part, pdfs) if isinstance(part, File) else part for part in message.content
            ]
            message = message.model_copy(update={"content": tuple(content)})
        loaded.append(message)
    return loaded


async def as_plain(store: StateStoreBackend, messages: Sequence[Message]) -> list[Message]:
    """Stored messages with text or an image in place of each file."""
    from providers_kit.models._files import with_plain_files

    loaded = await with_files(store, messages, pdfs=False)
    return await asyncio.to_thread(lambda: [with_plain_files(message) for message in loaded])


async def _load(store: StateStoreBackend, file: File, pdfs: bool) -> File:
    if not (stored := file.stored):
        return file

    async def read(digest: str | None) -> bytes:
        if digest is None:
            return b""
        if entry := await store.get(key := keys.blob(stored.conversation_id, digest)):
            return entry.value
        raise InvalidStateError(
            f"The stored copy of the attachment {file.name!r} is missing at {key}.",
            "Restore the store from a backup, or undo() its prompt.",
        )

    data, text = await read(stored.data if pdfs or not stored.text else None), await read(stored.text)
    return file.model_copy(update={"data": data, "text": text.decode(), "stored": None})
