"""Reading a prompt's attachments, at once and off the loop, so that nothing later needs their paths."""

import asyncio
import logging
import stat
from collections.abc import Awaitable, Callable, Sequence
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from _kit_core.errors import InvalidInputError, KitError, LimitError, NotFoundError, UnsupportedError
from _kit_core.values import well_formed
from agents_kit._store.attachments import addressed
from agents_kit._values.policy import Block
from agents_kit._values.prompts import MAX_PROMPT_CHARACTERS
from providers_kit import File
from providers_kit._messages import PDF, media_type_of

MAX_ATTACHED_BYTES = 24_000_000

Check = Callable[[str], Awaitable[str | Block]]

logger = logging.getLogger("agents_kit")


class _Read(NamedTuple):
    file: File
    """It keeps its bytes only if a model could take them: those of an image or a PDF."""
    pages: int = 0


async def read_attachments(
    given: Sequence[File | Path], conversation_id: str, check: Check
) -> list[File] | Block:
    """The files as they will be stored, once `check` has passed the name and the text of each."""
    files = []
    for read in await asyncio.to_thread(_read_all, given):
        if isinstance(checked := await _checked(read, check), Block):
            return checked
        files.append(await asyncio.to_thread(addressed, checked.file, conversation_id, checked.pages))
    return files


async def _checked(read: _Read, check: Check) -> _Read | Block:
    if isinstance(name := await check(read.file.name), Block):
        return name
    if isinstance(text := await check(read.file.text), Block):
        return text
    if (name, text) == (read.file.name, read.file.text):
        return read
    return _Read(File(name=name.strip()[:255] or "attachment", text=text or "[This file was withheld.]"))


def _read_all(given: Sequence[File | Path]) -> list[_Read]:
    reads, size, characters = [], 0, 0
    for item in given:
        try:
            file = item if isinstance(item, File) else _from_path(item, MAX_ATTACHED_BYTES - size)
            if (size := size + len(file.data)) > MAX_ATTACHED_BYTES:
                raise _too_large("24 MB of files")
            reads.append(read := _read(file))
            if (characters := characters + len(read.file.text)) > MAX_PROMPT_CHARACTERS:
                raise _too_large(f"{MAX_PROMPT_CHARACTERS:,} characters of text")
        except KitError as error:
            label = item.name if isinstance(item, File) else str(item)
            raise type(error)(f"Cannot attach {label!r:.300}. {error.cause}", error.remedy) from None
    return reads


def _too_large(limit: str) -> LimitError:
    return LimitError(
        f"It is too large: a prompt's attachments may hold {limit}.", "Split it, or ingest it as knowledge."
    )


def _from_path(path: Path, most: int) -> File:
    try:
        if not stat.S_ISREG((path := path.expanduser()).stat().st_mode):
            raise InvalidInputError("It is a folder or a device, not a file.", "Give the path of a file.")
        with path.open("rb") as stream:
            return File(data=stream.read(most + 1), name=well_formed(path.name))
    except (FileNotFoundError, NotADirectoryError):
        raise NotFoundError(
            "The file does not exist.", "Give its path, or its bytes as File(data=, name=)."
        ) from None
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InvalidInputError(f"The file cannot be read ({cause}).", "Check its path and access.") from None


def _read(file: File) -> _Read:
    """Nothing but the name is taken on trust. A file without bytes is one that `history` gave as text."""
    from agents_kit.knowledge.reading._formats import binary_format

    if not file.data and file.text.strip():
        return _Read(File(name=file.name, text=file.text))
    if media_type := media_type_of(file.data):
        _check_image(file.data)
        return _Read(File(name=file.name, data=file.data, media_type=media_type))
    if binary_format(file.data) == "PDF":
        return _read_pdf(file)
    return _Read(File(name=file.name, text=_text_of(file)))


def _read_pdf(file: File) -> _Read:
    """One without legible text is kept, since a model that takes PDFs sees its pages as pictures."""
    try:
        text, fault = _text_of(file), None
    except UnsupportedError as error:
        text, fault = f"[{error.cause} Its pages cannot be shown to this model.]", error
    from agents_kit.knowledge.reading._pdf import count_pages

    pages = count_pages(file.data)  # This refuses an encrypted one.
    if fault:
        logger.warning("An attachment can be read only by a model that takes PDFs. %s", fault)
    return _Read(File(name=file.name, data=file.data, text=text, media_type=PDF), pages)


def _text_of(file: File) -> str:
    from agents_kit.knowledge.reading import read_document

    document = read_document(file.data, name=file.name, media_type=file.media_type or None)
    parts, place = [], ""
    for block in document.blocks:
        if block.place and block.place != place:
            place = block.place
            parts.append(f"[{block.place}]")
        parts.append(block.text)
    if document.warning:
        logger.warning("An attachment may not have been read whole. %s", document.warning)
        parts.append(f"[{document.warning}]")
    return "\n\n".join(parts)


def _check_image(data: bytes) -> None:
    import PIL.Image

    try:
        with PIL.Image.open(BytesIO(data), formats=["PNG", "JPEG", "GIF", "WEBP"]) as picture:
            picture.draft(None, (64, 64))
            picture.load()
    except PIL.Image.DecompressionBombError:
        raise LimitError("The image is too large: it has too many pixels.", "Make it smaller.") from None
    except Exception:  # Decoders meet damage with errors of every kind.
        raise InvalidInputError("The image is damaged.", "Restore or export it again.") from None
