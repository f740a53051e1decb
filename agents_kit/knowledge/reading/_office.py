"""What Word, PowerPoint and Excel files share: parts that refer to each other, drawings and charts."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lxml.etree import Element

from agents_kit.knowledge.reading._archive import Archive, resolved
from agents_kit.knowledge.reading._cells import shown, stored_number
from agents_kit.knowledge.reading._document import Block
from agents_kit.knowledge.reading._equations import office_math
from agents_kit.knowledge.reading._notation import Effect, joined, numeral, whole_number
from agents_kit.knowledge.reading._symbols import drawn_text
from agents_kit.knowledge.reading._tables import table_blocks
from agents_kit.knowledge.reading._warnings import Omissions
from agents_kit.knowledge.reading._xml import attribute, local_name, outermost, parse_xml

DRAWING = "{http://schemas.openxmlformats.org/drawingml/2006/main}"
MATH = "{http://schemas.openxmlformats.org/officeDocument/2006/math}oMath"
RELATION_ID = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"
VERTICAL_ALIGNMENTS: dict[str | None, Effect] = {"superscript": "raised", "subscript": "lowered"}

# Strict Open XML differs from the usual kind in its namespaces.
_STRICT = re.compile(rb"(?<==[\"'])http://purl\.oclc\.org/ooxml/(\w+)/")
_FONT_SPECIFIC = re.compile("[\uf000-\uf0ff]")
_UNREAD = {
    **dict.fromkeys(("oleObject", "package"), "embedded object"),
    **dict.fromkeys(("audio", "video"), "recording"),
    "aFChunk": "embedded document",
    "chartEx": "chart",
}
_BULLETS = [f"{DRAWING}bu{kind}" for kind in ("AutoNum", "None", "Char", "Blip")]
_NUMERALS = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}


class Relation(NamedTuple):
    id: str
    kind: str
    target: str


class Package:
    def __init__(self, data: bytes, usual_main_part: str) -> None:
        self.archive = Archive(data)
        self.omissions = Omissions()
        self._pictures: set[str] = set()
        self._relations: dict[str, list[Relation]] = {}
        self.main = next(iter(self.related("", "officeDocument")), usual_main_part)

    def xml(self, part: str) -> Element:
        xml = self.archive.read(part)
        if b"purl.oclc.org" in xml:
            xml = _STRICT.sub(rb"http://schemas.openxmlformats.org/\1/2006/", xml)
        root = parse_xml(xml)
        # The copy of a drawing or an equation that is kept for old programs. An emoji has only that as text.
        for copy in list(root.iter("{*}Fallback")):
            if (choice := copy.getprevious()) is not None and len(choice) and choice.find("{*}symEx") is None:
                copy.clear()
        return root

    def relations(self, part: str) -> list[Relation]:
        if part not in self._relations:
            folder, name = posixpath.split(part)
            listing = posixpath.join(folder, "_rels", f"{name}.rels")
            self._relations[part] = [
                Relation(
                    e.get("Id", ""), e.get("Type", "").rpartition("/")[2], resolved(part, e.get("Target", ""))
                )
                for e in (parse_xml(self.archive.read(listing)) if listing in self.archive else ())
                if e.get("TargetMode") != "External"
            ]
        return self._relations[part]

    def related(self, part: str, kind: str) -> list[str]:
        return [r.target for r in self.relations(part) if r.kind == kind and r.target in self.archive]

    def targets(self, part: str) -> dict[str | None, str]:
        """The parts to which `part` refers, by the id of each reference."""
        return {relation.id: relation.target for relation in self.relations(part)}

    def note_omissions(self, part: str) -> None:
        for relation in self.relations(part):
            if relation.kind in _UNREAD:
                self.omissions.add(_UNREAD[relation.kind])

    def note_pictures(self, part: str, root: Element) -> None:
        """Count those that are shown, which backgrounds and the copies for old programs are not."""
        targets = self.targets(part)
        for use in root.iter(f"{DRAWING}blip", "{*}imagedata"):
            picture = targets.get(attribute(use, "embed") or use.get(RELATION_ID), "")
            is_backdrop = next(use.iterancestors("{*}bg", "{*}object", "{*}oleObj"), None) is not None
            if picture in self.archive and picture not in self._pictures and not is_backdrop:
                self._pictures.add(picture)
                self.omissions.add_picture(self.archive.read(picture))

    def figures(self, part: str, place: str) -> Iterator[Block]:
        """The charts and diagrams of a part."""
        for chart in self.related(part, "chart"):
            yield from chart_blocks(self.xml(chart), place)
        for diagram in self.related(part, "diagramData"):
            yield Block(text=drawing_text(self.xml(diagram)), place=place)


def drawing_text(element: Element, list_styles: Sequence[Element] = ()) -> str:
    """The paragraphs of a shape, or of all the shapes under an element.

    `list_styles` are those that the shape inherits, nearest first.
    """
    lines = []
    counts: Counter[int] = Counter()
    for paragraph in element.iter(f"{DRAWING}p"):
        if (previous := paragraph.getprevious()) is None or previous.tag != paragraph.tag:
            counts.clear()
        pieces = outermost(paragraph, f"{DRAWING}r", f"{DRAWING}fld", f"{DRAWING}br", MATH)
        if (text := joined(map(_piece, pieces))).strip():
            lines.append(_list_number(paragraph, counts, list_styles) + text)
    return "\n".join(lines)


def _piece(element: Element) -> tuple[str, Effect]:
    if element.tag == MATH:
        return office_math(element), ""
    text = "\n" if local_name(element) == "br" else element.findtext(f"{DRAWING}t", "")
    if (style := element.find(f"{DRAWING}rPr")) is None:
        return text, ""
    if attribute(style.find(f"{DRAWING}latin"), "typeface") == "Symbol":
        text = drawn_text(text, "Symbol")
    elif font := attribute(style.find(f"{DRAWING}sym"), "typeface"):
        text = _FONT_SPECIFIC.sub(lambda found: drawn_text(found[0], font), text)
    if baseline := style.get("baseline", "").strip("0.%"):
        return text, "lowered" if baseline.startswith("-") else "raised"
    return text, "" if style.get("strike", "noStrike") == "noStrike" else "struck"


def _list_number(paragraph: Element, counts: Counter[int], inherited: Sequence[Element]) -> str:
    style = paragraph.find(f"{DRAWING}pPr")
    level = 0 if style is None else whole_number(style.get("lvl"), 0)
    styles = (style, *(own.find(f"{DRAWING}lvl{level + 1}pPr") for own in inherited))
    bullet = next((b for found in styles if found is not None for b in found.iterchildren(*_BULLETS)), None)
    numbering = bullet if bullet is not None and local_name(bullet) == "buAutoNum" else None
    for ended in [other for other in counts if other > level or (other == level and numbering is None)]:
        del counts[ended]
    if numbering is None:
        return ""
    counts[level] += 1
    kind = numbering.get("type", "")
    number = numeral(
        whole_number(numbering.get("startAt"), 1) + counts[level] - 1, _NUMERALS.get(kind[:7], "")
    )
    return f"({number}) " if kind.endswith("Both") else f"{number}{')' if 'Paren' in kind else '.'} "


def chart_blocks(chart: Element, place: str) -> Iterator[Block]:
    """A chart's titles and data."""
    yield Block(text=drawing_text(chart), place=place)
    # Series that share their categories share a table. Those of a scatter chart often do not.
    tables: dict[tuple[tuple[int, str], ...], list[Element]] = defaultdict(list)
    for series in chart.iter("{*}ser"):
        tables[tuple((_points(series, "cat") or _points(series, "xVal")).items())].append(series)
    for categories, members in tables.items():
        rows = defaultdict(dict, {index: {0: name} for index, name in categories})
        for column, series in enumerate(members, 1):
            rows[-1][column] = series.findtext("{*}tx//{*}v") or "Value"
            for index, value in (_points(series, "val") or _points(series, "yVal")).items():
                rows[index][column] = value
        if len(rows) > 1:
            yield from table_blocks((rows[index] for index in sorted(rows)), place=place, has_header=True)


def _points(series: Element, axis: str) -> dict[int, str]:
    number_format = series.findtext(f"{{*}}{axis}//{{*}}formatCode")
    values: dict[int, str] = {}
    for point in series.iterfind(f"{{*}}{axis}//{{*}}pt"):
        index, text = whole_number(point.get("idx"), 0), point.findtext("{*}v", "")
        if number_format and (number := stored_number(text)) is not None:
            text = shown(number, number_format, from_1904=False)
        # Categories may have several levels.
        values[index] = f"{text} {values.get(index, '')}"
    return values
