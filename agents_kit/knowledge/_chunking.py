"""Cutting a document into passages that fit an embedder.

A section, which is the text under one heading in one place, is cut on its own, so an edit moves no cut
elsewhere. Each cut measures the text ahead once, picks the best break within reach, and checks the result.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

from _kit_core.errors import InvalidConfigError
from agents_kit.knowledge.reading import Block, Document

_CountTokens = Callable[[str], int]

_MAX_CHARACTERS_PER_TOKEN = 7
_MAX_HEADING_CHARACTERS = 120
_FRAGMENT_CHARACTERS = 100
_JOINT_TOKENS = 2  # For whatever joins the heading to the text.

# Each pattern ends where a chunk may end.
_STOP = r"(?:[.!?…؟।][\"'”’»)\]]{0,3}(?=\s)|[。！？][」』”’）]{0,3})"
_ABBREVIATION = r"(?<!\b[A-Za-z])(?<!\b(?:Mr|Ms|Dr|St|No|al|vs|cf))(?<!\b(?:Mrs|Fig))(?<!\n\d)"
_SENTENCE = re.compile(rf"(?=[.!?…؟।。！？]){_ABBREVIATION}{_STOP}(?!\s[a-z])")
_PARAGRAPH = re.compile(r"\n(?=\n)")
_LINE = re.compile(r"\n")
_LAST_RESORTS = (_LINE, re.compile(r"[,;:|](?=\s)|[，、；：]"), re.compile(r"\s"), re.compile(r"[,;/&)>}\]]"))
_PROSE_BREAKS = (_PARAGRAPH, re.compile(r"\n(?= {0,8}(?:[-*+•]|\d{1,3}[.)]) )"), _SENTENCE, *_LAST_RESORTS)
_LINE_BREAKS = (re.compile(r"\n\n(?=\S)"), _PARAGRAPH, _LINE, _SENTENCE, *_LAST_RESORTS)
_VISIBLE = re.compile(r"\S")
_EMPTY_ROWS = re.compile(r"\n{2,}")


@dataclass(frozen=True, slots=True)
class Chunk:
    """A passage. Its `heading` and `text` together fit the token limit."""

    text: str
    location: str = ""
    heading: str = ""


def chunk_document(document: Document, *, max_tokens: int, count_tokens: _CountTokens) -> list[Chunk]:
    """Cut a document at its headings, paragraphs, rows and sentences. This blocks."""
    chunks = []
    for headings, blocks in _sections(document.blocks):
        section = _Section(blocks)
        place = blocks[0].place
        # A sheet's name is all that says what its rows are about.
        topic = headings or ([place] if blocks[0].row and place else [])
        heading = _fitting_heading(topic, max_tokens // 4, count_tokens)
        budget = max_tokens - (count_tokens(heading) + _JOINT_TOKENS if heading else 0)
        for text, start, end in _Cutter(section, budget, count_tokens).passages():
            location = (place or " > ".join(headings), section.numbers(start, end))
            chunks.append(Chunk(text, ", ".join(filter(None, location)), heading))
    return chunks


def _sections(blocks: Sequence[Block]) -> Iterator[tuple[list[str], list[Block]]]:
    """Yield each section with its heading path. Bare headings and a short preamble join the next one."""
    for _, blocks_of_place in groupby(blocks, key=lambda block: block.place):
        path: list[Block] = []
        section: list[Block] = []
        for block in blocks_of_place:
            if block.kind == "heading":
                if section and section[-1].kind != "heading" and (path or not _is_fragment(section)):
                    yield _heading_names(path), section
                    section = []
                path = [*(outer for outer in path if outer.level < block.level), block]
            if _VISIBLE.search(block.text):
                section.append(block)
        if section:
            yield _heading_names(path), section


def _is_fragment(blocks: list[Block]) -> bool:
    return sum(len(block.text) for block in blocks) < _FRAGMENT_CHARACTERS


def _heading_names(path: list[Block]) -> list[str]:
    return [name for block in path if (name := " ".join(block.text[:_MAX_HEADING_CHARACTERS].split()))]


def _fitting_heading(headings: list[str], limit: int, count_tokens: _CountTokens) -> str:
    """As much of the inner end of a heading path as fits."""
    for outermost in range(len(headings)):
        heading = " > ".join(headings[outermost:])
        if count_tokens(heading) <= limit:
            return heading
    return ""


class _Section:
    """Blocks joined into one text, which still knows the block and the line at each offset."""

    def __init__(self, blocks: list[Block]) -> None:
        self.text = "\n\n".join(block.text for block in blocks)
        self._blocks = blocks
        self._starts = [0, *accumulate(len(block.text) + 2 for block in blocks[:-1])]
        self._line_ends = [match.start() for match in _LINE.finditer(self.text)]

    def block_at(self, offset: int) -> Block:
        return self._blocks[self._index(offset)]

    def header_above(self, offset: int) -> str:
        """The header of the table whose later rows are at `offset`, or nothing."""
        block = self.block_at(offset)
        if block.kind != "table" or not block.has_header or not self._lines_into_block(offset):
            return ""
        return block.text[: block.text.index("\n") + 1]

    def is_row(self, offset: int) -> bool:
        block = self.block_at(offset)
        if block.kind != "table":
            return block.row > 0
        return not block.has_header or self._lines_into_block(offset) > 0

    def excerpt(self, start: int, end: int) -> str:
        text = self.text[start:end].rstrip()
        # Empty rows are stored only to keep the count of rows.
        return _EMPTY_ROWS.sub("\n", text) if self.block_at(start).row else text

    def numbers(self, start: int, end: int) -> str:
        """Such as "lines 10-24" or "row 3", where the source has them."""
        first, last = (self._number(offset) for offset in (start, end - 1))
        if not (first and last):
            return ""
        unit = "row" if self.block_at(start).row else "line"
        return f"{unit} {first}" if first == last else f"{unit}s {first}-{last}"

    def _index(self, offset: int) -> int:
        return bisect_right(self._starts, offset) - 1

    def _lines_into_block(self, offset: int) -> int:
        block_start = self._starts[self._index(offset)]
        return bisect_left(self._line_ends, offset) - bisect_left(self._line_ends, block_start)

    def _number(self, offset: int) -> int:
        block = self.block_at(offset)
        first = block.row or block.line
        return first and first + self._lines_into_block(offset)


class _Cutter:
    def __init__(self, section: _Section, budget: int, count_tokens: _CountTokens) -> None:
        self._section = section
        self._text = section.text.rstrip()
        self._budget = budget
        self._count_tokens = count_tokens

    def passages(self) -> Iterator[tuple[str, int, int]]:
        """Yield the text of each passage with its span in the section."""
        done = 0
        while visible := _VISIBLE.search(self._text, done):
            start = self._with_indent(visible.start(), done)
            passage, end = self._passage_from(start)
            yield passage, start, start + len(self._text[start:end].rstrip())
            done = self._resume_point(start, end)

    def _with_indent(self, start: int, done: int) -> int:
        line_start = self._text.rfind("\n", max(done - 1, 0), start) + 1
        return line_start if line_start >= done and start - line_start < self._budget // 4 else start

    def _passage_from(self, start: int) -> tuple[str, int]:
        header = self._section.header_above(start)
        header_tokens = self._tokens_of_header(header)
        if header_tokens > self._budget // 2:
            header, header_tokens = "", 0
        end = min(start + self._budget * _MAX_CHARACTERS_PER_TOKEN, len(self._text))
        is_break = end == len(self._text)
        while True:
            passage = header + self._section.excerpt(start, end)
            tokens = self._count_tokens(passage)
            if tokens <= self._budget and is_break:
                return passage, end
            if tokens > self._budget:
                if end == start + 1:
                    raise InvalidConfigError(f"A limit of {self._budget} tokens holds no text.", "Raise it.")
                share = (self._budget - header_tokens) / (tokens - header_tokens)
                end = start + max(1, int((end - start) * share * 0.98))
            end, is_break = self._best_break(start, end), True

    def _tokens_of_header(self, header: str) -> int:
        if len(header) > self._budget * _MAX_CHARACTERS_PER_TOKEN:
            return self._budget
        return self._count_tokens(header) if header else 0

    def _best_break(self, start: int, limit: int) -> int:
        """The last break of the strongest kind that leaves a fragment on neither side."""
        smallest = (limit - start) // 4
        limit = min(limit, len(self._text) - smallest)
        block = self._section.block_at(limit)
        for pattern in _PROSE_BREAKS if block.kind in ("prose", "heading") else _LINE_BREAKS:
            end = self._last_break(pattern, start + 1, limit)
            # A short chunk is better than a torn row.
            if end and (end > start + smallest or (pattern is _LINE and self._section.is_row(end - 1))):
                return end
        return limit

    def _last_break(self, pattern: re.Pattern[str], earliest: int, limit: int) -> int | None:
        # The search runs a little past the limit, because patterns look ahead.
        ends = [match.end() for match in pattern.finditer(self._text, earliest, limit + 16)]
        return next((end for end in reversed(ends) if end <= limit), None)

    def _resume_point(self, start: int, end: int) -> int:
        """After a cut inside a paragraph, a short last sentence is repeated to keep the thread."""
        if self._section.block_at(end).kind != "prose" or self._text[end - 1] == "\n":
            return end
        if end == len(self._text) or self._last_break(_SENTENCE, max(start, end - 4), end) != end:
            return end
        return self._last_break(_SENTENCE, end - (end - start) // 5, end - 1) or end
