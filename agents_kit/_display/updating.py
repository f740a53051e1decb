"""Showing a handle in IPython: what is known at once, and then what the store holds."""

import asyncio
import contextvars
from contextlib import suppress
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from _kit_core.errors import ClosedError, KitError
from agents_kit._api.base import ConversationHandle, Handle
from agents_kit._display.handles import current_html, known_html


def display_handle(handle: Handle) -> None:
    bundle = {"text/plain": repr(handle), "text/html": known_html(handle)}
    shell: Any = get_ipython()
    # A terminal has no HTML to update, and no loop between cells.
    live = hasattr(shell, "kernel") and not handle._core.lifecycle.sealed and _loop_is_running()
    output = display(bundle, raw=True, display_id=live or None)
    if live:
        # In an empty context the update goes out under whichever cell is running then. A program that
        # executes a notebook, unlike a browser, listens to no other.
        update = _update(shell, output, handle, bundle, _own_records(handle))
        contextvars.Context().run(handle._core.runs.spawn, update, "display")


async def _update(shell: Any, output: Any, handle: Handle, shown: dict[str, str], own_records: int) -> None:
    try:
        html = await current_html(handle)
    except ClosedError:
        return
    except KitError as error:
        html = known_html(handle, f"This may be out of date. {error}")
    # A cell that shows a conversation and then changes it means to show it as it was.
    if html == shown["text/html"] or _own_records(handle) != own_records:
        return

    def send() -> None:
        output.update({**shown, "text/html": html}, raw=True)

    def send_again(_: object) -> None:  # The first may have fallen between two cells.
        shell.events.unregister("pre_run_cell", send_again)
        send()

    send()
    shell.events.register("pre_run_cell", send_again)


def _own_records(handle: Handle) -> int:
    return getattr(handle._journal, "own_records", 0) if isinstance(handle, ConversationHandle) else 0


def _loop_is_running() -> bool:
    with suppress(RuntimeError):
        return asyncio.get_running_loop().is_running()
    return False
