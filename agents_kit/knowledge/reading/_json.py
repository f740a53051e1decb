"""JSON and JSON Lines as labelled values, however the file is indented or escaped, and Jupyter notebooks."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._markdown import read_markdown
from agents_kit.knowledge.reading._refusals import check_text_size
from agents_kit.knowledge.reading._tables import SEPARATOR

_MAX_PATH_CHARACTERS = 100
_LINES_FOR_OWN_PLACE = 10
# Numbers stay as they are written.
_parse = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False).decode


def read_json(text: str) -> Document:
    try:
        value = _parse(text)
        return _notebook_document(value) if _is_notebook(value) else Document(blocks=tuple(_blocks(value)))
    except (ValueError, RecursionError):
        return read_json_lines(text)


def read_json_lines(text: str) -> Document:
    return Document(blocks=(Block(text=_joined(map(_json_line, text.split("\n"))), kind="lines", line=1),))


def _json_line(line: str) -> str:
    try:
        return _record(_parse(line)) if line.startswith(("{", "[")) else line
    except (ValueError, RecursionError):  # What does not parse, such as a comment, is still text.
        return line


def _blocks(value: Any) -> Iterator[Block]:
    if not isinstance(value, dict):
        records = value if isinstance(value, list) else [value]
        yield Block(text=_joined(map(_record, records)), kind="lines", row=1)
        return
    members = ((key, _joined(_lines(member, key))) for key, member in value.items())
    for place, group in groupby(members, key=lambda member: _place(*member)):
        yield Block(text=_joined(text for _, text in group if text), place=place, kind="lines")


def _place(key: str, text: str) -> str:
    return f"key {key[:_MAX_PATH_CHARACTERS]}" if text.count("\n") + 1 >= _LINES_FOR_OWN_PLACE else ""


def _lines(value: Any, path: str) -> Iterator[str]:
    if value and isinstance(value, dict):
        for key, member in value.items():
            yield from _lines(member, _extended(path, key))
    elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        yield from (f"{path[-_MAX_PATH_CHARACTERS:]}: {_record(item)}" for item in value)
    else:
        yield from _fields(value, path)


def _record(value: Any) -> str:
    return _joined(_fields(value, ""), SEPARATOR)


def _fields(value: Any, path: str) -> Iterator[str]:
    if value and isinstance(value, dict):
        for key, member in value.items():
            yield from _fields(member, _extended(path, key))
    elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        for item in value:
            yield from _fields(item, path)
    else:
        text = ", ".join(map(_scalar, value)) if isinstance(value, list) else _scalar(value)
        yield f"{path}: {text}" if path else text


def _extended(path: str, key: str) -> str:
    key = " ".join(key.split())
    return f"{path[-_MAX_PATH_CHARACTERS:]}.{key}" if path else key


def _scalar(value: Any) -> str:
    if isinstance(value, str):
        return " ".join(value.split())
    return "" if value == {} else json.dumps(value)


def _joined(parts: Iterable[str], separator: str = "\n") -> str:
    """Join text that repeated paths may have made far larger than its file."""
    kept, size = [], 0
    for part in parts:
        size += len(part)
        check_text_size(size)
        kept.append(part)
    return separator.join(kept)


def read_notebook(text: str) -> Document:
    return _notebook_document(json.loads(text, strict=False))


def _is_notebook(value: Any) -> bool:
    return isinstance(value, dict) and "nbformat" in value and ("cells" in value or "worksheets" in value)


def _notebook_document(notebook: dict[str, Any]) -> Document:
    """Its prose, its code and what that printed."""
    sheets = notebook.get("worksheets", [notebook])  # Only format 3 has worksheets.
    blocks = (block for sheet in sheets for cell in sheet["cells"] for block in _cell_blocks(cell))
    return Document(blocks=tuple(blocks))


def _cell_blocks(cell: dict[str, Any]) -> Iterator[Block]:
    source = _text(cell.get("source") or cell.get("input"))
    if cell.get("cell_type") == "markdown":
        # A line number within a cell would not help anyone to find the passage.
        yield from (block.model_copy(update={"line": 0}) for block in read_markdown(source).blocks)
        return
    yield Block(text=source, kind="lines")
    for output in cell.get("outputs") or ():
        yield Block(text=_output_text(output), kind="lines")


def _output_text(output: dict[str, Any]) -> str:
    if "ename" in output:
        return f"{output['ename']}: {output.get('evalue', '')}"
    forms = output.get("data") or {}
    return _text(output.get("text") or forms.get("text/markdown") or forms.get("text/plain"))


def _text(lines: str | list[str] | None) -> str:
    return re.sub(r"\r\n?", "\n", "".join(lines or ""))
