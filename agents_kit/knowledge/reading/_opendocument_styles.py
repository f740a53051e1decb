"""What OpenDocument text takes from its style, and the numbers of its lists and headings."""

from collections.abc import Iterable

from lxml.etree import Element

from agents_kit.knowledge.reading._notation import Effect, numeral, whole_number
from agents_kit.knowledge.reading._xml import attribute, local_name

_STYLE_NAME = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}style-name"


class Styles:
    def __init__(self, roots: Iterable[Element]) -> None:
        self._properties: dict[str | None, dict[str, str]] = {}
        self._parents: dict[str | None, str | None] = {}
        self._levels: dict[str | None, dict[int, Element]] = {}
        for root in roots:
            for style in root.iter("{*}style"):
                name = attribute(style, "name")
                self._parents[name] = attribute(style, "parent-style-name")
                items = (item for e in style.iterchildren("{*}text-properties") for item in e.items())
                self._properties[name] = {key.rpartition("}")[2]: value for key, value in items}
                if (listed := attribute(style, "list-style-name")) is not None:
                    self._properties[name]["list"] = listed or "none"
            for style in root.iter("{*}list-style", "{*}outline-style"):
                name = attribute(style, "name") if local_name(style) == "list-style" else "#outline"
                self._levels[name] = {whole_number(attribute(level, "level"), 1): level for level in style}

    def setting(self, element: Element, name: str) -> str:
        style = element.get(_STYLE_NAME)
        for _ in range(10):  # A style may be its own parent.
            if style is None or name in self._properties.get(style, {}):
                break
            style = self._parents.get(style)
        return self._properties.get(style, {}).get(name, "")

    def is_numbered(self, heading: Element) -> bool:
        return attribute(heading, "is-list-header") != "true" and self.setting(heading, "list") != "none"

    def effect(self, element: Element) -> Effect:
        if self.setting(element, "text-line-through-style") not in ("", "none"):
            return "struck"
        position = self.setting(element, "text-position").partition(" ")[0].strip("0.%")
        if not position:
            return ""
        return "lowered" if position.startswith(("sub", "-")) else "raised"

    def levels(self, list_style: str | None) -> dict[int, Element]:
        return self._levels.get(list_style, {})


class Counter:
    """The numbers that one list has reached."""

    def __init__(self, levels: dict[int, Element]) -> None:
        self.levels = levels
        self._counts: dict[int, int] = {}

    def label(self, depth: int, restart: str | None) -> str:
        """The next label at a depth, such as "2.1", "(a)" or "-"."""
        self._counts = {level: count for level, count in self._counts.items() if level <= depth}
        following = self._counts[depth] + 1 if depth in self._counts else self._start(depth)
        self._counts[depth] = whole_number(restart, following)
        level = self.levels.get(depth)
        if level is None or local_name(level).endswith(("bullet", "image")):
            del self._counts[depth]
            return "-"
        if not attribute(level, "num-format"):
            return ""
        first = max(1, depth + 1 - whole_number(attribute(level, "display-levels"), 1))
        numbers = ".".join(
            numeral(self._counts.setdefault(shown, self._start(shown)), style)
            for shown in range(first, depth + 1)
            if (style := attribute(self.levels.get(shown), "num-format"))
        )
        return (
            f"{attribute(level, 'num-prefix') or ''}{numbers}{attribute(level, 'num-suffix') or ''}".strip()
        )

    def _start(self, depth: int) -> int:
        return whole_number(attribute(self.levels.get(depth), "start-value"), 1)
