from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.knowledge.reading.samples import drawn, pdf, places_of, text_of

LEFT = [
    "The first column begins here and",
    "then it carries on for a while",
    "until it reaches the foot of it,",
]
RIGHT = ["where the second column takes", "over the sentence and brings it", "to a proper end at long last."]


def column(x, lines):
    return [(x, 700 - 12 * n, line) for n, line in enumerate(lines)]


def test_pages_are_places_even_after_a_blank_one():
    data = pdf(drawn((72, 700, "One")), b"", drawn((72, 700, "Three")))
    assert places_of(data, "misnamed.txt") == {"page 1": "One", "page 3": "Three"}


@pytest.mark.parametrize("line_by_line", [False, True])
def test_columns_are_read_one_after_the_other(line_by_line):
    pieces = column(72, LEFT) + column(320, RIGHT)
    if line_by_line:
        pieces.sort(key=lambda piece: -piece[1])
    assert text_of(pdf(drawn(*pieces)), "a.pdf") == " ".join(LEFT + RIGHT)


def test_ligatures_and_broken_words_are_mended():
    lines = ["A well-known of\1ce gave us a reim-", "bursement that was just as well-", "known to all."]
    expected = "A well-known office gave us a reimbursement that was just as well-known to all."
    assert text_of(pdf(drawn(*column(72, lines))), "a.pdf") == expected


def test_a_table_keeps_its_empty_cells():
    rows = [["Item", "Count", "State"], ["Bolt", "", "Lost"], ["Nut", "12", "Fine"]]
    cells = [(72 + 100 * x, 700 - 14 * y, cell) for y, row in enumerate(rows) for x, cell in enumerate(row)]
    assert text_of(pdf(drawn(*cells)), "a.pdf") == "\n".join(" | ".join(row) for row in rows)


def test_what_was_typed_into_a_form_is_read():
    field = b"/Annots[<</Type/Annot/Subtype/Widget/FT/Tx/T(Name)/V(Ada)/Rect[0 0 9 9]>>]"
    assert text_of(pdf(drawn((72, 700, "Form")), page_entries=field), "a.pdf") == "Form\n\nName: Ada"


def test_several_threads_can_read_at_once():
    files = [pdf(drawn((72, 700, f"File {n}"))) for n in range(60)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda data: text_of(data, "a.pdf"), files)) == [f"File {n}" for n in range(60)]
