"""Emails in MIME, through the standard library: EML files, mailboxes and saved web pages."""

import re
from email import message_from_bytes
from email.errors import CloseBoundaryNotFoundDefect, HeaderParseError, InvalidBase64LengthDefect
from email.header import decode_header
from email.message import Message
from email.policy import Compat32

from agents_kit._files.decoding import decode_text
from agents_kit.knowledge.reading._mail import HEADERS, Mail, Part, mail_text, text_encoding

_MAILBOX_LINE = re.compile(rb"(?:\A|(?<=\n\n)|(?<=\n\r\n))From \S+ [^\n]*\d:\d\d[^\n]*\n")
_LONGEST_HEADER = 20_000
_NOT_CONTENT = ("application/pgp-signature", "application/pkcs7-signature", "application/x-pkcs7-signature")
_ENCRYPTED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")


class _RawHeaders(Compat32):
    """The newer policies raise on malformed headers, and this one would replace bytes outside ASCII."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        # The time to split a header into its parameters grows with the square of its length.
        return value[:_LONGEST_HEADER] if name.lower().startswith("content-") else value


def parse_eml(data: bytes) -> list[Mail]:
    if data.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in data[:4]:  # Saved again by an editor.
        data = decode_text(data).text.encode("utf-8", "replace")
    texts = filter(None, _MAILBOX_LINE.split(data) if data.startswith(b"From ") else [data])
    messages = (
        message_from_bytes(t.removeprefix(b"\xef\xbb\xbf").lstrip(), policy=_RawHeaders()) for t in texts
    )
    return [_mail(message) for message in messages]


def _mail(message: Message) -> Mail:
    headers = {name: ", ".join(map(_header, message.get_all(name, []))) for name in HEADERS}
    mail = Mail(subject=_header(message.get("Subject", "")), headers=headers)
    _collect(message, mail)
    return mail


def _header(value: str) -> str:
    try:
        text = value if value.isascii() else mail_text(value.encode("utf-8", "surrogateescape"), None)
    except UnicodeEncodeError:
        text = value
    try:
        pieces = decode_header(text[:_LONGEST_HEADER])
    except HeaderParseError:
        return text
    decoded = "".join(
        piece if isinstance(piece, str) else mail_text(piece, charset) if charset else _unencoded(piece)
        for piece, charset in pieces
    )
    return decoded + text[_LONGEST_HEADER:]


def _unencoded(piece: bytes) -> str:
    try:
        return piece.decode("raw-unicode-escape")  # As `decode_header` wrote it.
    except UnicodeDecodeError:
        return piece.decode("latin-1")


def _collect(message: Message, mail: Mail) -> None:
    kind, payload = message.get_content_type(), message.get_payload()
    children = [child for child in payload if isinstance(child, Message)] if isinstance(payload, list) else []
    if kind in _ENCRYPTED:
        mail.warnings.append("Its body is encrypted or sealed, and was not read.")
    elif kind == "message/delivery-status":
        mail.bodies.append(
            [Part("body", "".join(map(str, children)).encode("utf-8", "replace"), "text/plain")]
        )
    elif kind.startswith("message/") and children:
        mail.attachments.append(_forwarded(message, children[0]))
    elif kind == "multipart/alternative" and children:
        _collect_forms(children, mail)
    elif children:
        for child in children:
            _collect(child, mail)
    elif kind not in _NOT_CONTENT:
        _collect_part(message, mail)
    if any(isinstance(d, CloseBoundaryNotFoundDefect | InvalidBase64LengthDefect) for d in message.defects):
        mail.warnings.append("It is cut short or damaged, so a part may be missing.")


def _forwarded(wrapper: Message, inner: Message) -> tuple[str, Mail] | Part:
    name = _header(wrapper.get_filename() or inner.get("Subject") or "email")
    if wrapper.get("Content-Transfer-Encoding", "").strip().lower() == "base64" and not inner.keys():
        # The standard forbids this, so the parser has not decoded it.
        inner["Content-Transfer-Encoding"] = "base64"
        return Part(name, _bytes(inner), "message/rfc822")
    return name, _mail(inner)


def _collect_forms(children: list[Message], mail: Mail) -> None:
    """One form of the body is read, but the attachments of all."""
    forms: list[Mail | Part] = []
    for child in children:
        form = Mail(attachments=mail.attachments, warnings=mail.warnings)
        _collect(child, form)
        if child.get_content_type() == "text/calendar":  # An invitation, with what the other forms lack.
            mail.attachments += [part for parts in form.bodies for part in parts if isinstance(part, Part)]
        elif form.bodies:
            forms.append(Mail(bodies=form.bodies))
    if forms:
        mail.bodies.append(forms)


def _collect_part(message: Message, mail: Mail) -> None:
    if not (data := _bytes(message)).strip():
        return
    kind, name = message.get_content_type(), _header(message.get_filename() or "")
    is_text = kind.startswith(("text/", "multipart/"))
    encoding = text_encoding(data, message.get_content_charset()) if is_text else None
    if kind in ("text/css", "text/javascript") and "Content-Location" in message:  # Of a saved web page.
        return
    if name or not is_text or message.get_content_disposition() == "attachment":
        mail.attachments.append(Part(name or kind.replace("/", "."), data, kind, encoding))
        return
    if str(message.get_param("format", "")).lower() == "flowed":
        joint = b"" if str(message.get_param("delsp", "")).lower() == "yes" else b" "
        data = re.sub(rb"(?<!\n--) \r?\n(?![\r\n>])", joint, data)
    mail.bodies.append([Part("body", data, kind, encoding)])


def _bytes(message: Message) -> bytes:
    if encoding := message.get("Content-Transfer-Encoding"):
        message.replace_header("Content-Transfer-Encoding", encoding.strip())
    data = message.get_payload(decode=True)
    return data if isinstance(data, bytes) else b""
