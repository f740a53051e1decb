"""Image files, by OCR."""

import io
from collections.abc import Iterator

from PIL import Image, ImageOps

from _kit_core.errors import LimitError, UnsupportedError
from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._ocr import OCR_REMEDY, can_recognize, check_page_count, scale_for
from agents_kit.knowledge.reading._ocr_engine import recognize
from agents_kit.knowledge.reading._page_faults import Fault, warning_about
from agents_kit.knowledge.reading._pdf_hyphens import with_whole_words
from agents_kit.knowledge.reading._pdf_layout import page_blocks
from agents_kit.knowledge.reading._warnings import may_hold_text

_MAX_PIXELS = 80_000_000
_LEAST_SIDE = 128


def read_image(data: bytes) -> Document:
    if not may_hold_text(data):
        raise UnsupportedError("The file is an image of an icon's size, with no text.", "Leave it out.")
    if not can_recognize():
        raise UnsupportedError(
            "The file is a binary image, with no text unless the 'ocr' extra reads it.", OCR_REMEDY
        )
    blocks: list[Block] = []
    faults: list[Fault | None] = []
    for place, picture in _pages(data):
        words, fault = recognize(picture)
        blocks += page_blocks(words, place)
        faults.append(fault)
    if set(faults) == {"wordless"}:
        raise UnsupportedError(
            "The image has no text that OCR could read.", "It knows the Latin, Chinese and Japanese scripts."
        )
    return Document(blocks=with_whole_words(blocks), warning=warning_about(faults))


def _pages(data: bytes) -> Iterator[tuple[str, Image.Image]]:
    """Only a TIFF has pages. The further frames of other formats are films or previews."""
    try:
        with Image.open(io.BytesIO(data), formats=["PNG", "JPEG", "TIFF", "WEBP", "GIF", "BMP"]) as image:
            count = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
            check_page_count(count)
            for index in range(count):
                image.seek(index)
                if image.width * image.height > _MAX_PIXELS:
                    raise _too_large()
                yield f"page {index + 1}" if count > 1 else "", _on_paper(ImageOps.exif_transpose(image))
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise _too_large() from None


def _too_large() -> LimitError:
    return LimitError(f"The image is too large: the limit is {_MAX_PIXELS:,} pixels.", "Make it smaller.")


def _on_paper(image: Image.Image) -> Image.Image:
    """In plain colours, on a ground that shows transparent text, and not too narrow for the detector."""
    if image.mode.startswith("I;16"):
        image = image.convert("I").point(lambda value: value / 256)
    image = image.convert("RGBA")
    scale = scale_for(*image.size)
    image.thumbnail((max(image.width * scale, 1), max(image.height * scale, 1)))
    paper = Image.new("RGB", (max(image.width, _LEAST_SIDE), max(image.height, _LEAST_SIDE)), "white")
    paper.paste(image, mask=image)
    return paper
