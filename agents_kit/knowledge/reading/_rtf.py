"""Rich Text Format, through anydoc.

anydoc drops superscripts, comments, headers and footers. So the file first gets marks for them, as characters
that anydoc passes on, and those are taken out of its result.
"""

import re
from collections.abc import Iterable, Iterator

import anydoc

from _kit_core.errors import LimitError
from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._notation import Effect, joined, numeral
from agents_kit.knowledge.reading._refusals import damaged
from agents_kit.knowledge.reading._tables import table_blocks
from agents_kit.knowledge.reading._warnings import Omissions, combined

_PLAIN, _RAISED, _LOWERED, _HIDDEN, _COMMENTS, _MARGINS = map(chr, range(0xF8E0, 0xF8E6))
_EFFECTS: dict[str, Effect] = {_PLAIN: "", _RAISED: "raised", _LOWERED: "lowered"}
_PLACES = {_COMMENTS: "comments", _MARGINS: "header and footer"}
_MARK = re.compile(f"([{_PLAIN}-{_HIDDEN}])")
_TOKEN = re.compile(
    rb"\{(?:\s*(?:\\\*)?\\(?P<aside>annotation|(?:header|footer)[lrf]?)(?![a-z]) ?)?|\}|\\[\\{}]"
    rb"|\\(?P<word>super|sub|nosupersub|plain|up|v|bin|object)(?![a-zA-Z])(?P<number>-?\d{1,10})? ?"
)
_SWITCHES = {b"super": _RAISED, b"up": _RAISED, b"sub": _LOWERED, b"v": _HIDDEN}
_NUMERALS = {"lower_alpha": "a", "upper_alpha": "A", "lower_roman": "i", "upper_roman": "I"}


def read_rtf(data: bytes) -> Document:
    omissions = Omissions()
    marker = _Marker(data[data.index(b"{") :], omissions)
    try:
        parsed = anydoc.to_document(marker.marked(), "rtf")
    except anydoc.ResourceLimitError as error:
        raise LimitError("The file is too large or too deeply nested to be read.", "Split it.") from error
    except anydoc.ConvertError as error:
        raise damaged("RTF") from error
    blocks = list(_placed(_Reader(omissions).blocks(parsed.blocks)))
    for note in parsed.notes:
        blocks += [Block(text=b.text, place=f"{note.kind}s") for b in _Reader(omissions).blocks(note.blocks)]
    for picture in parsed.assets:
        omissions.add_picture(picture.data)
    cut = None if marker.is_whole else "It ends too early, so its last part may be missing."
    return Document(blocks=tuple(blocks), warning=combined(omissions.warning(), cut))


class _Marker:
    """Copies a file with a mark at each change of effect, and with its comments and margins at the end."""

    def __init__(self, data: bytes, omissions: Omissions) -> None:
        self.is_whole = False
        self._data = data
        self._omissions = omissions
        self._body = bytearray()
        self._asides = {_COMMENTS: bytearray(), _MARGINS: bytearray()}
        self._groups = [(_PLAIN, self._body)]  # The effect in each open group, and where its bytes go.

    def marked(self) -> bytes:
        at = 0
        while not self.is_whole and (token := _TOKEN.search(self._data, at)):
            self._groups[-1][1].extend(self._data[at : token.start()])
            at = self._copy(token)
        if not self.is_whole:
            return bytes(self._body + self._data[at:])
        parts = (rb"\par\pard\plain %s\par %s" % (_escaped(mark), rtf) for mark, rtf in self._asides.items())
        return bytes(self._body + b"".join(parts) + b"}")

    def _copy(self, token: re.Match[bytes]) -> int:
        effect, output = self._groups[-1]
        end = token.end()
        if token["aside"]:
            aside = self._asides[_COMMENTS if token["aside"] == b"annotation" else _MARGINS]
            aside.extend(rb"\par{\pard ")
            self._groups.append((_PLAIN, aside))
        elif token[0] == b"{":
            output.extend(b"{")
            self._groups.append((effect, output))
        elif token[0] == b"}":
            self._close()
        else:
            end += max(int(token["number"] or 0), 0) if token["word"] == b"bin" else 0
            output.extend(self._data[token.start() : end])
            self._follow(token["word"], is_off=token["number"] == b"0")
        return end

    def _close(self) -> None:
        effect, output = self._groups.pop()
        self.is_whole = len(self._groups) == 1
        outer, outer_output = self._groups[-1]
        # The mark goes inside the group, so that it is skipped if the group is.
        restored = outer if outer_output is output else _PLAIN
        output.extend(_escaped(restored) * (effect != restored) + b"}" * (not self.is_whole))

    def _follow(self, word: bytes | None, *, is_off: bool) -> None:
        effect, output = self._groups[-1]
        if word == b"object":
            self._omissions.add("embedded object")
        if word in (None, b"bin", b"object") or (is_off and _SWITCHES.get(word or b"") != effect):
            return
        if (new := _PLAIN if is_off else _SWITCHES.get(word or b"", _PLAIN)) != effect:
            output.extend(_escaped(new))
            self._groups[-1] = (new, output)


def _escaped(mark: str) -> bytes:
    return rb"{\uc0\u%d }" % (ord(mark) - 0x10000)


def _placed(blocks: Iterable[Block]) -> Iterator[Block]:
    place, seen = "", set()
    for block in blocks:
        if block.text.strip() in _PLACES:
            place = _PLACES[block.text.strip()]
        elif not place:
            yield block
        elif block.text not in seen and (place == "comments" or any(map(str.isalpha, block.text))):
            seen.add(block.text)
            yield Block(text=block.text, place=place)


class _Reader:
    def __init__(self, omissions: Omissions) -> None:
        self._omissions = omissions
        self._mark = _PLAIN

    def blocks(self, blocks: Iterable[anydoc.Block]) -> Iterator[Block]:
        for block in blocks:
            if block.table:
                yield from self._table(block.table)
            elif block.list:
                yield from self._list(block.list)
            elif block.blocks:
                yield from self.blocks(block.blocks)
            elif block.kind == "heading":
                yield Block(text=joined(self._pieces(block.content)), kind="heading", level=block.level or 1)
            else:
                yield Block(
                    text=joined(self._unmarked(block.text) if block.text else self._pieces(block.content))
                )

    def _list(self, listing: anydoc.List) -> Iterator[Block]:
        for number, item in enumerate(listing.items, listing.start):
            usual = f"{numeral(number, _NUMERALS.get(listing.marker, ''))}."
            label = "-" if listing.marker == "bullet" else _MARK.sub("", item.marker_label or usual).strip()
            for index, block in enumerate(self.blocks(item.blocks)):
                yield block if index else block.model_copy(update={"text": f"{label} {block.text}"})

    def _table(self, table: anydoc.Table) -> Iterator[Block]:
        rows: list[list[str]] = []
        for slots in table.grid:
            row = []
            for column, slot in enumerate(slots):
                if slot.cell:
                    row.append(" ".join(block.text for block in self.blocks(slot.cell.blocks)))
                else:
                    row.append(rows[-1][column] if rows and slot.origin_col == column else "")
            rows.append(row)
        return table_blocks(rows)

    def _pieces(self, inlines: Iterable[anydoc.Inline] | None) -> Iterator[tuple[str, Effect]]:
        for inline in inlines or ():
            if inline.content:
                yield from self._pieces(inline.content)
            elif inline.kind == "checkbox":
                yield "☒" if inline.checked else "☐", ""
            else:
                is_struck = inline.style is not None and inline.style.strike
                pieces = self._unmarked("\n" if inline.kind == "line_break" else inline.text or "")
                yield from ((text, "struck" if is_struck else effect) for text, effect in pieces)

    def _unmarked(self, text: str) -> Iterator[tuple[str, Effect]]:
        for index, piece in enumerate(_MARK.split(text)):
            if index % 2:
                self._mark = piece
            elif self._mark == _HIDDEN:
                self._omissions.add("hidden word", len(piece.split()))
            else:
                yield piece, _EFFECTS[self._mark]
