"""One query in a DuckDB that can reach no file, network or Python variable. Every call here blocks."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import duckdb
import pyarrow as pa

from _kit_core.errors import InvalidInputError, LimitError

_IN_RUN = {"workspace_id": "text", "conversation_id": "text", "run_id": "text", "undone": "flag"}
_TOKENS = dict.fromkeys(
    (
        "input_tokens",
        "output_tokens",
        "cached_tokens",
        "cache_write_tokens",
        "reasoning_tokens",
        "total_tokens",
    ),
    "integer",
)

# The columns are a public format: they are only ever added.
VIEWS: dict[str, dict[str, str]] = {
    "workspaces": {
        "id": "text",
        "name": "text",
        "revision": "integer",
        "root": "text",
        "sandbox": "text",
        "network": "flag",
        "model": "text",
        "instructions": "text",
    },
    "conversations": {
        "id": "text",
        "workspace_id": "text",
        "name": "text",
        "title": "text",
        "created_at": "time",
        "forked_from": "text",
        "delegated_by": "text",
    },
    "runs": {
        "id": "text",
        "workspace_id": "text",
        "conversation_id": "text",
        "undone": "flag",
        "status": "text",
        "prompt": "text",
        "output": "text",
        "model": "text",
        "started_at": "time",
        "ended_at": "time",
        "seconds": "real",
        "model_calls": "integer",
        "tool_calls": "integer",
        **_TOKENS,
        "delegated_tokens": "integer",
        "citations": "texts",
        "context": "text",
        "error": "text",
    },
    "messages": {
        **_IN_RUN,
        "position": "integer",
        "created_at": "time",
        "role": "text",
        "text": "text",
        "call_id": "text",
        "model": "text",
        "stop_reason": "text",
        "seconds": "real",
        **_TOKENS,
    },
    "tool_calls": {
        "id": "text",
        **_IN_RUN,
        "name": "text",
        "arguments": "text",
        "status": "text",
        "result": "text",
        "requested_at": "time",
        "started_at": "time",
        "ended_at": "time",
        "seconds": "real",
    },
    "decisions": {
        **_IN_RUN,
        "call_id": "text",
        "subject": "text",
        "arguments": "text",
        "decision": "text",
        "decided_by": "text",
        "reason": "text",
        "decided_at": "time",
    },
    "sources": {
        "source_id": "text",
        "scope": "text",
        "workspace_id": "text",
        "conversation_id": "text",
        "collection": "text",
        "title": "text",
        "passages": "integer",
        "metadata": "text",
    },
}


MEMORY_LIMIT = "2GB"
_TYPES = {
    "text": pa.string(),
    "texts": pa.list_(pa.string()),
    "integer": pa.int64(),
    "real": pa.float64(),
    "flag": pa.bool_(),
    "time": pa.timestamp("us", "UTC"),
}
_READS_NO_VIEW = {"range", "generate_series", "unnest", "json_each", "json_tree"}


class Query:
    def __init__(self, text: str, parameters: object) -> None:
        self._text, self._parameters = text, parameters
        self._connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "allow_community_extensions": False,
                "python_enable_replacements": False,
                "memory_limit": MEMORY_LIMIT,
                "temp_directory": "",
            }
        )
        with suppress(duckdb.InvalidInputException):  # In Jupyter without ipywidgets, where there is no bar.
            self._connection.execute("SET enable_progress_bar = false")
        self._connection.execute(
            "SET TimeZone = 'UTC'; SET enable_external_access = false; SET lock_configuration = true"
        )
        with _kit_errors():
            self.views = self._views_named()

    def run(self, rows: Mapping[str, list[dict[str, Any]]]) -> pa.Table:
        """The views that are not named are there but empty, so that `SHOW TABLES` lists them."""
        with self._connection as connection, _kit_errors():
            for view, columns in VIEWS.items():
                arrays = {name: _array(rows.get(view, []), name, kind) for name, kind in columns.items()}
                connection.register(view, pa.table(arrays))
            # The projection numbers columns of one name, which would hide each other in `to_pylist`.
            return connection.sql(self._text, params=self._parameters).project("*").to_arrow_table()

    def interrupt(self) -> None:
        with suppress(duckdb.ConnectionException):  # It has just ended.
            self._connection.interrupt()

    def _views_named(self) -> set[str]:
        kinds = [statement.type for statement in self._connection.extract_statements(self._text)]
        if kinds != [duckdb.StatementType.SELECT]:
            raise InvalidInputError(
                "The views are read-only.",
                "Give exactly one SELECT, DESCRIBE, SUMMARIZE or SHOW; a PIVOT must list its values with IN.",
            )
        named: set[str] = set()

        def note(node: dict[str, Any]) -> dict[str, Any]:
            if node.get("type") == "BASE_TABLE":
                named.add(node["table_name"].lower())
            elif node.get("error") is True or (
                node.get("type") == "TABLE_FUNCTION"
                and node["function"].get("function_name", "").lower() not in _READS_NO_VIEW
            ):
                named.update(VIEWS)  # Such as query_table(), which takes its table as a value.
            return node

        [(tree,)] = self._connection.execute("SELECT json_serialize_sql(?)", [self._text]).fetchall()
        json.loads(tree, object_hook=note)
        return named & VIEWS.keys()


def _array(rows: list[dict[str, Any]], name: str, kind: str) -> pa.Array:
    values = [row.get(name) for row in rows]
    if kind == "time":
        values = [None if seconds is None else round(seconds * 1e6) for seconds in values]
    elif kind == "integer":  # A provider may report any number of tokens.
        values = [None if number is None or abs(number) >= 2**63 else number for number in values]
    return pa.array(values, _TYPES[kind])


@contextmanager
def _kit_errors() -> Iterator[None]:
    try:
        yield
    except (duckdb.OutOfMemoryException, MemoryError):
        raise LimitError(
            f"The query passed its memory limit of {MEMORY_LIMIT}.", "Make it hold less."
        ) from None
    except duckdb.PermissionException:
        raise InvalidInputError(
            "A query cannot reach files.", f"Use the views: {', '.join(VIEWS)}."
        ) from None
    except (duckdb.Error, RecursionError, OverflowError, UnicodeError) as error:
        message = " ".join(re.split(r"\n+LINE \d+:", str(error))[0].split())
        if message.startswith("Catalog Error: Table with name"):
            message = f"{str(error).splitlines()[0]} The views are: {', '.join(VIEWS)}."
        raise InvalidInputError(f"The query failed. {message:.600}") from None
