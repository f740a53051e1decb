"""Attachments as the protocols carry them: in base64, or as `data:` URLs. No other URL is fetched."""

import base64
import mimetypes
from urllib.parse import unquote, unquote_to_bytes

from _kit_core.errors import InvalidInputError
from providers_kit import File, Image

MEDIA_TYPES = mimetypes.MimeTypes()
"""Made at import, since the module's own functions read the system's files on first use."""


def from_base64(data: str, name: str | None, media_type: str | None) -> File:
    try:
        return from_bytes(base64.b64decode("".join(data.split()), validate=True), name, media_type)
    except ValueError:
        raise InvalidInputError(f"The data of {name or 'an attachment'!r:.80} is not base64.") from None


def from_url(url: str, name: str | None, media_type: str | None = None) -> File:
    if not url.startswith("data:"):
        raise InvalidInputError("The service fetches no attachment from a URL.", "Send the file's own bytes.")
    head, _, data = url.removeprefix("data:").partition(",")
    media_type = media_type or head.partition(";")[0]
    if head.endswith(";base64"):
        return from_base64(unquote(data), name, media_type)
    return from_bytes(unquote_to_bytes(data), name, media_type)


def from_bytes(data: bytes, name: str | None, media_type: str | None) -> File:
    name = name or f"attachment{MEDIA_TYPES.guess_extension(media_type or '') or ''}"
    return File(name=name[-255:], data=data, media_type=media_type or "")


def to_base64(part: Image | File) -> tuple[str, str]:
    """Its media type and its base64. Of a file that is no image or PDF, a history keeps only the text."""
    if isinstance(part, Image):
        return part.media_type, part.data
    media_type, data = (part.media_type, part.data) if part.data else ("text/plain", part.text.encode())
    return media_type, base64.b64encode(data).decode()


def name_of(file: File) -> str:
    """One that fits what `to_base64` gives, since the client may send that back."""
    return file.name if file.data or file.name.endswith(".txt") else f"{file.name}.txt"
