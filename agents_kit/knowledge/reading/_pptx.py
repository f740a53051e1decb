"""PowerPoint decks: each slide's title, shapes, tables, charts, diagrams, comments and speaker notes."""

from collections.abc import Iterator

from lxml.etree import Element

from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._notation import whole_number
from agents_kit.knowledge.reading._office import DRAWING, RELATION_ID, Package, chart_blocks, drawing_text
from agents_kit.knowledge.reading._tables import table_blocks
from agents_kit.knowledge.reading._xml import outermost

_P = "{http://schemas.openxmlformats.org/presentationml/2006/main}"
_SHAPE, _GROUP = f"{_P}sp", f"{_P}grpSp"
_LIST_STYLE = f"{_P}txBody/{DRAWING}lstStyle"
_BODY_KINDS = (None, "body", "obj", "subTitle")


def read_pptx(data: bytes) -> Document:
    package = Package(data, "ppt/presentation.xml")
    parts = package.targets(package.main)
    layouts: dict[str, _Layout] = {}
    blocks: list[Block] = []
    for number, entry in enumerate(package.xml(package.main).iterfind(f"{_P}sldIdLst/{_P}sldId"), 1):
        if (part := parts.get(entry.get(RELATION_ID), "")) not in package.archive:
            package.omissions.add("missing slide")
            continue
        layout = next(iter(package.related(part, "slideLayout")), "")
        if layout not in layouts:
            layouts[layout] = _Layout(package, layout)
        blocks += _Slide(package, part, f"slide {number}", layouts[layout]).blocks()
    return Document(blocks=tuple(blocks), warning=package.omissions.warning())


class _Layout:
    """What the placeholders of a slide inherit from its layout, and from that layout's master."""

    def __init__(self, package: Package, part: str) -> None:
        shapes = package.xml(part).iter(_SHAPE) if part else ()
        self._shapes = {index: shape for shape in shapes if (index := _placeholder(shape, "idx"))}
        self._body_styles: list[Element] = []
        for master in map(package.xml, package.related(part, "slideMaster")[:1]):
            bodies = (shape for shape in master.iter(_SHAPE) if _placeholder(shape, "type") == "body")
            self._body_styles += [style for body in bodies for style in body.iterfind(_LIST_STYLE)]
            self._body_styles += master.iterfind(f"{_P}txStyles/{_P}bodyStyle")

    def position(self, shape: Element) -> tuple[int, int]:
        model = self._shapes.get(_placeholder(shape, "idx") or "")
        return (None if model is None else _own_position(model)) or (0, 0)

    def list_styles(self, shape: Element) -> list[Element]:
        styles = shape.findall(_LIST_STYLE)
        if (model := self._shapes.get(_placeholder(shape, "idx") or "")) is None:
            return styles
        is_body = _placeholder(model, "type") in _BODY_KINDS
        return styles + model.findall(_LIST_STYLE) + (self._body_styles if is_body else [])


class _Slide:
    def __init__(self, package: Package, part: str, place: str, layout: _Layout) -> None:
        self._package = package
        self._part = part
        self._place = place
        self._layout = layout
        self._targets = package.targets(part)

    def blocks(self) -> Iterator[Block]:
        package, place = self._package, self._place
        package.note_omissions(self._part)
        root = package.xml(self._part)
        package.note_pictures(self._part, root)
        title = next((s for s in root.iter(_SHAPE) if _placeholder(s, "type") in ("title", "ctrTitle")), None)
        if title is not None:
            yield Block(text=drawing_text(title), place=place, kind="heading", level=1)
            title.clear()
        yield from self._shapes(root)
        for diagram in package.related(self._part, "diagramData"):
            yield Block(text=drawing_text(package.xml(diagram)), place=place)
        yield from (Block(text=text, place=place) for text in self._remarks())

    def _remarks(self) -> Iterator[str]:
        for notes in map(self._package.xml, self._package.related(self._part, "notesSlide")):
            shapes = (s for s in notes.iter(_SHAPE) if _placeholder(s, "type") in ("body", None))
            if text := "\n".join(filter(None, map(drawing_text, shapes))):
                yield f"Notes: {text}"
        for comments in map(self._package.xml, self._package.related(self._part, "comments")):
            texts = (comment.findtext("{*}text") or drawing_text(comment) for comment in comments)
            yield from (f"Comment: {text}" for text in texts if text)

    def _shapes(self, parent: Element) -> Iterator[Block]:
        for shape in sorted(outermost(parent, _SHAPE, _GROUP, f"{_P}graphicFrame"), key=self._position):
            if shape.tag == _GROUP:
                yield from self._shapes(shape)
            elif (table := shape.find(f".//{DRAWING}tbl")) is not None:
                yield from _table_blocks(table, self._place)
            elif (chart := shape.find(".//{*}graphicData/{*}chart")) is not None:
                yield from chart_blocks(self._package.xml(self._targets[chart.get(RELATION_ID)]), self._place)
            else:
                yield Block(text=drawing_text(shape, self._layout.list_styles(shape)), place=self._place)

    def _position(self, shape: Element) -> tuple[int, int]:
        return _own_position(shape) or self._layout.position(shape)


def _table_blocks(table: Element, place: str) -> Iterator[Block]:
    rows: list[list[str]] = []
    for row in table.iterfind(f"{DRAWING}tr"):
        above = dict(enumerate(rows[-1])) if rows else {}
        cells = enumerate(row.iterfind(f"{DRAWING}tc"))
        rows.append(
            [above.get(n, "") if c.get("vMerge") in ("1", "true") else drawing_text(c) for n, c in cells]
        )
    is_marked = any(style.get("firstRow") in ("1", "true") for style in table.iterfind(f"{DRAWING}tblPr"))
    return table_blocks(rows, place=place, has_header=is_marked or None)


def _own_position(shape: Element) -> tuple[int, int] | None:
    offset = shape.find(f".//{DRAWING}off")
    return None if offset is None else (whole_number(offset.get("y"), 0), whole_number(offset.get("x"), 0))


def _placeholder(shape: Element, attribute: str) -> str | None:
    placeholder = shape.find(f"*/{_P}nvPr/{_P}ph")
    return None if placeholder is None else placeholder.get(attribute)
