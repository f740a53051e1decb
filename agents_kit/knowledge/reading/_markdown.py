"""Markdown, kept as written and divided at its headings, tables and code."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt

from agents_kit.knowledge.reading._document import Block, BlockKind, Document

_FRONT_MATTER = re.compile(r"---[ \t]*\n(?=[\w\"'-]+ *:)(.*?)\n(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
_TITLE = re.compile(r"^title: *[\"']?(\w.*?)[\"']?$", re.MULTILINE)
_KINDS: dict[str, BlockKind] = {"heading_open": "heading", "table_open": "table", "fence": "lines"}


def read_markdown(text: str) -> Document:
    front_matter = _FRONT_MATTER.match(text)
    title = _TITLE.search(front_matter[1]) if front_matter else None
    return Document(blocks=tuple(markdown_blocks(text)), title=title[1] if title else None)


def markdown_blocks(text: str) -> Iterator[Block]:
    lines = text.split("\n")
    # Front matter is blanked for the parser, which would take its closing line for a heading's underline.
    if front_matter := _FRONT_MATTER.match(text):
        text = "\n" * front_matter[0].count("\n") + text[front_matter.end() :]
    tokens = MarkdownIt("commonmark").enable("table").disable("inline").parse(text)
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
