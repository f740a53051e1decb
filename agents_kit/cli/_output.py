"""Results go to stdout and everything else to stderr. Text is never read as markup or terminal codes."""

import json
import re
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TextIO

import click

PROMPT = "> "
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def write(text: str) -> None:
    """Write part of a result, at once."""
    click.echo(_printable(text, sys.stdout), file=sys.stdout, nl=False)


def line(text: str = "", *, style: str | None = None) -> None:
    """Write one line of a result. `style` is one of rich's, and applies in a terminal only."""
    _line(text, style, sys.stdout)


def notice(text: str, *, style: str | None = "dim") -> None:
    _line(text, style, sys.stderr)


def write_json(document: object) -> None:
    """ASCII alone, so that it is safe in any terminal and any encoding."""
    click.echo(json.dumps(document, indent=2, allow_nan=False))


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Columns that fit a terminal, or lines of tab-separated cells in a pipe."""
    if not sys.stdout.isatty():
        write("".join("\t".join(map(_one_line, row)) + "\n" for row in (headings, *rows)))
        return
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def cell(text: str) -> Text:
        return Text(_printable(_one_line(text), sys.stdout))

    columns = (Column(cell(heading), overflow="fold") for heading in headings)
    shown = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        shown.add_row(*map(cell, row))
    Console().print(shown)


def shortened(text: str, length: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= length else f"{text[: length - 3]}..."


def show_warnings() -> None:
    """Turn the kit's logged warnings, which may quote a file, into notices."""
    import logging

    class Notices(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            notice(record.getMessage(), style="yellow")

    logging.lastResort = Notices(logging.WARNING)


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


def _one_line(text: str) -> str:
    return " ".join(text.replace("\t", " ").splitlines())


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
