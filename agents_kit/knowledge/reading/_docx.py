"""Word documents. The XML is walked directly, as python-docx passes over text boxes, notes and insertions."""

import io
import re
from collections.abc import Iterator

from docx.opc.package import OpcPackage
from lxml import etree
from lxml.etree import Element

from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._tables import table_blocks

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_PARAGRAPH, _TABLE, _ROW, _CELL, _TEXT_BOX = (_W + name for name in ("p", "tbl", "tr", "tc", "txbxContent"))
_TEXT_TAGS = (f"{_W}t", "{http://schemas.openxmlformats.org/officeDocument/2006/math}t")
_CHARACTERS = {
    f"{_W}tab": "\t",
    f"{_W}ptab": "\t",
    f"{_W}br": "\n",
    f"{_W}cr": "\n",
    f"{_W}noBreakHyphen": "-",
}
# Tracked deletions, the copy of a drawing that is kept for old programs, and tab stops.
_NOT_TEXT = (f"{_W}del", f"{_W}moveFrom", "{*}Fallback", f"{_W}tabs")
_SIDE_PARTS = {
    "footnotes": "footnotes",
    "endnotes": "endnotes",
    "comments": "comments",
    "header": "header and footer",
    "footer": "header and footer",
}
_BODY_TEXT_OUTLINE = 9


def read_docx(data: bytes) -> Document:
    main = OpcPackage.open(io.BytesIO(data)).main_document_part
    parts = [(r.reltype.rpartition("/")[2], r.target_part) for r in main.rels.values() if not r.is_external]
    styles = next((_parse(part.blob) for kind, part in parts if kind == "styles"), None)
    levels = {} if styles is None else _heading_levels(styles)
    blocks = list(_blocks(_parse(main.blob), levels))
    for kind, place in _SIDE_PARTS.items():
        roots = [_parse(part.blob) for part_kind, part in parts if part_kind == kind]
        texts = dict.fromkeys(block.text for root in roots for block in _blocks(root, {}))
        # A footer with only a page number says nothing.
        blocks += [Block(text=text, place=place) for text in texts if any(map(str.isalpha, text))]
    return Document(blocks=tuple(blocks))


def _parse(xml: bytes) -> Element:
    root = etree.fromstring(xml, etree.XMLParser(resolve_entities=False))
    etree.strip_elements(root, *_NOT_TEXT)
    return root


def _setting(element: Element, *path: str) -> str | None:
    found = element.find("/".join(_W + name for name in path))
    return None if found is None else found.get(f"{_W}val", "")


def _heading_levels(root: Element) -> dict[str | None, int]:
    """The level of each style by its id, which differs between languages. Titles are 1 and body text is 0."""
    styles = {style.get(f"{_W}styleId"): style for style in root.iter(f"{_W}style")}
    levels = {}
    for style_id, style in styles.items():
        level, ancestor = None, style
        for _ in range(10):
            level = _own_level(ancestor)
            if level is not None or (parent := _setting(ancestor, "basedOn")) not in styles:
                break
            ancestor = styles[parent]
        levels[style_id] = level or 0
    return levels


def _own_level(element: Element) -> int | None:
    name = (_setting(element, "name") or "").lower()
    if name == "title":
        return 1
    if numbered := re.fullmatch(r"heading (\d)", name):
        return int(numbered[1]) + 1
    outline = _setting(element, "pPr", "outlineLvl")
    if outline is None or not outline.isdecimal():
        return None
    return 0 if int(outline) >= _BODY_TEXT_OUTLINE else int(outline) + 2


def _outermost(parent: Element, *tags: str) -> Iterator[Element]:
    """Descendants with these tags, through wrappers such as content controls but not within each other."""
    for child in parent:
        if child.tag in tags:
            yield child
        else:
            yield from _outermost(child, *tags)


def _blocks(parent: Element, levels: dict[str | None, int]) -> Iterator[Block]:
    for element in _outermost(parent, _PARAGRAPH, _TABLE):
        if element.tag == _TABLE:
            yield from table_blocks(_rows(element))
            continue
        if text := _text(element):
            yield _paragraph(element, text, levels)
        for box in _outermost(element, _TEXT_BOX):
            yield from _blocks(box, {})


def _paragraph(paragraph: Element, text: str, levels: dict[str | None, int]) -> Block:
    level = _own_level(paragraph)
    if level is None:
        level = levels.get(_setting(paragraph, "pPr", "pStyle"), 0)
    if level:
        return Block(text=text, kind="heading", level=level)
    is_listed = _setting(paragraph, "pPr", "numPr", "numId") not in (None, "0")
    return Block(text=f"- {text}" if is_listed else text)


def _text(paragraph: Element) -> str:
    pieces = _outermost(paragraph, _TEXT_BOX, *_TEXT_TAGS, *_CHARACTERS)
    return "".join(
        (e.text or "") if e.tag in _TEXT_TAGS else _CHARACTERS.get(str(e.tag), "") for e in pieces
    ).strip()


def _rows(table: Element) -> Iterator[list[str]]:
    above: list[str] = []
    for row in _outermost(table, _ROW):
        cells = [""] * _count(row, "trPr", "gridBefore")
        for cell in _outermost(row, _CELL):
            continues = _setting(cell, "tcPr", "vMerge") in ("", "continue") and len(cells) < len(above)
            text = " ".join(block.text for block in _blocks(cell, {}))
            cells.append(above[len(cells)] if continues and not text else text)
            cells += [""] * (_count(cell, "tcPr", "gridSpan") - 1)
        yield cells
        above = cells


def _count(element: Element, *path: str) -> int:
    return min(int(_setting(element, *path) or 0), 64)  # Word's tables have at most 63 columns.
