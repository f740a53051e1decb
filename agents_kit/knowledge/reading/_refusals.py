"""The reasons for not reading a file that several formats share: its size, encryption and damage."""

from collections.abc import Iterable

from _kit_core.errors import InvalidInputError, LimitError, UnsupportedError
from agents_kit.knowledge.reading._document import Block

_MIB = 1024 * 1024
MAX_FILE_BYTES = 100 * _MIB
MAX_UNPACKED_BYTES = 200 * _MIB
MAX_TEXT_CHARACTERS = 50_000_000
MAX_ROWS = 3_000_000
MAX_TAGS = 10_000_000
MAX_DEPTH = 256


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise LimitError(f"The file is too large: the limit is {MAX_FILE_BYTES // _MIB} MiB.", "Split it.")


def check_unpacked_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise LimitError(
            f"The file is too large when unpacked: the limit is {MAX_UNPACKED_BYTES // _MIB} MiB.",
            "Split it.",
        )


def check_text_size(characters: int) -> None:
    if characters > MAX_TEXT_CHARACTERS:
        raise LimitError(
            f"The file's text is too large: the limit is {MAX_TEXT_CHARACTERS:,} characters.", "Split it."
        )


def within_text_limit(blocks: Iterable[Block]) -> list[Block]:
    """Collect blocks, but stop at the limit and not after the last one."""
    collected, characters = [], 0
    for block in blocks:
        check_text_size(characters := characters + len(block.text))
        collected.append(block)
    return collected


def check_row_count(rows: int) -> None:
    """`rows` are those of all sheets, each down to its last filled one."""
    if rows > MAX_ROWS:
        raise LimitError(f"The workbook is too large: the limit is {MAX_ROWS:,} rows.", "Split it.")


def check_tag_count(tags: int) -> None:
    if tags > MAX_TAGS:
        raise LimitError(f"The file's XML is too large: the limit is {MAX_TAGS:,} tags.", "Split it.")


def too_deep() -> LimitError:
    return LimitError(
        f"The file nests its parts too deeply: the limit is {MAX_DEPTH} levels.", "Export it again."
    )


def encrypted() -> UnsupportedError:
    return UnsupportedError("The file is encrypted.", "Save a copy without the password.")


def damaged(format_name: str) -> InvalidInputError:
    return InvalidInputError(
        f"The file is damaged: it is not a valid {format_name} file.", "Restore or export it again."
    )
