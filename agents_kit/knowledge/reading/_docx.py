"""Word documents. The XML is walked directly, as the libraries lose numbering, superscripts or equations."""

from collections.abc import Iterator

from lxml import etree
from lxml.etree import Element

from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._docx_styles import Numbering, Styles, W, is_on, setting
from agents_kit.knowledge.reading._equations import office_math
from agents_kit.knowledge.reading._notation import Effect, joined, whole_number
from agents_kit.knowledge.reading._office import DRAWING, MATH, VERTICAL_ALIGNMENTS, Package, drawing_text
from agents_kit.knowledge.reading._refusals import within_text_limit
from agents_kit.knowledge.reading._symbols import drawn_text
from agents_kit.knowledge.reading._tables import table_blocks
from agents_kit.knowledge.reading._xml import outermost

_PARAGRAPH, _RUN, _TABLE, _ROW, _CELL = (W + name for name in ("p", "r", "tbl", "tr", "tc"))
_TEXT, _TEXT_BOX, _SYMBOL, _CHECK_BOX = (W + name for name in ("t", "txbxContent", "sym", "checkBox"))
_WORD_ART, _DRAWN_TEXT = "{urn:schemas-microsoft-com:vml}textpath", f"{DRAWING}txBody"
_CHARACTERS = {f"{W}tab": "\t", f"{W}ptab": "\t", f"{W}br": "\n", f"{W}cr": "\n", f"{W}noBreakHyphen": "-"}
# Tracked deletions, and the pronunciation above East Asian words.
_NOT_TEXT = (f"{W}del", f"{W}moveFrom", f"{W}rt")
_SIDE_PARTS = {
    "footnotes": "footnotes",
    "endnotes": "endnotes",
    "comments": "comments",
    "header": "header and footer",
    "footer": "header and footer",
}
_NOTE_SIGNS = {W + kind + end: W + kind for kind in ("footnote", "endnote") for end in ("Reference", "Ref")}


def read_docx(data: bytes) -> Document:
    package = Package(data, "word/document.xml")
    reader = _Reader(package)
    blocks = within_text_limit(reader.part(package.main))
    blocks += package.figures(package.main, "charts and diagrams")
    package.note_omissions(package.main)
    remarks = dict.fromkeys(
        (place, block.text)
        for kind, place in _SIDE_PARTS.items()
        for part in package.related(package.main, kind)
        for block in reader.part(part)
        # A footer with only a page number says nothing.
        if kind not in ("header", "footer") or any(map(str.isalpha, block.text))
    )
    blocks += [Block(text=text, place=place) for place, text in remarks]
    return Document(blocks=tuple(blocks), warning=package.omissions.warning())


class _Reader:
    def __init__(self, package: Package) -> None:
        self._package = package
        self._styles = Styles(self._definitions("styles"))
        self._numbering = Numbering(self._definitions("numbering"), self._styles)
        self._note_marks: dict[tuple[str, str | None], str] = {}

    def part(self, name: str) -> Iterator[Block]:
        root = self._package.xml(name)
        deleted = root.xpath("//w:p[w:pPr/w:rPr[w:del or w:moveFrom]]", namespaces={"w": W[1:-1]})
        etree.strip_elements(root, *_NOT_TEXT)
        for paragraph in deleted:
            if next(paragraph.iter(_TEXT), None) is None:
                paragraph.tag = f"{W}del"  # Or it would use up a number of its list.
        self._mark_notes(root)
        is_main = name == self._package.main
        if is_main:
            self._package.note_pictures(name, root)
        return self._blocks(root, has_headings=is_main)

    def _mark_notes(self, root: Element) -> None:
        """Give a note and the place that refers to it one mark, such as "[^1]"."""
        for sign in list(root.iter(*_NOTE_SIGNS)):
            kind = _NOTE_SIGNS[str(sign.tag)]
            key = kind, next(sign.iterancestors(kind), sign).get(f"{W}id")
            sign.tag = _TEXT
            sign.text = self._note_marks.setdefault(key, f"[^{len(self._note_marks) + 1}]")

    def _definitions(self, kind: str) -> Element | None:
        return next(map(self._package.xml, self._package.related(self._package.main, kind)), None)

    def _blocks(self, parent: Element, *, has_headings: bool = False) -> Iterator[Block]:
        initial = ""
        for element in outermost(parent, _PARAGRAPH, _TABLE):
            if element.tag == _TABLE:
                yield from table_blocks(self._rows(element), has_header=self._marks_header(element) or None)
            elif _is_drop_cap(element):
                initial += self._text(element)
            else:
                yield from self._paragraph(element, initial, has_headings)
                initial = ""
        if initial:
            yield Block(text=initial)

    def _paragraph(self, paragraph: Element, initial: str, has_headings: bool) -> Iterator[Block]:
        label = self._numbering.label(paragraph)
        if text := (initial + self._text(paragraph)).strip():
            level = self._styles.heading_level(paragraph) if has_headings else 0
            yield Block(text=f"{label} {text}".lstrip(), kind="heading" if level else "prose", level=level)
        for box in outermost(paragraph, _TEXT_BOX):
            yield from self._blocks(box)

    def _text(self, paragraph: Element) -> str:
        return joined(map(self._piece, outermost(paragraph, _RUN, MATH, f"{MATH}Para")))

    def _piece(self, run: Element) -> tuple[str, Effect]:
        if run.tag != _RUN:
            return office_math(run), ""
        parts = outermost(run, _TEXT, _TEXT_BOX, _SYMBOL, _CHECK_BOX, _WORD_ART, _DRAWN_TEXT, *_CHARACTERS)
        text = "".join(map(self._characters, parts))
        if not (text and (look := self._styles.of_run(run))):
            return text, ""
        if is_on(look.get("vanish")):
            self._package.omissions.add("hidden word", len(text.split()))
            return "", ""
        if "rFonts" in look and run.find(_SYMBOL) is None:
            text = drawn_text(text, look["rFonts"], self._package.omissions)
        return text, _effect(look, text)

    def _characters(self, element: Element) -> str:
        if element.tag == _TEXT:
            return element.text or ""
        if element.tag in (_WORD_ART, _DRAWN_TEXT):
            return f"{words}\n" if (words := element.get("string") or drawing_text(element)) else ""
        if element.tag == _CHECK_BOX:
            state = setting(element, "checked")
            return "☒" if is_on(setting(element, "default") if state is None else state) else "☐"
        return self._symbol(element) if element.tag == _SYMBOL else _CHARACTERS.get(str(element.tag), "")

    def _symbol(self, element: Element) -> str:
        character = chr(int(element.get(f"{W}char", "20"), 16))
        return drawn_text(character, element.get(f"{W}font", ""), self._package.omissions)

    def _rows(self, table: Element) -> Iterator[list[str]]:
        above: list[str] = []
        for row in outermost(table, _ROW):
            cells = [""] * _count(row, "trPr", "gridBefore")
            for cell in outermost(row, _CELL):
                continues = setting(cell, "tcPr", "vMerge") in ("", "continue") and len(cells) < len(above)
                text = " ".join(block.text for block in self._blocks(cell))
                cells.append(above[len(cells)] if continues and not text else text)
                cells += [""] * (_count(cell, "tcPr", "gridSpan") - 1)
            yield cells
            above = cells

    def _marks_header(self, table: Element) -> bool:
        """Whether the first row is declared a header, or is set off from the second."""
        rows = list(outermost(table, _ROW))
        if len(rows) < 2:
            return False
        if is_on(setting(rows[0], "trPr", "tblHeader")) or (
            self._is_bold(rows[0]) and not self._is_bold(rows[1])
        ):
            return True
        look = table.find(f"{W}tblPr/{W}tblLook")
        is_wanted = look is not None and is_on(look.get(f"{W}firstRow"))
        return is_wanted and self._styles.sets_off_first_row(setting(table, "tblPr", "tblStyle"))

    def _is_bold(self, row: Element) -> bool:
        runs = [run for run in row.iter(_RUN) if run.findtext(_TEXT, "").strip()]
        return bool(runs) and all(is_on(self._styles.of_run(run).get("b")) for run in runs)


def _effect(look: dict[str, str], text: str) -> Effect:
    if is_on(look.get("strike")) or is_on(look.get("dstrike")):
        return "struck"
    # A file that was converted from PDF shifts an exponent by some half points instead.
    if "position" in look and whole_number(look["position"], 0) >= 4 and text.strip("-−+ ").isdecimal():
        return "raised"
    return VERTICAL_ALIGNMENTS.get(look.get("vertAlign"), "")


def _is_drop_cap(paragraph: Element) -> bool:
    frame = paragraph.find(f"{W}pPr/{W}framePr")
    return frame is not None and frame.get(f"{W}dropCap") in ("drop", "margin")


def _count(element: Element, *path: str) -> int:
    return min(whole_number(setting(element, *path), 0), 64)  # Word's tables have at most 63 columns.
