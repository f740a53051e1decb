"""PowerPoint decks: each slide's title, shapes, tables, charts, diagrams and speaker notes."""

import io
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

from lxml import etree
from pptx import Presentation
from pptx.shapes.group import GroupShape

from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._tables import table_blocks

_A = "{http://schemas.openxmlformats.org/drawingml/2006/main}"


def read_pptx(data: bytes) -> Document:
    slides = enumerate(Presentation(io.BytesIO(data)).slides, 1)
    return Document(
        blocks=tuple(block for n, slide in slides for block in _slide_blocks(slide, f"slide {n}"))
    )


def _slide_blocks(slide: Any, place: str) -> Iterator[Block]:
    title = slide.shapes.title
    if title is not None:
        yield Block(text=_text(title.element), place=place, kind="heading", level=1)
    yield from _shape_blocks((shape for shape in slide.shapes if shape != title), place)
    for relation in slide.part.rels.values():
        if relation.reltype.endswith("/diagramData"):
            yield Block(text=_text(_parse(relation.target_part.blob)), place=place)
    notes = slide.notes_slide.notes_placeholder if slide.has_notes_slide else None
    if notes is not None and (text := _text(notes.element)):
        yield Block(text=f"Notes: {text}", place=place)


def _shape_blocks(shapes: Iterable[Any], place: str) -> Iterator[Block]:
    for shape in sorted(shapes, key=lambda shape: (shape.top or 0, shape.left or 0)):
        if isinstance(shape, GroupShape):
            yield from _shape_blocks(shape.shapes, place)
        elif getattr(shape, "has_table", False):
            yield from table_blocks(
                ([cell.text for cell in row.cells] for row in shape.table.rows), place=place
            )
        elif getattr(shape, "has_chart", False):
            yield from _chart_blocks(_parse(shape.chart_part.blob), place)
        else:
            yield Block(text=_text(shape.element), place=place)


def _chart_blocks(chart: etree.Element, place: str) -> Iterator[Block]:
    """A chart's titles and data, from its XML, which unlike python-pptx's classes covers every kind."""
    yield Block(text=_text(chart), place=place)
    series = chart.findall(".//{*}ser")
    if series:
        columns = [["", *(_points(series[0], "cat") or _points(series[0], "xVal"))]]
        for one in series:
            name = one.findtext("{*}tx//{*}v") or "Value"
            columns.append([name, *(_points(one, "val") or _points(one, "yVal"))])
        yield from table_blocks(zip_longest(*columns, fillvalue=""), place=place)


def _points(series: etree.Element, axis: str) -> list[str]:
    values: dict[int, str] = {}
    for point in series.iterfind(f"{{*}}{axis}//{{*}}pt"):
        index = int(point.get("idx", "0"))
        # Categories may have several levels.
        values[index] = f"{point.findtext('{*}v', '')} {values.get(index, '')}"
    return [values.get(index, "") for index in range(min(max(values, default=-1), 100_000) + 1)]


def _parse(xml: bytes) -> etree.Element:
    return etree.fromstring(xml, etree.XMLParser(resolve_entities=False))


def _text(element: etree.Element) -> str:
    paragraphs = (
        "".join(piece.text or "" if piece.tag == f"{_A}t" else "\n" for piece in p.iter(f"{_A}t", f"{_A}br"))
        for p in element.iter(f"{_A}p")
    )
    return "\n".join(filter(str.strip, paragraphs))
