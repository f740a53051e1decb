"""The forms in which a stored message's attachments go into a request."""

import asyncio
from enum import IntEnum

from agents_kit._store.attachments import as_plain, with_files
from agents_kit.journal._steps import clip
from providers_kit import File, Message
from providers_kit._messages import PDF
from providers_kit.models._files import files_in, with_plain_files
from storage_kit import StateStoreBackend

_CUT_TOKENS = 200


class Form(IntEnum):
    """Stored requests name these numbers."""

    NATIVE = 0
    TEXT = 1
    CUT = 2
    """Only for earlier prompts. To cut the files of the prompt in hand would answer another question."""


async def in_form(store: StateStoreBackend, message: Message, form: Form) -> Message:
    if form is Form.TEXT:
        return (await as_plain(store, [message]))[0]
    [loaded] = await with_files(store, [message], pdfs=form is Form.NATIVE)
    if form is Form.NATIVE:
        pdfs = [file for file in files_in([loaded]) if file.media_type == PDF]
        return await asyncio.to_thread(with_plain_files, loaded, pdfs)
    content = tuple(_cut(part) if isinstance(part, File) else part for part in loaded.content)
    return with_plain_files(loaded.model_copy(update={"content": content}))


def _cut(file: File) -> File:
    start = clip(file.text, _CUT_TOKENS)
    if file.text and start == file.text:
        return file
    return File(name=file.name, text=f"{start}\n[The rest is left out: it does not fit the context window.]")
