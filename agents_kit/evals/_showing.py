"""Laying a report out as tables, and those as text."""

import shutil
from collections.abc import Sequence
from io import StringIO

from agents_kit._values.evals import Score, Sheet, Table
from providers_kit import Usage

MAX_ROWS = 10
_MAX_CELL = 160


def score_text(score: Score) -> str:
    interval = "" if score.low is None else f" ({score.low:.3f} to {score.high:.3f})"
    return f"{score.mean:.3f}{interval}"


def cost_text(usage: Usage) -> str:
    if usage.cost is None:
        return "unknown" if usage.total_tokens else "$0"
    return f"${usage.cost:.4f}"


def one_line(text: str) -> str:
    """Short, and without the control characters with which a model's text could steer a terminal."""
    line = " ".join(text[: 4 * _MAX_CELL].split())
    line = line if len(line) <= _MAX_CELL else f"{line[:_MAX_CELL]}…"
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)


def listing(columns: list[str], rows: Sequence[Sequence[str]]) -> list[Table | str]:
    """The first few rows, and how many more there are."""
    if not rows:
        return []
    table = Table(columns, [list(map(one_line, row)) for row in rows[:MAX_ROWS]])
    return [table, f"{len(rows) - MAX_ROWS:,} more are in report.rows."] if len(rows) > MAX_ROWS else [table]


def as_text(sheet: Sheet) -> str:
    import rich.box
    import rich.console
    import rich.table

    page, width = StringIO(), max(80, shutil.get_terminal_size((110, 0)).columns)
    console = rich.console.Console(
        file=page, width=width, color_system=None, markup=False, emoji=False, force_jupyter=False
    )
    console.print(one_line(f"{sheet.kind} {sheet.title or ''}"))
    for part in sheet.parts:
        if isinstance(part, str):
            console.print(part)
            continue
        table = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for column in part.columns:
            table.add_column(column, overflow="fold")
        for row in part.rows:
            table.add_row(*row)
        console.print("", table, "")
    return "\n".join(line.rstrip() for line in page.getvalue().splitlines()).replace("\n\n\n", "\n\n").strip()
