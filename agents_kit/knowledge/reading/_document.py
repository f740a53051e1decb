"""The text of a source, in the form that is stored and cut into chunks."""

from typing import Literal

from _kit_core.values import Value

BlockKind = Literal["prose", "heading", "lines", "table"]


class Block(Value):
    """A stretch of text of one kind, from one place."""

    text: str
    place: str = ""
    """Such as "page 3" or "sheet Sales". No chunk spans two places."""
    kind: BlockKind = "prose"
    """Code and records are "lines". A table has a row on each line."""
    has_header: bool = True
    """Whether a table's first row is known to be its header. Only then do later passages repeat it."""
    level: int = 0
    """The depth of a heading, from 1."""
    line: int = 0
    """The line of the source on which the text begins, if the source has lines."""
    row: int = 0
    """The row of the sheet on which the text begins, if each of its lines is a row."""


class Document(Value):
    """All the text of one source, in reading order."""

    blocks: tuple[Block, ...]
    title: str | None = None
    warning: str | None = None
    """What part of the source could not be read, or may have been misread."""
