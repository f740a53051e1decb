"""From a file's bytes to its text."""

from _kit_core.errors import InvalidInputError

from ._document import Block, Document
from ._limits import check_file_size
from ._markdown import read_markdown

READER_VERSION = 1
"""Raised whenever the same bytes would give other text or other chunks."""


def read_document(
    data: bytes, *, name: str, media_type: str | None = None, encoding: str | None = None
) -> Document:
    """Extract a file's text, or raise a `KitError` that says why there is none. This blocks."""
    check_file_size(len(data))
    try:
        text = data.decode(encoding or "utf-8-sig").replace("\r\n", "\n")
    except UnicodeError as error:
        raise InvalidInputError("The file is binary, not text.") from error
    if not text.strip():
        raise InvalidInputError("The file is empty.")
    if name.endswith(".md") or media_type == "text/markdown":
        document = read_markdown(text)
        return Document(blocks=tuple(b for b in document.blocks if b.text.strip()), title=document.title)
    return Document(blocks=(Block(text=text, line=1),))
