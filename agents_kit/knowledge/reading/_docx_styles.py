"""What a Word paragraph or run takes from its style, and the numbers that Word gives to lists."""

import re
from collections import ChainMap
from collections.abc import Iterator
from functools import cache

from lxml.etree import Element

from agents_kit.knowledge.reading._notation import numeral, whole_number

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_LOOK: dict[object, str] = {
    W + name: name
    for name in ("rStyle", "rFonts", "b", "vanish", "strike", "dstrike", "vertAlign", "position")
}
_BODY_TEXT_OUTLINE = 9
_NUMERALS = {
    "lowerLetter": "a",
    "upperLetter": "A",
    "lowerRoman": "i",
    "upperRoman": "I",
    "decimalZero": "01",
}


def setting(element: Element | None, *path: str) -> str | None:
    for name in path:
        element = None if element is None else next(element.iterchildren(W + name), None)
    return None if element is None else element.get(f"{W}val", "")


def is_on(value: str | None) -> bool:
    return value not in (None, "0", "false", "off")


class Styles:
    """Styles are known by their ids, which differ between languages."""

    def __init__(self, root: Element | None) -> None:
        styles = () if root is None else root.iter(f"{W}style")
        self._styles = {style.get(f"{W}styleId", ""): style for style in styles}
        self.setting = cache(self._setting)
        self._inherited_look = cache(self._find_look)
        self._inherited_level = cache(self._find_level)

    def of_paragraph(self, paragraph: Element, *path: str) -> str | None:
        own = setting(paragraph, "pPr", *path)
        return self.setting(setting(paragraph, "pPr", "pStyle"), "pPr", *path) if own is None else own

    def of_run(self, run: Element) -> dict[str, str]:
        """Those of its settings that can bear on its meaning."""
        own = _look(run)
        return self._inherited_look(own["rStyle"]) | own if "rStyle" in own else own

    def heading_level(self, paragraph: Element) -> int:
        """Titles are 1 and body text is 0."""
        own = _own_level(paragraph)
        return self._inherited_level(setting(paragraph, "pPr", "pStyle")) if own is None else own

    def sets_off_first_row(self, style_id: str | None) -> bool:
        parts = (part for style in self._lineage(style_id) for part in style.iterchildren(f"{W}tblStylePr"))
        return any(part.get(f"{W}type") == "firstRow" for part in parts)

    def _find_level(self, style_id: str | None) -> int:
        return next(
            (level for style in self._lineage(style_id) if (level := _own_level(style)) is not None), 0
        )

    def _find_look(self, style_id: str) -> dict[str, str]:
        return dict(ChainMap(*map(_look, self._lineage(style_id))))

    def _setting(self, style_id: str | None, *path: str) -> str | None:
        values = (setting(style, *path) for style in self._lineage(style_id))
        return next((value for value in values if value is not None), None)

    def _lineage(self, style_id: str | None) -> Iterator[Element]:
        for _ in range(10):  # A style may be based on itself.
            if style_id is None or (style := self._styles.get(style_id)) is None:
                return
            yield style
            style_id = setting(style, "basedOn")


def _look(element: Element) -> dict[str, str]:
    return {
        _LOOK[e.tag]: e.get(f"{W}val") or e.get(f"{W}ascii", "")
        for properties in element.iterchildren(f"{W}rPr")
        for e in properties
        if e.tag in _LOOK
    }


def _own_level(element: Element) -> int | None:
    name = (setting(element, "name") or "").lower()
    if name == "title":
        return 1
    if numbered := re.fullmatch(r"heading (\d)", name):
        return int(numbered[1]) + 1
    outline = setting(element, "pPr", "outlineLvl")
    if outline is None or not outline.isdecimal():
        return None
    return 0 if int(outline) >= _BODY_TEXT_OUTLINE else int(outline) + 2


class Numbering:
    """Counts the paragraphs of lists, which must be given to it in order."""

    def __init__(self, root: Element | None, styles: Styles) -> None:
        children = () if root is None else root
        self._styles = styles
        self._lists = {e.get(f"{W}numId"): e for e in children if e.tag == f"{W}num"}
        self._schemes = {e.get(f"{W}abstractNumId"): e for e in children if e.tag == f"{W}abstractNum"}
        self._counts: dict[str | None, dict[int, int]] = {}  # Lists of one scheme count together.
        self._begun: set[tuple[str, int]] = set()
        self._definition = cache(self._find_definition)

    def label(self, paragraph: Element) -> str:
        """Such as "2.1", "(a)" or "-". A paragraph in no list has none."""
        list_id = self._styles.of_paragraph(paragraph, "numPr", "numId")
        if list_id is None or list_id == "0":
            return ""
        scheme, levels, restarts = self._definition(list_id)
        depth = self._depth(paragraph, levels)
        counts = self._counts.setdefault(scheme, {})
        for outer in range(depth):
            counts.setdefault(outer, _start(levels.get(outer)))
        counts[depth] = counts[depth] + 1 if depth in counts else _start(levels.get(depth))
        if depth in restarts and (list_id, depth) not in self._begun:
            counts[depth] = restarts[depth]
        self._begun.add((list_id, depth))
        for inner in [n for n in counts if n > depth and setting(levels.get(n), "lvlRestart") != "0"]:
            del counts[inner]
        return _label(levels, depth, counts)

    def _depth(self, paragraph: Element, levels: dict[int, Element]) -> int:
        style = setting(paragraph, "pPr", "pStyle")
        linked = next((n for n, level in levels.items() if style and setting(level, "pStyle") == style), 0)
        return min(whole_number(self._styles.of_paragraph(paragraph, "numPr", "ilvl"), linked), 8)

    def _find_definition(self, list_id: str) -> tuple[str | None, dict[int, Element], dict[int, int]]:
        """A list's scheme, its levels, and the numbers at which it starts levels anew."""
        entry = self._lists.get(list_id)
        scheme_id = setting(entry, "abstractNumId")
        if style := setting(self._schemes.get(scheme_id), "numStyleLink"):
            linked = self._lists.get(self._styles.setting(style, "pPr", "numPr", "numId"))
            scheme_id = setting(linked, "abstractNumId")
        sources = [source for source in (self._schemes.get(scheme_id), entry) if source is not None]
        levels = {_index(level): level for source in sources for level in source.iter(f"{W}lvl")}
        overrides = (override for source in sources for override in source.iter(f"{W}lvlOverride"))
        restarts = {
            _index(o): whole_number(start, 1) for o in overrides if (start := setting(o, "startOverride"))
        }
        return scheme_id, levels, restarts


def _index(level: Element) -> int:
    return whole_number(level.get(f"{W}ilvl"), 0)


def _start(level: Element | None) -> int:
    return whole_number(setting(level, "start"), 1)


def _label(levels: dict[int, Element], depth: int, counts: dict[int, int]) -> str:
    level = levels.get(depth)
    if level is None or setting(level, "numFmt") == "bullet":
        return "-"
    only_digits = is_on(setting(level, "isLgl"))

    def number(mention: re.Match[str]) -> str:
        index = int(mention[1]) - 1
        style = setting(levels.get(index), "numFmt") or ""
        if style in ("none", "bullet"):
            return ""
        return numeral(counts.get(index, 1), "" if only_digits else _NUMERALS.get(style, ""))

    return re.sub(r"%(\d)", number, (setting(level, "lvlText") or "")[:100]).strip()
