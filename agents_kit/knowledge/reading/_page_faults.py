"""What can keep a page from being read well, and the warning that says so."""

from collections.abc import Sequence
from typing import Literal

from agents_kit.knowledge.reading._ocr import OCR_REMEDY

Fault = Literal[
    "scanned",
    "garbled",
    "incomplete",
    "jumbled",
    "damaged",
    "overprinted",
    "illustrated",
    "wordless",
    "doubtful",
]
UNNAMED_CHARACTERS = "Some pages have characters that their fonts do not name"

_WARNINGS: dict[Fault, str] = {
    "scanned": "Scanned pages were not read ({}).",
    "garbled": "Pages whose fonts hide their letters were not read ({}).",
    "damaged": "Damaged pages were not read ({}).",
    "incomplete": UNNAMED_CHARACTERS + " ({}).",
    "jumbled": "Some pages have words that may be split, or have their letters out of order ({}).",
    "overprinted": "Some pages have words printed over each other, which may be misread ({}).",
    "illustrated": "Large pictures beside the text of some pages were not read ({}).",
    "wordless": "OCR could read no text on some pages ({}).",
    "doubtful": "OCR may have misread or missed words on some pages ({}).",
}
_MAX_LISTED = 20


def warning_about(faults: Sequence[Fault | None]) -> str | None:
    """`faults` has an entry for each page."""
    sentences = []
    for fault, sentence in _WARNINGS.items():
        if pages := [str(number) for number, found in enumerate(faults, 1) if found == fault]:
            listed = ", ".join(pages[:_MAX_LISTED]) + (", ..." if len(pages) > _MAX_LISTED else "")
            sentences.append(sentence.format(listed))
    if "scanned" in faults or "garbled" in faults:
        sentences.append(OCR_REMEDY)
    return " ".join(sentences) or None
