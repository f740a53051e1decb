"""OpenDocument texts, spreadsheets and presentations, which share their paragraphs, lists and tables."""

import re
from collections.abc import Iterable, Iterator
from itertools import count, repeat

from lxml.etree import Element

from agents_kit.knowledge.reading._archive import ZIP_SIGNATURES, Archive, resolved
from agents_kit.knowledge.reading._cells import shown, stored_number
from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._equations import math_ml
from agents_kit.knowledge.reading._notation import Effect, joined, whole_number
from agents_kit.knowledge.reading._opendocument_styles import Counter, Styles
from agents_kit.knowledge.reading._refusals import (
    check_row_count,
    check_text_size,
    encrypted,
    within_text_limit,
)
from agents_kit.knowledge.reading._symbols import drawn_text
from agents_kit.knowledge.reading._tables import SEPARATOR, table_blocks
from agents_kit.knowledge.reading._warnings import Omissions
from agents_kit.knowledge.reading._xml import attribute, local_name, outermost, parse_xml

_OFFICE, _TABLE, _DRAWING = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("office", "table", "drawing")
)
_NOT_TEXT = frozenset(
    {"tracked-changes", "forms", "page-number", "ruby-text", "binary-data", "title-template", "desc"}
    | {"index-title-template", "number"}
)
_CHARACTERS = {"s": " ", "tab": "\t", "line-break": "\n"}
_MARGINS = [f"{{*}}{edge}{page}" for edge in ("header", "footer") for page in ("", "-left", "-first")]
_BARE_NUMBER = re.compile(r"[-#()\d.,'\s]*(?:E[-+]\d+)?")
_CODE = re.compile(r"\d[-)] ?\d")  # Such as a telephone number.
_AMOUNT = re.compile(r"(\D*)(\d+(?:[.,'’\s]\d+)*)(\D*)")
_MAX_COLUMNS = 16_384


def read_opendocument(data: bytes) -> Document:
    # A flat file, such as FODT, is one piece of XML.
    archive = Archive(data) if data.startswith(ZIP_SIGNATURES) else None
    if archive is None:
        roots = [parse_xml(data)]
    elif "content.xml" not in archive or b"encryption-data" in _optional(archive, "META-INF/manifest.xml"):
        raise encrypted()
    else:
        roots = [
            parse_xml(xml) for name in ("styles.xml", "content.xml") if (xml := _optional(archive, name))
        ]
    reader = _Reader(archive, Styles(roots))
    blocks = within_text_limit(reader.document(roots))
    return Document(blocks=tuple(blocks), warning=reader.omissions.warning())


def _optional(archive: Archive | None, name: str) -> bytes:
    return archive.read(name) if archive and name in archive else b""


class _Reader:
    def __init__(self, archive: Archive | None, styles: Styles) -> None:
        self.omissions = Omissions()
        self._archive = archive
        self._styles = styles
        self._outline = Counter(styles.levels("#outline"))
        self._lists: dict[str | None, Counter] = {}  # By their ids, and the latest one of each style.
        self._pictures: set[str] = set()
        self._row_count = 0
        self._has_slides = False
        self._asides: list[tuple[str, str, Element]] = []  # Notes and comments, with their places and marks.
        self._note_numbers = count(1)
        self._floating: list[Element] = []  # The frames and shapes that are anchored in a paragraph.

    def document(self, roots: list[Element]) -> Iterator[Block]:
        body = next(roots[-1].iterchildren(f"{_OFFICE}body"))[0]
        if local_name(body) == "spreadsheet":
            for sheet in body.iterchildren(f"{_TABLE}table"):
                yield from self._sheet(sheet, f"sheet {attribute(sheet, 'name')}")
        elif local_name(body) in ("presentation", "drawing"):
            self._has_slides = True
            for number, page in enumerate(body.iterchildren(f"{_DRAWING}page"), 1):
                yield from _at(f"slide {number}", self._slide(page))
        else:
            yield from self._blocks(body)
            margins = (margin for page in roots[0].iter("{*}master-page") for margin in page.iter(*_MARGINS))
            texts = dict.fromkeys(block.text for margin in margins for block in self._blocks(margin))
            yield from (Block(text=text, place=place) for place, text in self._take_asides())
            yield from (Block(text=t, place="header and footer") for t in texts if any(map(str.isalpha, t)))

    def _take_asides(self) -> list[tuple[str, str]]:
        asides, self._asides = sorted(self._asides, key=lambda aside: aside[0]), []
        return [(place, f"{mark} {self._text_of(element)}".lstrip()) for place, mark, element in asides]

    def _slide(self, page: Element) -> Iterator[Block]:
        for shape in sorted(page, key=lambda shape: attribute(shape, "class") != "title"):
            if attribute(shape, "class") == "title":
                yield Block(text=self._text_of([shape]), kind="heading", level=1)
            elif local_name(shape) != "notes":
                yield from self._blocks([shape])
            elif text := self._text_of(shape):
                yield Block(text=f"Notes: {text}")
        yield from (Block(text=f"Comment: {text}") for _, text in self._take_asides())

    def _sheet(self, sheet: Element, place: str) -> Iterator[Block]:
        drawings = list(sheet.iterchildren(f"{_TABLE}shapes"))
        yield from table_blocks(self._rows(sheet, drawings), place=place, numbered=True)
        yield from (Block(text=text, place=f"{place}, comments") for _, text in self._take_asides())
        yield from _at(f"{place}, drawings", self._blocks(drawings))

    def _text_of(self, elements: Iterable[Element]) -> str:
        return "\n".join(block.text for block in self._blocks(elements) if block.text.strip())

    def _blocks(
        self, elements: Iterable[Element], counter: Counter | None = None, depth: int = 0
    ) -> Iterator[Block]:
        for element in elements:
            name = local_name(element)
            if name in ("p", "h"):
                yield from self._paragraph(element, is_listed=depth > 0)
            elif name == "list":
                yield from self._list(element, counter or self._counter(element), depth + 1)
            elif name == "table":
                is_marked = element.find(f"{_TABLE}table-header-rows") is not None
                yield from table_blocks(self._rows(element), has_header=is_marked or None)
            elif name == "annotation":
                self._asides.append(("comments", "", element))
            elif name == "frame":
                yield from self._frame(element)
            elif name not in _NOT_TEXT:
                yield from self._blocks(element)

    def _paragraph(self, paragraph: Element, *, is_listed: bool) -> Iterator[Block]:
        text = joined(self._pieces(paragraph, "")).strip()
        floating, self._floating = self._floating, []
        if local_name(paragraph) == "p":
            yield Block(text=text)
        else:
            level = min(max(whole_number(attribute(paragraph, "outline-level"), 1), 1), 10)
            if not is_listed and self._styles.is_numbered(paragraph):
                label = self._outline.label(level, attribute(paragraph, "start-value"))
                text = f"{label.strip('-')} {text}".strip()
            yield Block(text=text, kind="heading", level=level)
        yield from self._blocks(floating)

    def _pieces(self, element: Element, effect: Effect) -> Iterator[tuple[str, Effect]]:
        if self._styles.setting(element, "display") == "none":
            self.omissions.add("hidden word", len("".join(element.itertext()).split()))
            return
        effect = self._styles.effect(element) or effect
        font = self._styles.setting(element, "font-name").rstrip(
            "0123456789"
        )  # Copies of a font are numbered.
        yield drawn_text((element.text or "").replace("\n", " "), font, self.omissions), effect
        for child in element:
            name = local_name(child)
            if name in _CHARACTERS:
                yield _CHARACTERS[name], effect
            elif name == "annotation":
                self._asides.append(("comments", "", child))
            elif name == "note":
                yield (mark := f"[^{next(self._note_numbers)}]"), ""
                self._asides.append((f"{attribute(child, 'note-class') or 'footnote'}s", mark, child))
            elif str(child.tag).startswith(_DRAWING):
                yield self._equation_or_float(child), ""
            elif name not in _NOT_TEXT:
                yield from self._pieces(child, effect)
            yield (child.tail or "").replace("\n", " "), effect

    def _equation_or_float(self, drawing: Element) -> str:
        if (content := self._object(drawing)) is not None and local_name(content) == "math":
            return math_ml(content)
        self._floating.append(drawing)
        return ""

    def _object(self, frame: Element) -> Element | None:
        if (embedded := frame.find(f"{_DRAWING}object")) is None:
            return None
        xml = _optional(self._archive, resolved("", f"{attribute(embedded, 'href')}/content.xml"))
        return parse_xml(xml) if xml else next(iter(embedded), None)

    def _frame(self, frame: Element) -> Iterator[Block]:
        """Its first child is its content. Later ones are pictures of that, for simpler programs."""
        content, kind = self._object(frame), local_name(frame[0]) if len(frame) else ""
        if content is not None and local_name(content) == "math":
            yield Block(text=math_ml(content))
        elif content is not None and (chart := content.find(f"{_OFFICE}body/{_OFFICE}chart")) is not None:
            # With no archive, it cannot embed itself.
            yield from _Reader(None, self._styles).chart(chart)
        elif kind in ("object", "object-ole", "plugin"):
            self.omissions.add("embedded object")
        else:
            if kind == "image" and (link := attribute(frame[0], "href") or "") not in self._pictures:
                self._pictures.add(link)
                self.omissions.add_picture(_optional(self._archive, link))
            yield from self._blocks(frame)

    def chart(self, chart: Element) -> Iterator[Block]:
        return self._blocks(chart)

    def _counter(self, listing: Element) -> Counter:
        style = attribute(listing, "style-name")
        continues = attribute(listing, "continue-numbering") == "true"
        earlier = attribute(listing, "continue-list") or (f"style {style}" if continues else "")
        # On a slide, a list goes on from one right above it.
        above = listing.getprevious()
        if self._has_slides and above is not None and above.tag == listing.tag:
            earlier = f"style {attribute(above, 'style-name')}"
        counter = self._lists.get(earlier) or Counter(self._styles.levels(style))
        counter.levels = self._styles.levels(style) or counter.levels
        self._lists[attribute(listing, "id")] = self._lists[f"style {style}"] = counter
        return counter

    def _list(self, listing: Element, counter: Counter, depth: int) -> Iterator[Block]:
        for item in listing:
            # An item that only holds a deeper list has no number.
            is_counted = local_name(item) == "list-item" and len(item) and local_name(item[0]) != "list"
            label = counter.label(depth, attribute(item, "start-value")) if is_counted else ""
            for block in self._blocks(item, counter, depth):
                yield (
                    block.model_copy(update={"text": f"{label} {block.text}"})
                    if label and block.text
                    else block
                )
                label = ""

    def _rows(self, table: Element, drawings: list[Element] | None = None) -> Iterator[dict[int, str]]:
        """Empty rows are held back, since a sheet ends with a million of them."""
        empty = size = 0
        tall: dict[int, tuple[int, str]] = {}  # By column: the last row of a tall cell, and its text.
        for number, row in enumerate(outermost(table, f"{_TABLE}table-row")):
            times = _count(row, "number-rows-repeated")
            above = {column: text for column, (last, text) in tall.items() if number <= last}
            cells: dict[int, str] = {}
            for columns, cell, text in self._cells(row, drawings):
                cells |= dict.fromkeys(columns, text)
                if drawings is None and (height := _count(cell, "number-rows-spanned")) > 1:
                    tall[columns.start] = (number + height - 1, text)
            if not cells:
                empty += times
                continue
            if above:
                cells = dict(sorted((above | cells).items()))
            self._row_count += empty + times
            check_row_count(self._row_count)
            check_text_size(
                size := size + times * (sum(map(len, cells.values())) + len(SEPARATOR) * len(cells))
            )
            yield from repeat({}, empty)
            yield from repeat(cells, times)
            empty = 0

    def _cells(self, row: Element, drawings: list[Element] | None) -> Iterator[tuple[range, Element, str]]:
        """The filled cells by column. A sheet's `drawings` are set aside, as they only float above it."""
        column = 0
        for cell in row:
            times, content = _count(cell, "number-columns-repeated"), list(cell)
            if len(content) == 1 and content[0].text and not len(content[0]) and not content[0].attrib:
                displayed = content[0].text  # Most cells are so plain, and this is far quicker.
            elif drawings is None:
                displayed = self._text_of(content)
            else:
                drawings += [child for child in content if str(child.tag).startswith(_DRAWING)]
                displayed = self._text_of(
                    child for child in content if not str(child.tag).startswith(_DRAWING)
                )
            if text := _cell_value(cell, displayed):
                yield range(column, min(column + times, _MAX_COLUMNS)), cell, text
            column += times


def _count(element: Element, name: str) -> int:
    return max(whole_number(element.get(_TABLE + name), 1), 1)


def _cell_value(cell: Element, displayed: str) -> str:
    """Dates are ISO, and numbers have all their digits. The rest is as it was displayed."""
    if date := cell.get(f"{_OFFICE}date-value"):
        return date.removesuffix("T00:00:00").replace("T", " ")
    value = cell.get(f"{_OFFICE}value")
    if cell.get(f"{_OFFICE}value-type") == "percentage" and (share := stored_number(value or "")) is not None:
        return shown(share, "0%", from_1904=False)
    is_padded = displayed.isdecimal() and displayed.startswith("0") and value and "." not in value
    if not value or is_padded or _CODE.search(displayed):
        return displayed
    if _BARE_NUMBER.fullmatch(displayed):
        return f"{value} {cell.get(f'{_OFFICE}currency', '')}".strip()
    return _unrounded(displayed, value)


def _unrounded(displayed: str, value: str) -> str:
    """An amount with its currency or unit, and with the digits that its format has rounded away."""
    amount, number = _AMOUNT.fullmatch(displayed[:100]), stored_number(value)
    if amount is None or number is None:
        return displayed
    groups = re.findall(r"\d+", amount[2])
    # Its last group of digits is either the decimals or, as in 1,235, no fraction at all.
    for scale in (1, 10 ** len(groups[-1])) if len(groups) > 1 else (1,):
        if 1e-6 < abs(int("".join(groups)) - abs(number) * scale) < 0.500001:
            return f"{amount[1]}{abs(number):.15g}{amount[3]}"
    return displayed


def _at(place: str, blocks: Iterable[Block]) -> Iterator[Block]:
    return (block.model_copy(update={"place": place}) for block in blocks)
