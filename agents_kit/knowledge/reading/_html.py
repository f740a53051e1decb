"""Web pages: the main content, without menus, banners and scripts."""

import html
import re
from collections.abc import Iterator, Mapping
from itertools import accumulate

from lxml import etree
from lxml.etree import Element

from _kit_core.errors import LimitError
from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._html_formatting import (
    HEADINGS,
    LABEL,
    LINE_TAGS,
    PARAGRAPH_TAGS,
    apply_class_styles,
    is_set_apart,
    raw_text,
    write_out_answers,
    write_out_equations,
    write_out_formatting,
)
from agents_kit.knowledge.reading._tables import SEPARATOR, table_blocks

_IS_OLD_PARSER = etree.LIBXML_VERSION < (2, 14)
"""As in lxml's wheel for Windows. It has no limit on depth, and misreads `&check;` and `&#150;`."""
_REFERENCE = re.compile(r"&#?\w{1,32}(?:;|(?![\w=]))")
_MAX_DEPTH = 2048
_NEVER_TEXT = ("title", "script", "style", "template", "svg", "iframe", "object", "canvas", "rp", "rt")
_CONTROLS = frozenset({"nav", "select", "noscript", "dialog"})
_CONTROL_ROLES = frozenset({"navigation", "search", "menu", "menubar", "dialog"})
_PAGE_FRAME = frozenset({"header", "footer", "aside"})
_PAGE_FRAME_ROLES = frozenset({"banner", "contentinfo"})
_CLUTTER_NAMES = re.compile(
    r"(?:^| )(?:mw-editsection|mw-jump-link|headerlink|hash-link|noprint|skip-link|vector-dropdown"
    r"|cookies?[-_]?(?:banner|bar|notice|consent|popup))(?: |$)"
)
_MENU_NAMES = re.compile(
    r"\b(?:nav(?:bar|box|igation)?|menu|sidebar|breadcrumbs?|footer|toc|share|related)\b"
)
_HIDDEN_STYLE = re.compile(r"display: *none|visibility: *hidden")
_EMPTY_ELEMENT = re.compile(r"<(title|script|style|textarea|iframe)\b[^<>]*/>")
_LABEL_END = "\x1f"  # Marks a label until the breaks after it are removed.
_BOX_EDGE = "\x1e"  # Marks it until the text on both sides is known.
_MAX_SPAN = 50
_NOTABLE_CHARACTERS = 500


def read_html(text: str, *, is_web_page: bool = True, class_styles: Mapping[str, str] = {}) -> Document:
    """Only a web page has a frame around its content. A book's chapter or an email is content throughout.

    `class_styles` are those of the style sheets that lie in other files.
    """
    page = _parse(text)
    if page is None:
        return Document(blocks=())
    title = " ".join((page.findtext(".//head/title") or "").split())
    write_out_equations(page)
    apply_class_styles(page, class_styles)
    etree.strip_elements(page, *_NEVER_TEXT, with_tail=False)
    whole = _prose_length(page)
    content = _main_content(page) if is_web_page else page
    _remove_clutter(content, is_whole_page=is_web_page and content is page)
    kept = _prose_length(content)
    warning = None
    if whole - kept > max(kept, _NOTABLE_CHARACTERS):
        warning = "Most of its text is hidden or lies outside its main content, and was not read."
    write_out_answers(content)
    write_out_formatting(content)
    return Document(blocks=tuple(_blocks(content)), title=title or None, warning=warning)


def _parse(text: str) -> Element | None:
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    # Browsers show what follows the closing tags, and the parser would drop it.
    text = re.sub(r"</(?:body|html)\s*>", "", text, flags=re.IGNORECASE)
    # In XHTML these may close themselves, and as HTML they would swallow the rest of the page.
    text = _EMPTY_ELEMENT.sub("", text)
    if _IS_OLD_PARSER:
        text = _REFERENCE.sub(lambda found: html.escape(html.unescape(found[0])), text)
    page: Element | None = etree.fromstring(text.encode("utf-8", "replace"), parser)
    if any("depth" in fault.message for fault in parser.error_log) or (_IS_OLD_PARSER and _is_too_deep(page)):
        raise LimitError(
            "The page nests its elements too deeply: the limit is 2,048 levels.", "Save it from a browser."
        )
    return page


def _is_too_deep(page: Element | None) -> bool:
    events = () if page is None else etree.iterwalk(page, events=("start", "end"))
    return any(depth > _MAX_DEPTH for depth in accumulate(1 if kind == "start" else -1 for kind, _ in events))


def _main_content(page: Element) -> Element:
    mains = [e for e in page.iter() if (e.tag == "main" or e.get("role") == "main") and not _is_hidden(e)]
    if mains and _length(mains[0]) and all(mains[0] in other.iterancestors() for other in mains[1:]):
        return mains[0]
    return page


def _remove_clutter(content: Element, *, is_whole_page: bool) -> None:
    walk = etree.iterwalk(content, events=("start",))
    clutter = []
    for _, element in walk:
        if element is not content and element.tag != "body" and _is_clutter(element, is_whole_page):
            clutter.append(element)
            walk.skip_subtree()
    # A page that is nothing but links is kept as it is.
    if sum(map(_length, clutter)) < _length(content):
        for element in clutter:
            element.clear(keep_tail=True)


def _is_clutter(element: Element, is_whole_page: bool) -> bool:
    if element.tag in _CONTROLS or element.get("role") in _CONTROL_ROLES or _is_hidden(element):
        return True
    if is_whole_page and (element.tag in _PAGE_FRAME or element.get("role") in _PAGE_FRAME_ROLES):
        in_article = next(element.iterancestors("article", "section", "main"), None) is not None
        if not in_article and element.find(".//h1") is None:
            return True
    names = f"{element.get('class', '')} {element.get('id', '')}".lower()
    if _CLUTTER_NAMES.search(names):
        return True
    # A name alone is no proof: a restaurant's "menu" is content.
    return bool(_MENU_NAMES.search(names)) and sum(map(_length, element.iter("a"))) * 2 > _length(element)


def _is_hidden(element: Element) -> bool:
    if element.get("role") == "tabpanel":
        return False
    hidden = element.get("hidden") not in (None, "until-found")
    return hidden or bool(_HIDDEN_STYLE.search(element.get("style", "")))


def _length(element: Element) -> int:
    return len("".join(raw_text(element).split()))


def _prose_length(element: Element) -> int:
    return _length(element) - sum(map(_length, element.iter("a", "option")))


def _blocks(content: Element) -> Iterator[Block]:
    prose: list[str] = []
    walk = etree.iterwalk(content, events=("start", "end"))
    for event, element in walk:
        if event == "start" and (blocks := _structure(element)):
            yield Block(text=_tidy(prose))
            yield from blocks
            prose.clear()
            walk.skip_subtree()
        else:
            prose.append(_text_at(event, element, content))
    yield Block(text=_tidy(prose))


def _structure(element: Element) -> list[Block]:
    """The blocks of a heading, a listing or a table of data, and none for other elements."""
    if element.tag in HEADINGS:
        return [
            Block(text=" ".join(_flowing_text(element).split()), kind="heading", level=int(element.tag[1]))
        ]
    if element.tag == "pre":
        for line_break in element.iter("br"):
            line_break.text = "\n"
        return [Block(text=raw_text(element), kind="lines")]
    if element.tag == "table" and not _is_layout(element):
        captions = [Block(text=_flowing_text(caption)) for caption in element.iter("caption")]
        return [*captions, *table_blocks(_rows(element), has_header=_marks_header(element) or None)]
    return []


def _marks_header(table: Element) -> bool:
    first = next(table.iter("tr"))
    if next(first.iterancestors("thead"), None) is not None:
        return True
    return {cell.tag for cell in first.iterchildren("td", "th") if _length(cell)} == {"th"}


def _is_layout(table: Element) -> bool:
    holds_a_page = next(table.iterdescendants("table", "pre", *HEADINGS), None) is not None
    if holds_a_page or table.get("role") == "presentation" or len(table.findall(".//tr")) < 2:
        return True
    # Broken markup can leave text outside the cells.
    parts = (part for part in table.iter("td", "th", "caption") if part.tag == "caption" or _is_in_row(part))
    return sum(map(_length, parts)) != _length(table)


def _is_in_row(cell: Element) -> bool:
    parent = cell.getparent()
    return parent is not None and parent.tag == "tr"


def _rows(table: Element) -> Iterator[list[str]]:
    above: dict[int, tuple[int, str]] = {}  # By column: the row where a tall cell ends, and its text.
    for number, row in enumerate(table.iter("tr")):
        cells = {column: text for column, (end, text) in above.items() if number < end}
        column = 0
        for cell in row.iterchildren("td", "th"):
            while column in cells:
                column += 1
            for offset in range(_span(cell, "colspan")):
                cells[column] = "" if offset else _flowing_text(cell)
                above[column] = (number + _span(cell, "rowspan"), cells[column])
                column += 1
        yield [cells.get(column, "") for column in range(max(cells, default=-1) + 1)]


def _span(cell: Element, attribute: str) -> int:
    value = cell.get(attribute, "").strip()[:6]
    return min(max(int(value), 1), _MAX_SPAN) if value.isdecimal() else 1


def _flowing_text(root: Element) -> str:
    return _tidy([_text_at(event, e, root) for event, e in etree.iterwalk(root, events=("start", "end"))])


def _text_at(event: str, element: Element, root: Element) -> str:
    """The text from a tag to the next one, after the break that the tag makes."""
    gap = "\n\n" if element.tag in PARAGRAPH_TAGS else _BOX_EDGE if is_set_apart(element) else ""
    if event == "end":
        return gap + ("" if element is root else re.sub(r"\s+", " ", element.tail or ""))
    if element.tag in LINE_TAGS:
        gap = "\n- " if element.tag == "li" else "\n"
    if label := element.get(LABEL):
        gap = f"\n{label}{_LABEL_END}"
    return gap + re.sub(r"\s+", " ", element.text or "")


def _between_boxes(edge: re.Match[str]) -> str:
    """Two numbers must not look like one, and the parts of a price such as $19.99 stay together."""
    before, after = edge.string[edge.start() - 1 : edge.start()], edge.string[edge.end() : edge.end() + 1]
    if before.isdecimal() and after.isdecimal():
        return SEPARATOR
    return "" if before in "$€£¥(" or after in ".,:;%)" else " "


def _tidy(pieces: list[str]) -> str:
    text = re.sub(f"{_BOX_EDGE}+", _between_boxes, "".join(pieces))
    text = re.sub(rf"{_LABEL_END}\s*", " ", text)
    text = re.sub(r" ?\n ?", "\n", re.sub(r" {2,}", " ", text))
    text = re.sub(r"^-(?:\n+-$)*(?:\n+|\Z)", "- ", text, flags=re.MULTILINE).removesuffix("- ")
    return re.sub(r"\n{3,}", "\n\n", text.replace("\n- - ", "\n- ")).strip()
