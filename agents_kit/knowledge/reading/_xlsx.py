"""Excel workbooks: every sheet, with the values that formulas last had, and its comments and drawings.

The XML is streamed directly, as the libraries lose formats or refuse workbooks that Excel opens.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import repeat

from lxml.etree import Element

from agents_kit.knowledge.reading._cells import built_in_format, shown, stored_number
from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._notation import Effect, joined, whole_number
from agents_kit.knowledge.reading._office import RELATION_ID, VERTICAL_ALIGNMENTS, Package, drawing_text
from agents_kit.knowledge.reading._refusals import check_row_count, within_text_limit
from agents_kit.knowledge.reading._tables import table_blocks
from agents_kit.knowledge.reading._warnings import combined
from agents_kit.knowledge.reading._xml import attribute, stream_xml

_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")


def read_xlsx(data: bytes) -> Document:
    package = Package(data, "xl/workbook.xml")
    book = _Workbook(package)
    blocks = within_text_limit(book.blocks())
    unsaved = (
        f"{book.unsaved_formulas} of its formulas had no saved value. Open it in a spreadsheet and save it."
    )
    warning = combined(package.omissions.warning(), unsaved if book.unsaved_formulas else None)
    return Document(blocks=tuple(blocks), warning=warning)


class _Workbook:
    def __init__(self, package: Package) -> None:
        self.unsaved_formulas = 0
        self._package = package
        self._row_count = 0
        self._root = package.xml(package.main)
        self._from_1904 = attribute(self._root.find("{*}workbookPr"), "date1904") in ("1", "true")
        self._strings = [
            _rich_text(e) for part in self._part("sharedStrings") for e in self._stream(part, "si")
        ]
        self._formats = next((_number_formats(package.xml(part)) for part in self._part("styles")), {})

    def blocks(self) -> Iterator[Block]:
        package, parts = self._package, self._package.targets(self._package.main)
        for sheet in self._root.iterfind("{*}sheets/{*}sheet"):
            part, place = parts.get(sheet.get(RELATION_ID), ""), f"sheet {sheet.get('name')}"
            if part not in package.archive:
                package.omissions.add("missing sheet")
                continue
            yield from table_blocks(self._rows(part), place=place, numbered=True)
            package.note_omissions(part)
            yield Block(text="\n\n".join(self._comments(part)), place=f"{place}, comments")
            for drawing in package.related(part, "drawing"):
                root = package.xml(drawing)
                package.note_omissions(drawing)
                package.note_pictures(drawing, root)
                yield Block(text=drawing_text(root), place=f"{place}, drawings")
                yield from package.figures(drawing, f"{place}, drawings")

    def _part(self, kind: str) -> list[str]:
        usual = [name for name in [f"xl/{kind}.xml"] if name in self._package.archive]
        return self._package.related(self._package.main, kind)[:1] or usual

    def _stream(self, part: str, name: str) -> Iterator[Element]:
        with self._package.archive.open(part) as stream:
            yield from stream_xml(stream, name)

    def _rows(self, part: str) -> Iterator[dict[int, str]]:
        number = done = 0
        for row in self._stream(part, "row"):
            number = max(whole_number(row.get("r"), 0), number + 1)
            if cells := self._cells(row):
                self._row_count += number - done
                check_row_count(self._row_count)
                yield from repeat({}, number - done - 1)
                yield cells
                done = number

    def _cells(self, row: Element) -> dict[int, str]:
        cells, column = {}, 0
        for cell in row.iterchildren("{*}c"):
            column = _column_number(cell.get("r", "").rstrip("0123456789")) or column + 1
            if len(cell) and (text := self._value(cell)):
                cells[column] = text
        return cells

    def _value(self, cell: Element) -> str:
        kind, text = cell.get("t", "n"), next((v.text for v in cell.iterchildren("{*}v")), None)
        if not text:
            if (inline := cell.find("{*}is")) is not None:
                return _rich_text(inline)
            self.unsaved_formulas += kind != "str" and cell.find("{*}f") is not None
            return ""
        if kind == "s":
            return self._strings[int(text)]
        if kind == "b":
            return "TRUE" if text in ("1", "true") else "FALSE"
        if kind == "d":
            return text.removesuffix("Z").removesuffix("T00:00:00").replace("T", " ")
        if kind != "n" or (number := stored_number(text)) is None:
            return _unescaped(text)
        return shown(number, self._formats.get(cell.get("s", "0"), "General"), from_1904=self._from_1904)

    def _comments(self, sheet: str) -> Iterator[str]:
        package = self._package
        threads = [
            (comment.get("ref"), comment.findtext("{*}text", ""))
            for part in package.related(sheet, "threadedComment")
            for comment in package.xml(part).iterfind("{*}threadedComment")
        ]
        threaded = {cell for cell, _ in threads}
        # For old programs, a thread is also stored as a note.
        notes = [
            (note.get("ref"), "".join(map(_rich_text, note.iterfind("{*}text"))))
            for part in package.related(sheet, "comments")
            for note in package.xml(part).iter("{*}comment")
            if note.get("ref") not in threaded
        ]
        return (f"Comment on {cell}: {text.strip()}" for cell, text in (*notes, *threads) if text.strip())


@lru_cache(maxsize=1024)
def _column_number(letters: str) -> int:
    digits = reversed(letters.replace("$", "")[:3])
    return sum((int(letter, 36) - 9) * 26**power for power, letter in enumerate(digits))


def _number_formats(styles: Element) -> dict[str, str]:
    """By the index of each style."""
    own = {e.get("numFmtId"): e.get("formatCode") for e in styles.iterfind("{*}numFmts/{*}numFmt")}
    ids = enumerate(style.get("numFmtId") for style in styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(index): own.get(id) or built_in_format(whole_number(id, 0)) for index, id in ids}


def _rich_text(string: Element) -> str:
    runs: list[tuple[str, Effect]] = [(plain.text or "", "") for plain in string.iterchildren("{*}t")]
    for run in string.iterchildren("{*}r"):
        effect = VERTICAL_ALIGNMENTS.get(attribute(run.find("{*}rPr/{*}vertAlign"), "val"), "")
        runs.append((run.findtext("{*}t", ""), effect))
    return _unescaped(runs[0][0] if len(runs) == 1 else joined(runs))


def _unescaped(text: str) -> str:
    """Excel escapes control characters, such as the carriage return of a line break."""
    return _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
