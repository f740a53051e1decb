"""Showing a handle in IPython: what is known at once, and then what the store holds."""

import asyncio
import contextvars
from contextlib import suppress
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from _kit_core.errors import ClosedError, KitError
from agents_kit._api.handle import Handle, Target, target_of
from agents_kit._display.handles import current_html, known_html
from agents_kit._display.notebook import recent_of
from agents_kit._display.values import arrow_html, list_html


def display_handle(handle: Handle) -> None:
    target = target_of(handle)
    bundle = {"text/plain": repr(handle), "text/html": known_html(target)}
    shell: Any = get_ipython()
    # A terminal has no HTML to update, and no loop between cells.
    live = hasattr(shell, "kernel") and not target.runs.lifecycle.sealed and _loop_is_running()
    output = display(bundle, raw=True, display_id=live or None)
    if live:
        # In an empty context the update goes out under whichever cell is running then. A program that
        # executes a notebook, unlike a browser, listens to no other.
        update = _update(shell, output, target, bundle, _own_records(target))
        contextvars.Context().run(target.runs.lifecycle.spawn, update, "display")


async def _update(shell: Any, output: Any, target: Target, shown: dict[str, str], own_records: int) -> None:
    try:
        html = await current_html(target)
    except ClosedError:
        return
    except KitError as error:
        html = known_html(target, f"This may be out of date. {error}")
    # A cell that shows a conversation and then changes it means to show it as it was.
    if html == shown["text/html"] or _own_records(target) != own_records:
        return

    def send() -> None:
        output.update({**shown, "text/html": html}, raw=True)

    def send_again(_: object) -> None:  # The first may have fallen between two cells.
        shell.events.unregister("pre_run_cell", send_again)
        send()

    send()
    shell.events.register("pre_run_cell", send_again)


def _own_records(target: Target) -> int:
    recent = recent_of(target)
    return recent.own_records if recent else 0


def _loop_is_running() -> bool:
    with suppress(RuntimeError):
        return asyncio.get_running_loop().is_running()
    return False


def prepare_shell() -> bool:
    """Whether there is a shell. It learns to show lists and Arrow tables, unless someone has taught it."""
    if (shell := get_ipython()) is None:
        return False
    formatter = shell.display_formatter.formatters["text/html"]
    for kind, render in ((list, _any_list_html), ("pyarrow.lib.Table", arrow_html)):
        if kind not in formatter:
            formatter.for_type(kind, render)
    return True


def _any_list_html(items: list[object]) -> object:
    own = getattr(items, "_repr_html_", None)  # A formatter for `list` is asked before a subclass is.
    return own() if own else list_html(items)
