"""One query in a DuckDB that can reach no file, network or Python variable. Every call here blocks."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import duckdb
import pyarrow as pa

from _kit_core.errors import InvalidInputError, LimitError
from agents_kit._reports.conditions import EVERYTHING, Condition, Fact
from agents_kit._reports.plans import OPTIMIZERS, conditions_of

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
_WEB = {"web_searches": "integer", "web_fetches": "integer"}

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
        "user": "text",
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
        "cost": "dollars",
        "user": "text",
        "agent": "text",
        **_WEB,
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
        "cost": "dollars",
        **_WEB,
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
    "jobs": {
        "id": "text",
        "workspace_id": "text",
        "name": "text",
        "workflow": "text",
        "status": "text",
        "arguments": "text",
        "result": "text",
        "error": "text",
        "error_kind": "text",
        "created_at": "time",
        "ended_at": "time",
        "seconds": "real",
        "wake_at": "time",
    },
    "steps": {
        "id": "integer",
        "workspace_id": "text",
        "job_id": "text",
        "parent": "integer",
        "name": "text",
        "turn": "integer",
        "kind": "text",
        "status": "text",
        "attempts": "integer",
        "result": "text",
        "error": "text",
        "error_kind": "text",
        "started_at": "time",
        "ended_at": "time",
        "seconds": "real",
        "wake_at": "time",
        "conversation_id": "text",
        "run_id": "text",
        "arguments": "text",
        "decision": "text",
        "decided_by": "text",
        "reason": "text",
        "decided_at": "time",
    },
}


MEMORY_LIMIT = "2GB"
_TYPES = {
    "text": pa.string(),
    "texts": pa.list_(pa.string()),
    "integer": pa.int64(),
    "real": pa.float64(),
    "dollars": pa.decimal128(28, 12),
    "flag": pa.bool_(),
    "time": pa.timestamp("us", "UTC"),
}
_PLACE: dict[str, Fact] = {"workspace_id": "workspace_id", "conversation_id": "conversation_id"}
_FACTS: dict[str, dict[str, Fact]] = {
    view: _PLACE | {name: "recorded_at" for name, kind in columns.items() if kind == "time"}
    for view, columns in VIEWS.items()
}
_FACTS["workspaces"] = {"id": "workspace_id", "name": "workspace_name"}
_FACTS["conversations"] |= {"id": "conversation_id", "name": "conversation_name", "created_at": "created_at"}
# Neither `wake_at` nor a step's conversation says anything about when or where a job's records lie.
_FACTS["jobs"] = {
    "workspace_id": "workspace_id",
    "id": "job_id",
    "name": "job_name",
    "workflow": "workflow",
    "created_at": "created_at",
    "ended_at": "recorded_at",
}
_FACTS["steps"] = {
    "workspace_id": "workspace_id",
    "job_id": "job_id",
    "started_at": "recorded_at",
    "ended_at": "recorded_at",
    "decided_at": "recorded_at",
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
            "SET TimeZone = 'UTC'; SET enable_external_access = false; "
            "SET allowed_configs = ['disabled_optimizers']; SET lock_configuration = true"
        )
        self._placeholders: list[dict[str, Any]] = []
        with _kit_errors():
            self._views = self._views_named()

    def needs(self) -> dict[str, Condition]:
        """What the query needs of each view, by its plan over empty tables. Without a plan, it needs all."""
        if not self._views:
            return {}
        execute = self._connection.execute
        optimizers = {name for (name,) in execute("SELECT name FROM duckdb_optimizers()").fetchall()}
        execute("SET disabled_optimizers = ?", [",".join(optimizers.difference(OPTIMIZERS))])
        for view in self._views:
            self._connection.from_arrow(_table(view, [])).create(view)
        execute("BEGIN")  # In one transaction, now() is the same when the query is planned and when it runs.
        needs: dict[str, Condition] = dict.fromkeys(self._views, EVERYTHING)
        try:
            # A later DuckDB may write plans in which no scan is recognised, as if nothing were needed.
            if self._planned(f"SELECT 1 FROM {', '.join(self._views)}") == needs:
                needs = self._planned(self._with_variables())
        except (duckdb.Error, LookupError, TypeError, ValueError, OverflowError, RecursionError):
            execute("ROLLBACK")  # If the query is at fault, running it says how.
        execute("".join(f"DROP TABLE {view}; " for view in self._views) + "RESET disabled_optimizers")
        return needs

    def run(self, rows: Mapping[str, list[dict[str, Any]]]) -> pa.Table:
        """The views that are not needed are there but empty, so that `SHOW TABLES` lists them."""
        with self._connection as connection, _kit_errors():
            for view in VIEWS:
                connection.register(view, _table(view, rows.get(view, [])))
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
            elif node.get("class") == "PARAMETER":
                self._placeholders.append(node)
            elif node.get("error") is True or (
                node.get("type") == "TABLE_FUNCTION"
                and node["function"].get("function_name", "").lower() not in _READS_NO_VIEW
            ):
                named.update(VIEWS)  # Such as query_table(), which takes its table as a value.
            return node

        [(tree,)] = self._connection.execute("SELECT json_serialize_sql(?)", [self._text]).fetchall()
        json.loads(tree, object_hook=note)
        return named & VIEWS.keys()

    def _planned(self, text: str) -> dict[str, Condition]:
        answer = self._connection.execute("SELECT json_serialize_plan(?, optimize := true)", [text])
        [plan] = json.loads(answer.fetchall()[0][0])["plans"]
        return conditions_of(plan, _FACTS)

    def _with_variables(self) -> str:
        """The query with a variable for each parameter, since a plan can be asked for only without those."""
        values = self._parameters
        if isinstance(values, list | tuple):
            values = {str(number): value for number, value in enumerate(values, 1)}
        assert isinstance(values, dict | None)
        by_name = {str(name).lower(): value for name, value in (values or {}).items()}
        text, pieces, done = self._text.encode(), [], 0
        places = {node["query_location"]: node for node in self._placeholders}
        for start, node in sorted(places.items()):
            end = start + node["query_location_length"]
            if text[start:end].decode().lstrip("$?") not in ("", node["identifier"]):
                raise ValueError("The parameter is not where the parser put it.")
            variable = f"parameter_{start}"
            self._connection.execute(f"SET VARIABLE {variable} = ?", [by_name[node["identifier"].lower()]])
            pieces += [text[done:start], f" getvariable('{variable}') ".encode()]
            done = end
        return b"".join([*pieces, text[done:]]).decode()


def _table(view: str, rows: list[dict[str, Any]]) -> pa.Table:
    return pa.table({name: _array(rows, name, kind) for name, kind in VIEWS[view].items()})


def _array(rows: list[dict[str, Any]], name: str, kind: str) -> pa.Array:
    values = [row.get(name) for row in rows]
    if kind == "time":
        values = [None if seconds is None else round(seconds * 1e6) for seconds in values]
    elif kind == "integer":  # A provider may report any number of tokens.
        values = [None if number is None or abs(number) >= 2**63 else number for number in values]
    elif kind == "dollars":
        values = [None if amount is None or amount >= 10**15 else round(amount, 12) for amount in values]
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
