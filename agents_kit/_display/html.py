"""Building blocks. Whatever is not `Html` is escaped.

Styles are inline, since many viewers strip `<style>`. Text takes the page's colour and tints are
translucent, so both themes work.
"""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import cache
from html import escape
from typing import TYPE_CHECKING, Literal

from _kit_core.values import well_formed

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

MAX_CHARACTERS = 8000
MAX_ROWS = 50
Tone = Literal["plain", "good", "notice", "bad", "info"]
_RGB = {
    "plain": "128,128,128",
    "good": "46,160,67",
    "notice": "227,160,8",
    "bad": "248,81,73",
    "info": "56,139,253",
}
_LINE = "1px solid rgba(128,128,128,.3)"
_WRAP = "white-space:pre-wrap;overflow-wrap:anywhere"
_MONO = "font-family:ui-monospace,Menlo,Consolas,monospace;font-size:.92em;color:inherit;background:none"
_CELL = f"vertical-align:top;padding:.3em 1.2em .3em 0;max-width:none;border:0;border-bottom:{_LINE}"


class Html(str):
    """Markup that is safe to show."""


def join(*parts: object) -> Html:
    texts = (part for part in parts if part is not None)
    return Html("".join(text if isinstance(text, Html) else escape(clip(str(text))) for text in texts))


def tag(name: str, style: str, *parts: object) -> Html:
    return Html(f'<{name} style="{style}">{join(*parts)}</{name}>')


def link(url: str) -> Html:
    """Any address but one of the web stays text."""
    if not url.lower().startswith(("http://", "https://")):
        return join(url)
    return Html(f'<a href="{escape(well_formed(url))}" rel="noreferrer" target="_blank">{join(url)}</a>')


def clip(text: str, limit: int = MAX_CHARACTERS) -> str:
    return well_formed(
        text if len(text) <= limit else f"{text[:limit]}… [{len(text) - limit:,} more characters]"
    )


def card(kind: str, title: str | None, status: str | None, *parts: object) -> Html:
    heading = row(tag("span", "opacity:.7", kind), title and tag("b", "", title), status and badge(status))
    style = (
        f"border:{_LINE};border-radius:8px;padding:.6em 1em;max-width:56em;line-height:1.5;overflow-x:auto"
    )
    # The classes keep MathJax from reading "$5 or $6" as a formula.
    return Html(f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{join(heading, *parts)}</div>')


def spaced(*parts: object) -> Html:
    return join(*(join(tag("span", "margin-right:.3em", part), " ") for part in parts if part))


def row(*parts: object) -> Html:
    return tag("div", "margin:.2em 0;overflow-wrap:anywhere", spaced(*parts))


def panel(tone: Tone, *parts: object) -> Html:
    colours = f"border-left:3px solid rgb({_RGB[tone]});background:rgba({_RGB[tone]},.09)"
    return tag("div", f"{colours};border-radius:4px;margin:.5em 0;padding:.3em .8em", *parts)


def tone_of(status: str) -> Tone:
    if status in ("completed", "added", "ready", "active"):
        return "good"
    if status in (
        "waiting",
        "outcome_unknown",
        "interrupted",
        "incomplete",
        "suspended",
        "removed",
        "blocked",
    ):
        return "notice"
    if status in ("failed", "denied", "aborted", "timed_out", "limit_reached", "abandoned", "cancelled"):
        return "bad"
    return "info" if status in ("running", "started", "updated") else "plain"


def badge(status: str) -> Html:
    style = (
        f"background:rgba({_RGB[tone_of(status)]},.24);border-radius:1em;padding:.1em .7em;font-size:.85em"
    )
    return tag("span", f"{style};white-space:nowrap", status.replace("_", " "))


def note(*facts: object) -> Html:
    text = " · ".join(str(fact) for fact in facts if fact)
    return (
        tag("div", "opacity:.7;font-size:.88em;margin:.2em 0;overflow-wrap:anywhere", text)
        if text
        else Html()
    )


def code(text: str) -> Html:
    return tag("code", f"{_MONO};{_WRAP};padding:0", text)


def plain(text: str) -> Html:
    return tag("div", _WRAP, text)


def folded(summary: object, *parts: object) -> Html:
    return tag(
        "details", "margin:.2em 0", tag("summary", "cursor:pointer;display:list-item", summary), *parts
    )


def excerpt(text: str, length: int = 200) -> Html:
    """Short text whole, and long text behind its beginning."""
    if len(text) <= length and text.count("\n") < 4:
        return plain(text)
    return folded(f"{' '.join(text[: 2 * length].split())[:length]}…", plain(text))


def prose(text: str) -> Html:
    """A model's Markdown. Its HTML stays text, and no image is fetched."""
    markup = _markdown().render(clip(text, 4 * MAX_CHARACTERS)).replace("<p>", '<p style="margin:.4em 0">')
    return tag("div", "overflow-wrap:anywhere", Html(markup))


@cache
def _markdown() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("js-default", {"breaks": True}).disable("image")


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, numeric: Sequence[int] = ()) -> Html:
    def line(name: str, cells: Sequence[object]) -> Html:
        sides = ("right" if at in numeric else "left" for at in range(len(cells)))
        styled = (
            tag(name, f"{_CELL};text-align:{side}", cell) for side, cell in zip(sides, cells, strict=True)
        )
        return tag("tr", "background:none", *styled)

    body = [line("td", cells) for cells in rows]
    style = "border-collapse:collapse;table-layout:auto;margin:.4em 0;font-size:inherit;color:inherit"
    return (
        tag("table", style, tag("thead", "border:0", line("th", columns)), tag("tbody", "", *body))
        if body
        else Html()
    )


def track(*bars: Html) -> Html:
    return tag("div", "position:relative;width:26em;max-width:38vw;height:1.5em", *bars)


def bar(tone: Tone, start: float, end: float, *, is_striped: bool = False) -> Html:
    """A part of a `track`, which goes from 0 to 1."""
    paint = f"rgba({_RGB[tone]},.8)"
    if is_striped:
        paint = f"repeating-linear-gradient(120deg,{paint} 0 4px,rgba({_RGB[tone]},.3) 4px 8px)"
    place = f"position:absolute;top:.4em;height:.7em;left:{start:.2%};width:{end - start:.2%};min-width:2px"
    return tag("div", f"{place};border-radius:2px;background:{paint}")


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
