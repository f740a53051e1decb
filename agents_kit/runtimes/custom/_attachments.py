"""The attachments in a run's requests, which give way step by step where the window is too small."""

from collections.abc import Sequence

from agents_kit._runs.execution import Execution
from agents_kit._store.attachment_forms import Form, in_form
from providers_kit import Message, ModelInfo
from providers_kit.models._files import files_in

_PAGE_TOKENS = 2000
"""Vendors show a model each page of a PDF as a picture, besides its text."""


class Attachments:
    def __init__(self, run: Execution) -> None:
        self._run = run
        self._least = Form.NATIVE
        self._next: Form | None = None
        """The form that would make the last request smaller."""
        self._sent: dict[tuple[Message, Form], Message] = {}

    def shrink(self) -> bool:
        """After an overflow. Returns whether the next request will be smaller."""
        self._least = self._next or self._least
        return self._next is not None

    async def filled(
        self, messages: Sequence[Message], model: ModelInfo, spare_tokens: int
    ) -> tuple[list[Message], dict[int, Form]]:
        """The messages with their files' content, and by index the form of those that have any.

        `spare_tokens` is the room left if the files go as text.
        """
        files, own = files_in(messages), self._run.state.start.message.files
        pages = sum(file.stored.pages for file in files if file.stored)
        has_earlier = any(file not in own for file in files)
        is_native = model.supports_pdf and 0 < pages * _PAGE_TOKENS <= spare_tokens
        form = max(self._least, Form.NATIVE if is_native else Form.TEXT if spare_tokens >= 0 else Form.CUT)
        self._next = Form(form + 1) if form < (Form.CUT if has_earlier else Form.TEXT) else None
        filled, forms = [], {}
        for index, message in enumerate(messages):
            if message.role == "user" and message.files:
                key = message, (min(form, Form.TEXT) if message.files == own else form)
                if key not in self._sent:  # The same object each time, so that it is encoded once.
                    self._sent[key] = await in_form(self._run.store.state, *key)
                message, forms[index] = self._sent[key], key[1]
            filled.append(message)
        return filled, forms
