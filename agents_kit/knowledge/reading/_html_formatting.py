"""Putting into a web page's text what only its tags and styles say: equations, exponents and list numbers."""

import re
from collections.abc import Mapping
from itertools import islice

from lxml import etree
from lxml.etree import Element

from agents_kit.knowledge.reading._equations import math_ml
from agents_kit.knowledge.reading._notation import Effect, numeral, whole_number, written
from agents_kit.knowledge.reading._symbols import drawn_text

HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
LINE_TAGS = frozenset({"br", "li", "dt", "dd", "tr", "option"})
PARAGRAPH_TAGS = frozenset(
    {"address", "article", "aside", "blockquote", "caption", "center", "details", "div", "dl", "fieldset"}
    | {"figcaption", "figure", "footer", "form", "header", "hr", "main", "ol", "p", "pre", "section"}
    | {"summary", "table", "td", "th", "ul", *HEADINGS}
)
_EFFECTS: dict[str, Effect] = {
    "sup": "raised",
    "sub": "lowered",
    "del": "struck",
    "s": "struck",
    "strike": "struck",
}
_RAISING_STYLE = re.compile(r"vertical-align: *(super|sub)")
_SHIFTING_STYLE = re.compile(r"(?<![\w-])top: *(-?)0?\.[2-9]\d*em")
_SYMBOL_STYLE = re.compile(r"""font-family:\s*["']?(Symbol|Wingdings)["']?\s*(?:;|$)""")
_LIST_STYLE = re.compile(r"list-style(?:-type)?: *(lower|upper)-(alpha|latin|roman)")
_STRIKING_STYLE = re.compile("line-through")
_BOX_STYLE = re.compile(r"display: *(?:block|table-cell|list-item|(?:inline-)?(flex|grid))")
_MEANINGFUL_STYLES = (_RAISING_STYLE, _LIST_STYLE, _STRIKING_STYLE, _BOX_STYLE)
# Tailwind's and Bootstrap's, whose style sheets a saved page only links to.
_USUAL_CLASSES = {
    **{prefix + kind: f"display: {kind}" for prefix in ("", "d-") for kind in ("block", "flex", "grid")},
    **dict.fromkeys(("line-through", "text-decoration-line-through"), "text-decoration: line-through"),
}
_AROUND_CHOICES = ("form", "label", "li", "td", "p")
_FILLED_INPUTS = frozenset({"text", "number", "date", "time", "email", "tel", "url"})
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
LABEL = "data-agents-kit-label"
_INLINE_TAGS = ("span", "a", "font", "small", "i", "em", "b", "strong")
_CLASS_SELECTOR = re.compile(r"\s*[a-z]*\.([\w-]+)\s*")
_EQUATION_WRAPPER = re.compile(r"(?:^| )(?:katex|mwe-math-element)(?: |$)")
_EQUATION_PICTURE = re.compile(r"\b(?:math|latex|tex|equation)\b")


def meaningful_classes(css: str) -> dict[str, str]:
    """The classes that raise, lower, strike or set apart text, or number a list, with those styles."""
    classes: dict[str, str] = {}
    for rule in css.split("}"):
        selectors, _, style = rule.rpartition("{")
        if meaning := _meaning(style):
            names = map(_CLASS_SELECTOR.fullmatch, re.split(r"\*/|<!--|[{;]", selectors)[-1].split(","))
            classes |= {name[1]: meaning for name in names if name}
    return classes


def _meaning(style: str) -> str:
    if "float" in style:  # A drop cap is a box, but a part of its word.
        return ""
    if meanings := [found[0] for pattern in _MEANINGFUL_STYLES if (found := pattern.search(style))]:
        return ";".join(meanings)
    if "relative" in style and "font-size" in style and (shift := _SHIFTING_STYLE.search(style)):
        return f"vertical-align: {'super' if shift[1] else 'sub'}"
    return ""


def apply_class_styles(page: Element, linked: Mapping[str, str]) -> None:
    own = meaningful_classes("".join(style.text or "" for style in page.iter("style")))
    classes = {**_USUAL_CLASSES, **linked, **own}
    for element in page.iterfind(".//*[@class]"):
        if styles := [classes[name] for name in element.get("class", "").split() if name in classes]:
            element.set("style", _NOT_IN_XML.sub(" ", ";".join([element.get("style", ""), *styles])))


def is_set_apart(element: Element) -> bool:
    """Whether an inline tag is laid out as a box, so that its text does not run on into its neighbour's."""
    if element.tag not in _INLINE_TAGS:
        return element.tag in ("button", "label")
    parent, style = element.getparent(), element.get("style", "")
    around = _BOX_STYLE.search(parent.get("style", "")) if parent is not None else None
    return "float" not in style and bool(_BOX_STYLE.search(style) or (around and around[1]))


def write_out_answers(content: Element) -> None:
    """What was ticked in a form or a list of tasks, and what was filled in."""
    for field in list(content.iter("input")):
        kind = field.get("type", "text").lower()
        if kind in _FILLED_INPUTS and field.get("value"):
            _replace_content(field, f" {field.get('value')} ")
        # Elsewhere a box is mostly the unseen switch of a menu or a tab.
        elif kind in ("checkbox", "radio") and any(True for _ in field.iterancestors(*_AROUND_CHOICES)):
            _replace_content(field, " ☐ " if field.get("checked") is None else " ☒ ")


def write_out_equations(page: Element) -> None:
    """Pages often hold an equation twice: as hidden MathML or TeX, and as a picture or a heap of signs."""
    for element in list(page.iter("math", "m:math", "mml:math")):
        wrappers = islice(element.iterancestors(), 2)
        whole = next((e for e in wrappers if _EQUATION_WRAPPER.search(e.get("class", ""))), element)
        _replace_content(whole, math_ml(element))
    for element in page.iter("script", "img"):
        if element.get("type", "").startswith("math/tex"):
            element.tag = "span"
        elif element.tag == "img" and _EQUATION_PICTURE.search(element.get("class", "")):
            _replace_content(element, element.get("alt", ""))


def write_out_formatting(content: Element) -> None:
    for element in reversed(list(content.iter("ol", *_EFFECTS, *_INLINE_TAGS))):
        named = _SYMBOL_STYLE.search(element.get("style", ""))
        if element.text and (font := named[1] if named else element.get("face")) in ("Symbol", "Wingdings"):
            element.text = drawn_text(_NOT_IN_XML.sub(" ", element.text), font)
        if element.tag == "ol":
            _number_items(element)
        elif effect := _effect(element):
            previous, parent = element.getprevious(), element.getparent()
            before = previous.tail if previous is not None else parent.text if parent is not None else ""
            _replace_content(
                element, written(raw_text(element), effect, left=before or "", right=element.tail or "")
            )


def _effect(element: Element) -> Effect:
    style = element.get("style", "")
    raising = _RAISING_STYLE.search(style)
    tag = raising[1][:3] if raising else "del" if "line-through" in style else str(element.tag)
    effect = _EFFECTS.get(tag, "")
    # An unclosed tag can hold the rest of the page.
    return effect if effect and not any(child.tag in PARAGRAPH_TAGS | LINE_TAGS for child in element) else ""


def _replace_content(element: Element, text: str) -> None:
    element.clear(keep_tail=True)
    element.text = _NOT_IN_XML.sub(" ", text)


def _number_items(listing: Element) -> None:
    items = listing.findall("li")
    step = 1 if listing.get("reversed") is None else -1
    number = whole_number(listing.get("start"), 1 if step == 1 else len(items))
    style = listing.get("type", "")
    if named := _LIST_STYLE.search(listing.get("style", "")):
        style = "i" if named[2] == "roman" else "a"
        style = style.upper() if named[1] == "upper" else style
    for item in items:
        number = whole_number(item.get("value"), number)
        if item.text or len(item):
            item.set(LABEL, f"{numeral(number, style)}.")
        number += step


def raw_text(element: Element) -> str:
    return etree.tostring(element, method="text", encoding="unicode", with_tail=False)
