"""What users give as an image's data, as the base64 that vendors take."""

import base64
import binascii
import os
import re
from typing import Any

from _kit_core.errors import InvalidInputError

_MAGIC = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)", re.S
)
_DATA_URL = re.compile(r"\s*data:([^;,]*)[^,]*;base64,", re.IGNORECASE)
_URL = re.compile(r"\s*[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_URL_SAFE = str.maketrans("-_", "+/")


def read_image_data(data: Any) -> tuple[str, str | None]:
    """The base64 of bytes, base64 or a `data:` URL, and the media type if the data tells it."""
    if isinstance(data, bytes | bytearray | memoryview):
        raw = bytes(data)
        if _media_type(raw) or not raw.isascii():
            return base64.b64encode(raw).decode(), _media_type(raw)
        data = raw.decode()  # What `base64.b64encode` returns.
    if not isinstance(data, str):
        raise _refusal("a path" if isinstance(data, os.PathLike) else f"of type {type(data).__name__}")
    stated = None
    if url := _DATA_URL.match(data):
        data, stated = data[url.end() :], url[1].lower()
    text = data.strip().replace("\n", "").replace("\r", "")
    if raw := _decoded(text):
        return text, stated or _media_type(raw)
    # Many a path or phrase would pass for loose base64, so it counts only if it holds an image.
    text = "".join(text.split()).translate(_URL_SAFE).rstrip("=")
    text += "=" * (-len(text) % 4)
    if found := _media_type(_decoded(text)):
        return text, stated or found
    if _URL.match(data):  # It is not quoted, since it may hold a credential.
        raise InvalidInputError(
            "Invalid Image: its data is a URL, and none is fetched. "
            "Download the image and give its bytes or their base64: Image(data=response.content)."
        )
    raise _refusal("not base64" if text else "empty")


def _decoded(text: str) -> bytes:
    try:
        return binascii.a2b_base64(text, strict_mode=True)
    except ValueError:
        return b""


def _media_type(raw: bytes) -> str | None:
    return f"image/{found.lastgroup}" if (found := _MAGIC.match(raw)) else None


def _refusal(fault: str) -> InvalidInputError:
    return InvalidInputError(
        f"Invalid Image: its data is {fault}. Give the image's bytes or their base64; "
        "for a file, Image(data=Path(name).read_bytes())."
    )
