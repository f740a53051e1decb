"""How much one source may hold."""

from _kit_core.errors import LimitError

_MIB = 1024 * 1024
MAX_FILE_BYTES = 100 * _MIB
MAX_UNPACKED_BYTES = 200 * _MIB
MAX_TEXT_CHARACTERS = 50_000_000


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise LimitError(f"The file is too large: the limit is {MAX_FILE_BYTES // _MIB} MiB. Split it.")


def check_unpacked_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise LimitError(
            f"The file is too large when unpacked: the limit is {MAX_UNPACKED_BYTES // _MIB} MiB. Split it."
        )


def check_text_size(characters: int) -> None:
    if characters > MAX_TEXT_CHARACTERS:
        raise LimitError(
            f"The file's text is too large: the limit is {MAX_TEXT_CHARACTERS:,} characters. Split it."
        )
