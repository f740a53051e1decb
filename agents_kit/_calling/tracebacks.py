"""The traceback of a tool's exception, as it is kept for the developer."""

import traceback
from collections.abc import Callable

from _kit_core.values import well_formed

MAX_TRACEBACK_CHARACTERS = 16_000


def traceback_of(error: BaseException, redact: Callable[[str], str], *, frames_only: bool) -> str:
    """With `frames_only`, it has no exception's message. This reads source files, so it blocks."""
    if frames_only:
        frames = traceback.format_tb(error.__traceback__)
        lines = ["Traceback (most recent call last):\n", *frames, f"{type(error).__name__}\n"]
    else:
        lines = traceback.format_exception(error)
    text = well_formed(redact("".join(lines)))  # Before the cut, which could split a credential.
    if len(text) <= MAX_TRACEBACK_CHARACTERS:
        return text
    half = MAX_TRACEBACK_CHARACTERS // 2 - 50
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters are cut here.]\n{text[-half:]}"
