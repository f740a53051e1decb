"""Runs a query. This is a worker process's code, since DuckDB's own time and memory limits are soft.

DuckDB's own file access is switched off. It reads through `WorkspaceFiles`, which the file tools' checks
guard, and the file names in the statement are pointed there. A name that is missed is merely unreadable.
"""

import glob
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

import duckdb
from fsspec import AbstractFileSystem

from _kit_core.errors import InvalidInputError, KitError, LimitError
from agents_kit._files.confined import open_file
from agents_kit._files.reach import Reach
from agents_kit.tools.sql._globbing import matches
from agents_kit.tools.sql._memory import limit_memory

_SCHEME = "workspace://"
_FILE_FUNCTION = re.compile(r"read_\w+|parquet_\w+|sniff_csv|glob")
_DATA_FILE = re.compile(r"(?i)\.(?:csv|tsv|parquet|json|jsonl|ndjson)(?:\.gz|\.zst)?$")
_PASSED_CHARACTERS = 8000
"""Far more of a cell than is shown, so that a secret at the place of the cut is still recognised."""


class WorkspaceFiles(AbstractFileSystem):  # type: ignore[misc]
    protocol = _SCHEME.removesuffix("://")
    cachable = False

    def __init__(self, reach: Reach) -> None:
        super().__init__()
        self._reach = reach

    def glob(self, path: str, **_: Any) -> list[str]:
        name = self._strip_protocol(path)
        if not glob.has_magic(name) or self.isfile(name):
            self.info(name)
            return [name]
        return sorted(filter(self.isfile, matches(self._reach, name)))

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        with self._open(path) as file:
            status = os.fstat(file.fileno())
        return {"name": path, "type": "file", "size": status.st_size, "mtime": status.st_mtime}

    def isfile(self, path: str) -> bool:
        with suppress(KitError):
            return bool(self.info(path))
        return False

    def isdir(self, path: str) -> bool:
        return False

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self.info(path)["mtime"], UTC)

    def _open(self, path: str, *_: Any, **__: Any) -> BinaryIO:
        with open_file(self._reach.resolve(self._strip_protocol(path))) as file:
            return os.fdopen(os.dup(file.fileno()), "rb")


def run_query(reach: Reach, query: str, limit: int, memory_mb: int) -> Iterator[list[str | None]]:
    """Yield the column names, and then up to `limit` rows as text."""
    connection = _connect(reach, memory_mb)
    limit_memory(memory_mb)
    try:
        result = connection.sql(_confined(connection, query))
        yield list(result.columns)
        as_text = (
            f"left(#{column + 1}::VARCHAR, {_PASSED_CHARACTERS})" for column in range(len(result.columns))
        )
        yield from map(list, result.limit(limit).project(", ".join(as_text)).fetchall())
    except (duckdb.OutOfMemoryException, MemoryError):
        raise LimitError(
            f"The query passed its memory limit of {memory_mb} MB.", "Make it hold less."
        ) from None
    except duckdb.PermissionException:
        raise InvalidInputError(
            "Only the workspace's files can be read.", "Name each by a plain string."
        ) from None
    except duckdb.Error as error:
        # The rest is a traceback, or quotes the rewritten statement.
        message = re.split(r"\n+(?:At:|LINE \d+:)", str(error))[0]
        if message.startswith("Catalog Error: Table with name"):
            message = f"{message.splitlines()[0]} Name a file in quotes; FROM glob('**/*') lists them."
        raise InvalidInputError(message.replace(_SCHEME, "")) from None


def _connect(reach: Reach, memory_mb: int) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "allow_community_extensions": False,
            "allow_persistent_secrets": False,
            "python_enable_replacements": False,
            "memory_limit": f"{memory_mb}MB",
            "temp_directory": "",
            "threads": 2,
        }
    )
    connection.register_filesystem(WorkspaceFiles(reach))
    connection.execute("SET disabled_filesystems = 'LocalFileSystem'; SET lock_configuration = true")
    return connection


def _confined(connection: duckdb.DuckDBPyConnection, query: str) -> str:
    kinds = [statement.type for statement in connection.extract_statements(query)]
    if kinds != [duckdb.StatementType.SELECT]:
        raise InvalidInputError("This tool is read-only.", "Give exactly one SELECT, DESCRIBE or SUMMARIZE.")
    [(tree,)] = connection.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    redirected = json.dumps(json.loads(tree, object_hook=_redirect))
    [(statement,)] = connection.execute("SELECT json_deserialize_sql(?)", [redirected]).fetchall()
    return str(statement)


def _redirect(node: dict[str, Any]) -> dict[str, Any]:
    if node.get("type") == "BASE_TABLE":
        name = ".".join(node["qualified_name"]["path"])  # Unquoted, sales.csv parses as a schema and a table.
        if _DATA_FILE.search(name):
            node["alias"] = node["alias"] or Path(name).name.partition(".")[0]
            node.update(catalog_name="", schema_name="", table_name=_in_workspace(name))
            node["qualified_name"]["path"] = [_in_workspace(name)]
    elif node.get("type") == "TABLE_FUNCTION":
        function = node["function"]
        if _FILE_FUNCTION.fullmatch(function.get("function_name", "").lower()) and function["arguments"]:
            _redirect_names(function["arguments"][0]["expression"])
    return node


def _redirect_names(expression: dict[str, Any]) -> None:
    if expression.get("literal", {}).get("kind") == "STRING":
        expression["literal"]["text"] = _in_workspace(expression["literal"]["text"])
    elif expression.get("function_name") == "list_value":
        for argument in expression["arguments"]:
            _redirect_names(argument["expression"])


def _in_workspace(name: str) -> str:
    return _SCHEME + name.removeprefix(_SCHEME)  # The names that glob() lists have it already.
