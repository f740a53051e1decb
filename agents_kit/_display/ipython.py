"""Showing a handle in IPython: what is known at once, and then what the store holds."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from _kit_core.errors import ClosedError, KitError
from agents_kit._api.handle import Handle, Target, target_of
from agents_kit._api.job import Job, known_of
from agents_kit._display.handles import current_html, current_job_html, known_html, known_job_html
from agents_kit._display.notebook import recent_of
from agents_kit._display.values import arrow_html, list_html

_Current = Callable[[], Awaitable[str | None]]
"""Reads the store, and gives the HTML that is to replace what was shown, if any."""


def display_handle(handle: Handle) -> None:
    target = target_of(handle)
    own_records = _own_records(target)

    async def current() -> str | None:
        html = await _or_else(current_html(target), partial(known_html, target))
        # A cell that shows a conversation and then changes it means to show it as it was.
        return html if _own_records(target) == own_records else None

    _display(target, {"text/plain": repr(handle), "text/html": known_html(target)}, current)


def display_job(job: Job[Any]) -> None:
    async def current() -> str | None:
        return await _or_else(current_job_html(job), partial(known_job_html, job))

    _display(known_of(job)[0], {"text/plain": repr(job), "text/html": known_job_html(job)}, current)


def _display(target: Target, bundle: dict[str, str], current: _Current) -> None:
    shell: Any = get_ipython()
    # A terminal has no HTML to update, and no loop between cells.
    live = hasattr(shell, "kernel") and not target.runs.lifecycle.sealed and _loop_is_running()
    output = display(bundle, raw=True, display_id=live or None)
    if live:
        # In an empty context the update goes out under whichever cell is running then. A program that
        # executes a notebook, unlike a browser, listens to no other.
        update = _update(shell, output, bundle, current)
        contextvars.Context().run(target.runs.lifecycle.spawn, update, "display")


async def _or_else(current: Awaitable[str], known: Callable[[str], str]) -> str | None:
    try:
        return await current
    except ClosedError:
        return None
    except KitError as error:
        return known(f"This may be out of date. {error}")


async def _update(shell: Any, output: Any, shown: dict[str, str], current: _Current) -> None:
    if (html := await current()) in (None, shown["text/html"]):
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
