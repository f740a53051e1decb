"""`agents-kit sql`: a query over an agent's history."""

import math
import sys
from numbers import Number
from typing import Any

import click

from _kit_core.errors import InvalidInputError
from agents_kit.cli import _options
from agents_kit.cli._output import shortened, table, write_json
from agents_kit.cli._place import Place

_TERMINAL_CELL_LENGTH = 200


@click.command()
@click.argument("query")
@_options.store
@_options.folder
@_options.agent
@_options.as_json
@_options.at_place
async def sql(place: Place, query: str, as_json: bool) -> None:
    """Run a read-only DuckDB query over an agent's history.

    The views are workspaces, conversations, runs, messages, tool_calls, decisions and sources.
    """
    from agents_kit.cli._opening import one_agent

    async with one_agent(place._replace(embedder="none")) as agent:
        result = await agent.sql(query)
    try:
        rows = _plain(result.to_pylist())
    except (OverflowError, ValueError) as error:
        raise InvalidInputError(f"A value cannot be shown ({error}). Cast its column to VARCHAR.") from None
    if as_json:
        write_json(rows)
    else:
        table(result.column_names, [[_cell(value) for value in row.values()] for row in rows])


def _plain(value: Any) -> Any:
    """The nearest JSON value. DuckDB's sums are decimals, and JSON has no NaN."""
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case Number():
            return _plain_decimal(value)
        case dict():
            return {str(key): _plain(item) for key, item in value.items()}
        case list() | tuple():
            return _plain(value._asdict()) if hasattr(value, "_asdict") else list(map(_plain, value))
        case bytes():
            return value.hex()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _plain_decimal(value: Any) -> int | float:
    return int(value) if value == int(value) else float(value)


def _cell(value: object) -> str:
    import json

    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return shortened(text, _TERMINAL_CELL_LENGTH) if sys.stdout.isatty() else text
