"""What the built-in tools share: their reach, and the caps on their output."""

import asyncio
import math
from collections.abc import Iterable

from _kit_core.errors import InvalidConfigError
from agents_kit._calling.context import ToolContext
from agents_kit._files.reach import Reach

MAX_LINES = 2000
MAX_CHARACTERS = 30_000


async def reach_of(ctx: ToolContext) -> Reach:
    return await asyncio.to_thread(Reach, ctx.workspace.context, ctx.private_paths, exact=True)


def fitting(lines: Iterable[str], limit: int = MAX_LINES) -> list[str]:
    """The first lines that fit in one result. The very first is always among them, however long."""
    kept: list[str] = []
    size = 0
    for line in lines:
        size += len(line) + 1
        if kept and (size > MAX_CHARACTERS or len(kept) >= min(limit, MAX_LINES)):
            break
        kept.append(line)
    return kept


def with_notes(text: str, *notes: str) -> str:
    """Output, followed by the tool's own remarks in brackets."""
    return "\n".join(filter(None, [text, *(f"[{note}]" for note in notes if note)]))


def check_seconds(name: str, seconds: float) -> None:
    if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise InvalidConfigError(f"{name} is {seconds!r}.", "Give a number of seconds above 0.")
