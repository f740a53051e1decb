"""The report of an evaluation or a backtest."""

from agents_kit._display.html import Html, card, note, table
from agents_kit._values.evals import Sheet


def sheet_html(sheet: Sheet) -> Html:
    parts = (note(part) if isinstance(part, str) else table(part.columns, part.rows) for part in sheet.parts)
    return card(sheet.kind, sheet.title, None, *parts)
