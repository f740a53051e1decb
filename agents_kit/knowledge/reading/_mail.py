"""An email of any format as a document: its headers, its body, and its attachments under their names."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from _kit_core.errors import KitError, LimitError
from agents_kit._files.decoding import decode_text
from agents_kit.knowledge.reading._archive import ZIP_SIGNATURES, Archive
from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._refusals import check_text_size, check_unpacked_size
from agents_kit.knowledge.reading._warnings import combined, may_hold_text

_MAX_DEPTH = 20
HEADERS = ("From", "To", "Cc", "Bcc", "Date")
_MAX_WARNINGS = 10
_LINK = re.compile(r"https?://\S+")
# Mail programs write these names and mean Windows' extensions of them.
_WIDER_CHARSETS = {
    "iso-8859-1": "cp1252",
    "gb2312": "gb18030",
    "shift_jis": "cp932",
    "ks_c_5601-1987": "cp949",
}


class Part(NamedTuple):
    name: str
    data: bytes
    media_type: str | None = None
    encoding: str | None = None


@dataclass(slots=True, kw_only=True)
class Mail:
    subject: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    bodies: list[list["Mail | Part"]] = field(default_factory=list)
    """Each stretch of the body, in all the forms in which it was sent."""
    attachments: list["tuple[str, Mail] | Part"] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def text_encoding(data: bytes, declared: str | None) -> str | None:
    """The encoding that fits, since a mail's declaration is often wrong. None leaves it to detection."""
    declared = _WIDER_CHARSETS.get((declared or "").lower(), declared)
    for encoding in filter(None, (None if data.isascii() else "utf-8", declared)):
        with suppress(LookupError, ValueError):
            data.decode(encoding)
            return encoding
    return None


def mail_text(data: bytes, declared: str | None) -> str:
    encoding = text_encoding(data, declared)
    return data.decode(encoding) if encoding else decode_text(data).text if data else ""


class MailReader:
    """Reads one file's emails. All their attachments, at any depth, share the limits of that file."""

    def __init__(self, read_part: Callable[[Part, "MailReader"], Document]) -> None:
        self._read_part = read_part
        self._depth = 0
        self._unpacked = 0
        self._characters = 0

    @property
    def is_reading(self) -> bool:
        return self._depth > 0

    def document(self, mails: list[Mail]) -> Document:
        blocks: list[Block] = []
        warnings: list[str] = []
        for number, mail in enumerate(mails, 1):
            blocks += _within(f"message {number}" if len(mails) > 1 else "", self._blocks(mail, warnings))
        if (more := len(warnings) - _MAX_WARNINGS) > 0:
            warnings[_MAX_WARNINGS:] = [f"There are {more} more such warnings."]
        title = mails[0].subject if len(mails) == 1 else None
        return Document(blocks=tuple(blocks), title=title, warning=combined(*warnings))

    def _blocks(self, mail: Mail, warnings: list[str]) -> Iterator[Block]:
        headers = {"Subject": mail.subject, **mail.headers}
        yield Block(
            text="\n".join(f"{name}: {' '.join(text.split())}" for name, text in headers.items() if text)
        )
        warnings += mail.warnings
        for forms in mail.bodies:
            yield from self._body(forms, warnings)
        for attachment in mail.attachments:
            if _is_icon(attachment):
                continue
            name = " ".join(attachment[0].split())[:100]
            try:
                document = self._read(attachment if isinstance(attachment, Part) else attachment[1])
            except KitError as error:
                warnings.append(f"The attachment {name!r} was not read. {error.cause}")
                continue
            yield from _within(f"attachment {name}", document.blocks)
            if not (document.warning or any(block.text.strip() for block in document.blocks)):
                warnings.append(f"The attachment {name!r} has no text.")
            if document.warning:
                warnings.append(f"In the attachment {name!r}: {document.warning}")

    def _body(self, forms: list[Mail | Part], warnings: list[str]) -> Iterator[Block]:
        """The last form, which is the richest, unless it is a stub with far fewer words than another."""
        documents, faults = [], []
        for form in reversed(forms):
            try:
                documents.append(self._read(form))
            except KitError as error:
                faults.append(f"A part of its body was not read. {error.cause}")
        if not documents:
            warnings += faults[:1]
            return
        sizes = list(map(_vocabulary, documents))
        best = next(form for form, size in zip(documents, sizes, strict=True) if size * 3 >= max(sizes) * 2)
        warnings += filter(None, [best.warning])
        # The lines of a decoded body are not those of the file.
        yield from (block.model_copy(update={"line": 0}) for block in best.blocks)

    def _read(self, content: Mail | Part) -> Document:
        if self._depth >= _MAX_DEPTH:
            raise LimitError(
                f"It lies too deep among emails inside emails: the limit is {_MAX_DEPTH} levels.",
                "Save it as a file of its own.",
            )
        self._depth += 1
        try:
            return self.document([content]) if isinstance(content, Mail) else self._counted(content)
        finally:
            self._depth -= 1

    def _counted(self, part: Part) -> Document:
        if part.data.startswith(ZIP_SIGNATURES):
            self._unpacked += Archive(part.data).unpacked_size
            check_unpacked_size(self._unpacked)
        check_text_size(self._characters)
        document = self._read_part(part, self)
        self._characters += sum(len(block.text) for block in document.blocks)
        return document


def _vocabulary(document: Document) -> int:
    return len({word for block in document.blocks for word in re.findall(r"\w+", _LINK.sub("", block.text))})


def _is_icon(attachment: tuple[str, Mail] | Part) -> bool:
    return isinstance(attachment, Part) and not may_hold_text(attachment.data)


def _within(place: str, blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        yield block.model_copy(update={"place": ", ".join(filter(None, (place, block.place)))})
