"""`sql_tool`."""

import csv
import io

from _kit_core.errors import InvalidConfigError
from agents_kit._calling.context import ToolContext
from agents_kit._calling.declare import tool
from agents_kit._calling.tool import Tool
from agents_kit._files.worker import run_worker
from agents_kit._values.tool_results import ToolError
from agents_kit.tools._builtin import MAX_LINES, check_seconds, fitting, reach_of, with_notes

MIN_MEMORY_MB = 64
_CELL_CHARACTERS = 1000


def sql_tool(*, max_rows: int = 200, timeout: float = 30, memory_mb: int = 1024) -> Tool:
    """The tool `sql`, which runs one read-only DuckDB statement over the workspace's data files.

    Args:
        max_rows: The most rows in a result.
        timeout: Seconds after which the query's process is killed.
        memory_mb: The memory that a query may take.
    """
    check_seconds("timeout", timeout)
    if not 0 < max_rows < MAX_LINES or memory_mb < MIN_MEMORY_MB:
        raise InvalidConfigError(
            f"Give max_rows of 1 to {MAX_LINES - 1}, and memory_mb from {MIN_MEMORY_MB}."
        )

    async def sql(ctx: ToolContext, query: str) -> str:
        """Query the workspace's CSV, Parquet and JSON files with DuckDB SQL. The result is CSV.

        Name files as tables: SELECT * FROM 'sales.csv', FROM 'logs/*.parquet', DESCRIBE 'users.json'.

        Args:
            query: One SELECT, DESCRIBE or SUMMARIZE statement.
        """
        arguments = (await reach_of(ctx), query, max_rows + 1, memory_mb)
        result = await run_worker("agents_kit.tools.sql._query:run_query", *arguments, timeout=timeout)
        if result.timed_out:
            raise ToolError(f"The query passed its time limit of {timeout:g} s. Make it do less.")
        if result.crash:
            raise ToolError(f"The query died, probably at its memory limit of {memory_mb} MB: {result.crash}")
        lines = fitting(_csv_line(ctx, row) for row in result.items[: max_rows + 1])
        more = f"Only the first {len(lines) - 1} rows are shown. Aggregate, or page with LIMIT and OFFSET."
        empty = "No rows." if len(result.items) == 1 else ""
        return with_notes("\n".join(lines), more if len(lines) < len(result.items) else empty)

    return tool(sql, idempotent=True, tags=["read", "sql"])


def _csv_line(ctx: ToolContext, row: list[str | None]) -> str:
    cells = ["NULL" if cell is None else ctx.redact(cell) for cell in row]
    line = io.StringIO()
    csv.writer(line).writerow(
        cell
        if len(cell) <= _CELL_CHARACTERS
        else f"{cell[:_CELL_CHARACTERS]}… [cut; use substr for the rest]"
        for cell in cells
    )
    return line.getvalue().removesuffix("\r\n")
