"""Results go to stdout and everything else to stderr. Text is never read as markup or terminal codes."""

import re
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import TextIO

import click

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def write(text: str) -> None:
    """Write part of a result, at once."""
    click.echo(_printable(text, sys.stdout), nl=False)


def line(text: str = "", *, style: str | None = None) -> None:
    """Write one line of a result. `style` is one of rich's, and applies in a terminal only."""
    _line(text, style, sys.stdout)


def notice(text: str, *, style: str | None = "dim") -> None:
    _line(text, style, sys.stderr)


def spinner(label: str) -> AbstractContextManager[object]:
    """Show, in a terminal only, that slow work is going on."""
    if not sys.stderr.isatty():
        return nullcontext()
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    shown = Spinner("dots", Text(_printable(label, sys.stderr), style="dim"))
    return Live(shown, console=Console(stderr=True), transient=True, redirect_stdout=False)


def _line(text: str, style: str | None, stream: TextIO) -> None:
    text = _printable(" ".join(text.splitlines()), stream)
    if style and stream.isatty():
        from rich.console import Console

        Console(file=stream).out(text, style=style, highlight=False)
    else:
        click.echo(text, file=stream)


def _printable(text: str, stream: TextIO) -> str:
    encoding = stream.encoding or "utf-8"
    return _CONTROLS.sub("", text).encode(encoding, "replace").decode(encoding)
