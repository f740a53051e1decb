"""`read` and `ls`."""

import asyncio
import os
from typing import Annotated

from pydantic import Field

from agents_kit._calling.context import ToolContext
from agents_kit._files.confined import explained, open_folder, read_bytes
from agents_kit._files.reach import Reach
from agents_kit._values.tool_results import ToolError
from agents_kit.tools._builtin import MAX_CHARACTERS, MAX_LINES, fitting, reach_of, with_notes
from agents_kit.tools.coding._text import decode, redacted_lines, split_lines
from providers_kit import Image
from providers_kit._messages import media_type_of

MAX_IMAGE_BYTES = 24_000_000
"""As much as the images of one tool result may hold."""

Count = Annotated[int, Field(ge=1)]
Offset = Annotated[int, Field(ge=0)]


async def read(ctx: ToolContext, path: str, offset: Offset = 1, limit: Count = MAX_LINES) -> str | Image:
    """Read a text file, or see an image (PNG, JPEG, GIF, WebP). A long file comes in pages.

    Args:
        path: Relative to the working folder, or absolute.
        offset: The first line to show, counted from 1.
        limit: The most lines to show.
    """
    reach = await reach_of(ctx)

    def load() -> str | Image:
        data = read_bytes(reach.resolve(path))
        if media_type_of(data):
            if len(data) > MAX_IMAGE_BYTES:
                raise ToolError(f"The image passes the limit of {MAX_IMAGE_BYTES:,} bytes. Scale it down.")
            return Image(data=data)
        if (file := decode(data)) is None:
            raise ToolError(f"{path} is binary ({len(data):,} bytes). Inspect it with another tool.")
        return _page(ctx, split_lines(file.text), max(offset, 1) - 1, min(limit, MAX_LINES))

    return await asyncio.to_thread(load)


async def ls(ctx: ToolContext, path: str = ".", offset: Offset = 1, limit: Count = 500) -> str:
    """List a folder. Names of folders end in "/", and names of links in "@".

    Args:
        path: Relative to the working folder, or absolute.
        offset: The first entry to show, counted from 1.
        limit: The most entries to show.
    """
    names = await asyncio.to_thread(_names, await reach_of(ctx), path)
    start = max(offset, 1) - 1
    shown = fitting(names[start:], limit)
    if not shown:
        return f"[The folder has {len(names)} entries.]"
    end = start + len(shown)
    more = f"Entries {start + 1}-{end} of {len(names)}. Continue with offset={end + 1}."
    return with_notes("\n".join(shown), more if end < len(names) else "")


def _page(ctx: ToolContext, lines: list[str], start: int, limit: int) -> str:
    if not lines:
        return "[The file is empty.]"
    if start >= len(lines):
        raise ToolError(f"The file has only {len(lines)} lines. Give a lower offset.")
    shown = fitting(redacted_lines(lines, start, start + limit, ctx.redact))
    text, end = "\n".join(shown), start + len(shown)
    cut = f"Line {end} is cut at {MAX_CHARACTERS:,} characters. Use grep or bash for the rest of it."
    more = f"Lines {start + 1}-{end} of {len(lines)}. Continue with offset={end + 1}."
    return with_notes(
        text[:MAX_CHARACTERS], cut if len(text) > MAX_CHARACTERS else "", more if end < len(lines) else ""
    )


def _names(reach: Reach, path: str) -> list[str]:
    target = reach.resolve(path)
    hidden = {zone.name for zone in reach.zones if zone.parent == target and not reach.can_read(zone)}
    with explained(target), open_folder(target) as folder, os.scandir(folder) as entries:
        names = [entry.name + _suffix(entry) for entry in entries if entry.name not in hidden]
    return sorted(names, key=lambda name: (name.casefold(), name))


def _suffix(entry: os.DirEntry[str]) -> str:
    if entry.is_symlink():
        return "@"
    return "/" if entry.is_dir() else ""
