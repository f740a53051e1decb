"""The traceback of a tool's exception, as it is kept for the developer."""

import traceback
from collections.abc import Callable
from types import TracebackType

from _kit_core.values import well_formed

MAX_TRACEBACK_CHARACTERS = 16_000
_CALLERS = ("agents_kit", "_kit_core", "asyncio", "concurrent")


def traceback_of(error: BaseException, redact: Callable[[str], str], *, frames_only: bool) -> str:
    """With `frames_only`, it has no exception's message. This reads source files, so it blocks."""
    start = _from_the_tool(error.__traceback__)
    if frames_only:
        frames = traceback.format_tb(start)
        lines = ["Traceback (most recent call last):\n", *frames, f"{type(error).__name__}\n"]
    else:
        lines = traceback.format_exception(type(error), error, start)
    text = well_formed(redact("".join(lines)))  # Before the cut, which could split a credential.
    if len(text) <= MAX_TRACEBACK_CHARACTERS:
        return text
    half = MAX_TRACEBACK_CHARACTERS // 2 - 50
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters are cut here.]\n{text[-half:]}"


def _from_the_tool(whole: TracebackType | None) -> TracebackType | None:
    """Without the frames that called the tool. A tool of the kit's own has no others, and keeps them."""
    rest = whole
    while rest and str(rest.tb_frame.f_globals.get("__name__")).partition(".")[0] in _CALLERS:
        rest = rest.tb_next
    return rest or whole
