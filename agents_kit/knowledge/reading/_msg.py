"""Outlook messages. olefile opens the container, where each property is a stream named by its number."""

import io
import struct
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from typing import Any

import compressed_rtf
import olefile

from agents_kit.knowledge.reading._mail import Mail, Part, mail_text, text_encoding
from agents_kit.knowledge.reading._refusals import check_unpacked_size

_SUBJECT, _SENT, _SENDER_NAME, _SENDER_ADDRESS, _SENDER_SMTP = 0x0037, 0x0039, 0x0C1A, 0x0C1F, 0x5D01
_BODY, _RTF_BODY, _HTML_BODY, _BODY_CODE_PAGE, _CODE_PAGE = 0x1000, 0x1009, 0x1013, 0x3FDE, 0x3FFD
_NAME, _ADDRESS, _SMTP, _RECIPIENT_KIND = 0x3001, 0x3003, 0x39FE, 0x0C15
_DATA, _SHORT_FILE_NAME, _FILE_NAME, _MEDIA_TYPE = 0x3701, 0x3704, 0x3707, 0x370E
_RECIPIENTS = {
    "To": (1, 0x0E04),
    "Cc": (2, 0x0E03),
    "Bcc": (3, 0x0E02),
}  # Their kind, and their names in short.
_UNICODE, _EIGHT_BIT, _BINARY, _FOLDER = "001F", "001E", "0102", "000D"
_CODE_PAGES = {
    **{28590 + part: f"iso-8859-{part}" for part in range(1, 16)},
    **dict.fromkeys((50220, 50221, 50222), "iso2022_jp_ext"),
    20866: "koi8-r",
    21866: "koi8-u",
    51932: "euc-jp",
    51949: "cp949",
    54936: "gb18030",
}


def parse_msg(data: bytes) -> list[Mail]:
    with olefile.OleFileIO(io.BytesIO(data)) as container:
        # Streams may claim to share their sectors, and so to be larger than the file.
        check_unpacked_size(sum(entry.size for entry in container.direntries if entry))
        return [_mail(_Folder(container, container.root, [], header_bytes=32))]


class _Folder:
    """The properties of a message, a recipient or an attachment."""

    def __init__(
        self, container: Any, entry: Any, path: list[str], *, header_bytes: int, code_page: int = 0
    ) -> None:
        self._container = container
        self._children = {child.name.upper(): child for child in entry.kids}
        self._path = path
        table = self._stream("__PROPERTIES_VERSION1.0")[header_bytes:]
        rows = struct.iter_unpack("<2xH4xQ", table[: len(table) // 16 * 16])
        self._numbers: dict[int, int] = defaultdict(int, rows)
        self._code_page = self.number(_CODE_PAGE) or self.number(_BODY_CODE_PAGE) or code_page

    def number(self, tag: int) -> int:
        return self._numbers[tag] & 0xFFFFFFFF

    def time(self, tag: int) -> str:
        seconds = self._numbers[tag] // 10_000_000
        is_set = 0 < seconds < 2**36
        return (
            format_datetime(datetime(1601, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)) if is_set else ""
        )

    def data(self, tag: int, kind: str = _BINARY) -> bytes:
        return self._stream(f"__SUBSTG1.0_{tag:04X}{kind}")

    def text(self, *tags: int) -> str:
        """The first of these properties that has a value."""
        for tag in tags:
            wide = self.data(tag, _UNICODE).decode("utf-16-le", "replace").rstrip("\0")
            if text := wide or mail_text(self.data(tag, _EIGHT_BIT).rstrip(b"\0"), _charset(self._code_page)):
                return text
        return ""

    def folders(self, prefix: str, header_bytes: int = 8) -> list["_Folder"]:
        return [
            _Folder(
                self._container,
                entry,
                [*self._path, name],
                header_bytes=header_bytes,
                code_page=self._code_page,
            )
            for name, entry in sorted(self._children.items())
            if name.startswith(prefix)
        ]

    def _stream(self, name: str) -> bytes:
        return (
            bytes(self._container.openstream([*self._path, name]).read()) if name in self._children else b""
        )


def _charset(code_page: int) -> str:
    return _CODE_PAGES.get(code_page, f"cp{code_page}")


def _mail(message: _Folder) -> Mail:
    headers = {"From": _person(message.text(_SENDER_NAME), message.text(_SENDER_SMTP, _SENDER_ADDRESS))}
    recipients = message.folders("__RECIP_")
    for name, (kind, summary) in _RECIPIENTS.items():
        people = (r for r in recipients if r.number(_RECIPIENT_KIND) & 3 == kind)
        listed = ", ".join(_person(person.text(_NAME), person.text(_SMTP, _ADDRESS)) for person in people)
        headers[name] = listed or message.text(summary)
    mail = Mail(subject=message.text(_SUBJECT), headers=headers | {"Date": message.time(_SENT)})
    if forms := _bodies(message):
        mail.bodies.append([*forms])
    for attachment in message.folders("__ATTACH_"):
        _attach(attachment, mail)
    return mail


def _person(name: str, address: str) -> str:
    """Exchange's own addresses, which have no "@", say nothing to a reader."""
    return f"{name} <{address}>".strip() if "@" in address and address != name else name


def _bodies(message: _Folder) -> list[Part]:
    texts = {"text/plain": message.text(_BODY), "text/html": message.text(_HTML_BODY)}
    forms = [Part("body", text.encode(), kind, "utf-8") for kind, text in texts.items() if text.strip()]
    if html := message.data(_HTML_BODY).rstrip(b"\0"):
        forms.append(
            Part("body", html, "text/html", text_encoding(html, _charset(message.number(_BODY_CODE_PAGE))))
        )
    # The plain form has lost its exponents and tables, and Outlook often keeps its HTML only inside the RTF.
    if not any(form.media_type == "text/html" for form in forms) and (packed := message.data(_RTF_BODY)):
        try:
            rtf = compressed_rtf.decompress(packed)
        except Exception:  # It raises no narrower kind.
            if not forms:
                raise
        else:
            forms += [] if forms and b"\\fromtext" in rtf[:200] else [Part("body", rtf)]
    return forms


def _attach(attachment: _Folder, mail: Mail) -> None:
    name = attachment.text(_FILE_NAME, _SHORT_FILE_NAME, _NAME) or "unnamed"
    embedded = attachment.folders(f"__SUBSTG1.0_{_DATA:04X}{_FOLDER}", header_bytes=24)
    if data := attachment.data(_DATA):
        mail.attachments.append(Part(name, data, attachment.text(_MEDIA_TYPE) or None))
    elif embedded and ((inner := _mail(embedded[0])).subject or inner.bodies or inner.attachments):
        mail.attachments.append((name, inner))
    else:
        mail.warnings.append(
            f"The attachment {name[:100]!r} was not read. It is a link or an embedded object."
        )
