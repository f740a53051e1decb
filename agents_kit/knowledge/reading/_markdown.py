"""Markdown, kept as written and divided at its headings, tables and code."""

from collections.abc import Iterator
from datetime import date

from markdown_it import MarkdownIt

from agents_kit._files.front_matter import split_front_matter
from agents_kit.knowledge.reading._document import Block, BlockKind, Document

_KINDS: dict[str, BlockKind] = {"heading_open": "heading", "table_open": "table", "fence": "lines"}


def read_markdown(text: str) -> Document:
    fields, body = split_front_matter(text)
    title = fields.get("title")
    # The parser would take the closing line of front matter for a heading's underline.
    blocks = _blocks(text.split("\n"), parsed=body)
    return Document(
        blocks=tuple(blocks), title=str(title) if isinstance(title, str | int | float | date) else None
    )


def _blocks(lines: list[str], parsed: str) -> Iterator[Block]:
    tokens = MarkdownIt("commonmark").enable("table").disable("inline").parse(parsed)
    done = 0
    for index, token in enumerate(tokens):
        kind = _KINDS.get(token.type)
        if kind is None or token.level or not token.map:
            continue
        first, end = token.map
        yield Block(text="\n".join(lines[done:first]), line=done + 1)
        if kind == "heading":
            yield Block(text=tokens[index + 1].content, kind=kind, level=int(token.tag[1]), line=first + 1)
        else:
            yield Block(text="\n".join(lines[first:end]), kind=kind, line=first + 1)
        done = end
    yield Block(text="\n".join(lines[done:]), line=done + 1)
