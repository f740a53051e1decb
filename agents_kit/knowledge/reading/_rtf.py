"""Rich Text Format, through anydoc."""

import re
from collections.abc import Iterable, Iterator

import anydoc

from _kit_core.errors import LimitError
from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._notation import Effect, joined, numeral
from agents_kit.knowledge.reading._refusals import damaged
from agents_kit.knowledge.reading._rtf_marks import LOOKS, PLACES, Look, Marker
from agents_kit.knowledge.reading._rtf_spellings import respelled
from agents_kit.knowledge.reading._symbols import drawn_text
from agents_kit.knowledge.reading._tables import table_blocks
from agents_kit.knowledge.reading._warnings import Omissions, combined

_EFFECTS: dict[str, Effect] = {"raised": "raised", "lowered": "lowered"}
_MARK = re.compile(f"([{''.join(LOOKS)}])")
_NUMERALS = {"lower_alpha": "a", "upper_alpha": "A", "lower_roman": "i", "upper_roman": "I"}


def read_rtf(data: bytes) -> Document:
    omissions = Omissions()
    marker = Marker(respelled(data[data.index(b"{") :], omissions), omissions)
    try:
        parsed = anydoc.to_document(marker.marked(), "rtf")
    except anydoc.ResourceLimitError as error:
        raise LimitError(f"The file is too large or too deeply nested ({error}).", "Split it.") from error
    except anydoc.ConvertError as error:
        raise damaged("RTF") from error
    blocks = list(_placed(_Reader(omissions).blocks(parsed.blocks)))
    for note in parsed.notes:
        blocks += [Block(text=b.text, place=f"{note.kind}s") for b in _Reader(omissions).blocks(note.blocks)]
    for picture in parsed.assets:
        omissions.add_picture(picture.data)
    cut = None if marker.is_whole else "It ends too early, so its last part may be missing."
    return Document(blocks=tuple(blocks), warning=combined(omissions.warning(), cut))


def _placed(blocks: Iterable[Block]) -> Iterator[Block]:
    place, seen = "", set()
    for block in blocks:
        if block.text.strip() in PLACES:
            place = PLACES[block.text.strip()]
        elif not place:
            yield block
        elif block.text not in seen and (place == "comments" or any(map(str.isalpha, block.text))):
            seen.add(block.text)
            yield Block(text=block.text, place=place)


class _Reader:
    def __init__(self, omissions: Omissions) -> None:
        self._omissions = omissions
        self._look = Look()

    def blocks(self, blocks: Iterable[anydoc.Block]) -> Iterator[Block]:
        for block in blocks:
            if block.table:
                yield from self._table(block.table)
            elif block.list:
                yield from self._list(block.list)
            elif block.blocks:
                yield from self.blocks(block.blocks)
            else:
                pieces = self._unmarked(block.text) if block.text else self._pieces(block.content)
                level = (block.level or 1) if block.kind == "heading" else 0
                yield Block(text=joined(pieces).strip(), kind="heading" if level else "prose", level=level)

    def _list(self, listing: anydoc.List) -> Iterator[Block]:
        for number, item in enumerate(listing.items, listing.start):
            usual = f"{numeral(number, _NUMERALS.get(listing.marker, ''))}."
            label = "-" if listing.marker == "bullet" else _MARK.sub("", item.marker_label or usual).strip()
            for index, block in enumerate(self.blocks(item.blocks)):
                yield (
                    block
                    if index or not block.text
                    else block.model_copy(update={"text": f"{label} {block.text}"})
                )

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
                self._look = LOOKS[piece]
            elif self._look.effect == "hidden":
                self._omissions.add("hidden word", len(piece.split()))
            elif self._look.effect != "deleted":
                yield drawn_text(piece, self._look.font, self._omissions), _EFFECTS.get(self._look.effect, "")
