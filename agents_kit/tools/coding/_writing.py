"""`write` and `edit`."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, closing
from pathlib import Path
from typing import Annotated

from pydantic import Field

from _kit_core.errors import NotFoundError
from _kit_core.locks import PathLock
from _kit_core.tasks import finish
from _kit_core.values import well_formed
from agents_kit._calling.context import ToolContext
from agents_kit._files.confined import explained, read_bytes
from agents_kit._files.system import system
from agents_kit._values.credentials import MARKER, overwrites_secret
from agents_kit._values.tool_results import ToolError
from agents_kit.tools._builtin import reach_of
from agents_kit.tools.coding._text import decode, replace_exactly

MAX_CHANGE_BYTES = 8 * 2**20
"""The largest file that can be changed, since its old content is stored for `undo`."""
_LOCK_SECONDS = 30


async def write(ctx: ToolContext, path: str, content: str) -> str:
    """Create a file, with any missing folders, or replace all of its content.

    Args:
        path: Relative to the working folder, or absolute.
        content: The whole text of the file.
    """
    data = well_formed(content).encode()
    await _change(ctx, path, lambda _: data, create=True)
    return f"Wrote {len(data):,} bytes to {path}."


async def edit(
    ctx: ToolContext,
    path: str,
    old_string: Annotated[str, Field(min_length=1)],
    new_string: str,
    replace_all: bool = False,
) -> str:
    """Replace exact text in a file.

    Args:
        path: Relative to the working folder, or absolute.
        old_string: The text to replace, with its whitespace. It must occur exactly once.
        new_string: The text to put in its place.
        replace_all: Replace every occurrence.
    """

    def apply(before: bytes | None) -> bytes:
        if before is None:
            raise ToolError(f"{path} does not exist. Check the path, or create it with write.")
        if (file := decode(before)) is None:
            raise ToolError(f"{path} is binary. Only text files can be edited.")
        if MARKER in old_string and MARKER not in file.text:
            raise ToolError(f"{MARKER} hides a secret and is not in the file. Edit the text around it.")
        new = well_formed(new_string)
        return file.encode(replace_exactly(file.text, old_string, new, everywhere=replace_all))

    await _change(ctx, path, apply, create=False)
    return f"Edited {path}."


async def _change(
    ctx: ToolContext, path: str, make: Callable[[bytes | None], bytes], *, create: bool
) -> None:
    reach = await reach_of(ctx)
    target = await asyncio.to_thread(reach.resolve, path, write=True)
    if create and path.endswith(("/", os.sep)):
        raise ToolError(f"{path} names a folder. Name a file; its folders are made as needed.")
    async with _locked_folder(target, reach.can_write if create else None) as folder:
        before, after = await asyncio.to_thread(_prepare, ctx, target, make)
        if after != before:
            await ctx.record_change(target, before, after)
            await finish(asyncio.to_thread(_commit, folder, target, before, after))


@asynccontextmanager
async def _locked_folder(
    target: Path, may_create: Callable[[Path], bool] | None
) -> AsyncIterator[system.Folder]:
    """Hold a file's folder against other conversations and processes. The file itself gets replaced."""
    with ExitStack() as stack:

        def enter() -> tuple[system.Folder, PathLock]:
            with explained(target):
                folder = stack.enter_context(system.open_folder(target.parent, may_create))
                return folder, stack.enter_context(closing(PathLock(folder.path, folder.descriptor)))

        folder, lock = await finish(asyncio.to_thread(enter))
        deadline = asyncio.get_running_loop().time() + _LOCK_SECONDS
        while not _try_lock(lock):
            if asyncio.get_running_loop().time() > deadline:
                raise ToolError(f"Another process keeps {target.parent} locked. Try again later.")
            await asyncio.sleep(0.005)
        yield folder


def _try_lock(lock: PathLock) -> bool:
    try:
        return lock.try_acquire()
    except OSError:  # Where the file system has no locks, `_commit` still checks for changes.
        return True


def _prepare(
    ctx: ToolContext, target: Path, make: Callable[[bytes | None], bytes]
) -> tuple[bytes | None, bytes]:
    before = _content(target)
    after = make(before)
    if len(after) > MAX_CHANGE_BYTES:
        raise ToolError(f"The file would pass the limit of {MAX_CHANGE_BYTES // 2**20} MiB. Split it.")
    if before is not None and not system.is_writable(target):  # Replacing it would ignore its mode.
        raise ToolError(f"{target} is write-protected. Change its mode first.")
    old, new = decode(before or b""), decode(after)
    if old and new and overwrites_secret(old.text, new.text, ctx.redact):
        raise ToolError(f"This would put {MARKER} over a real secret. Use edit on the text around it.")
    if after != before:
        with explained(target):  # Before the change is recorded, and so announced.
            system.require_unused(target)
    return before, after


def _commit(folder: system.Folder, target: Path, before: bytes | None, after: bytes) -> None:
    if _content(target) != before:
        raise ToolError(f"Something else just changed {target}, so it was left alone. Read it again.")
    with explained(target):
        folder.replace(target.name, after)


def _content(target: Path) -> bytes | None:
    try:
        return read_bytes(target, MAX_CHANGE_BYTES)
    except NotFoundError:
        return None
