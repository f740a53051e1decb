"""Jupyter notebooks: their prose, their code and what it printed."""

import json
import re
from collections.abc import Iterator
from typing import Any

from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._markdown import read_markdown


def read_notebook(text: str) -> Document:
    return notebook_document(json.loads(text, strict=False))


def is_notebook(value: Any) -> bool:
    return isinstance(value, dict) and "nbformat" in value and ("cells" in value or "worksheets" in value)


def notebook_document(notebook: dict[str, Any]) -> Document:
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
