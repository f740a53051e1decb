"""The attachments in a run's requests, which give way step by step where the window is too small."""

import asyncio
from collections.abc import Sequence
from enum import IntEnum

from agents_kit._runs.execution import Execution
from agents_kit._store.attachments import as_plain, with_files
from agents_kit.journal._steps import clip
from providers_kit import File, Message, ModelInfo
from providers_kit._messages import PDF
from providers_kit.models._files import files_in, with_plain_files

_PAGE_TOKENS = 2000
"""Vendors show a model each page of a PDF as a picture, besides its text."""
_CUT_TOKENS = 200


class _Form(IntEnum):
    NATIVE = 0
    TEXT = 1
    CUT = 2
    """Only for earlier prompts. To cut the files of the prompt in hand would answer another question."""


class Attachments:
    def __init__(self, run: Execution) -> None:
        self._run = run
        self._least = _Form.NATIVE
        self._next: _Form | None = None
        """The form that would make the last request smaller."""
        self._sent: dict[tuple[Message, _Form], Message] = {}

    def shrink(self) -> bool:
        """After an overflow. Returns whether the next request will be smaller."""
        self._least = self._next or self._least
        return self._next is not None

    async def filled(self, messages: Sequence[Message], model: ModelInfo, spare_tokens: int) -> list[Message]:
        """The messages with their files' content. `spare_tokens` is the room left if those go as text."""
        files, own = files_in(messages), self._run.state.start.message.files
        pages = sum(file.stored.pages for file in files if file.stored)
        has_earlier = any(file not in own for file in files)
        is_native = model.supports_pdf and 0 < pages * _PAGE_TOKENS <= spare_tokens
        form = max(self._least, _Form.NATIVE if is_native else _Form.TEXT if spare_tokens >= 0 else _Form.CUT)
        self._next = _Form(form + 1) if form < (_Form.CUT if has_earlier else _Form.TEXT) else None
        filled = []
        for message in messages:
            if message.role == "user" and message.files:
                key = message, (min(form, _Form.TEXT) if message.files == own else form)
                if key not in self._sent:  # The same object each time, so that it is encoded once.
                    self._sent[key] = await self._in_form(*key)
                message = self._sent[key]
            filled.append(message)
        return filled

    async def _in_form(self, message: Message, form: _Form) -> Message:
        store = self._run.store.state
        if form is _Form.TEXT:
            return (await as_plain(store, [message]))[0]
        [loaded] = await with_files(store, [message], pdfs=form is _Form.NATIVE)
        if form is _Form.NATIVE:
            pdfs = [file for file in files_in([loaded]) if file.media_type == PDF]
            return await asyncio.to_thread(with_plain_files, loaded, pdfs)
        content = tuple(_cut(part) if isinstance(part, File) else part for part in loaded.content)
        return with_plain_files(loaded.model_copy(update={"content": content}))


def _cut(file: File) -> File:
    start = clip(file.text, _CUT_TOKENS)
    if file.text and start == file.text:
        return file
    return File(name=file.name, text=f"{start}\n[The rest is left out: it does not fit the context window.]")
