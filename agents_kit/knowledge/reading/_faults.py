"""The reasons for not reading a file that several formats share."""

from _kit_core.errors import InvalidInputError, UnsupportedError


def encrypted() -> UnsupportedError:
    return UnsupportedError("The file is encrypted. Save a copy without the password.")


def damaged(format_name: str) -> InvalidInputError:
    return InvalidInputError(
        f"The file is damaged: it is not a valid {format_name} file. Restore or export it again."
    )
