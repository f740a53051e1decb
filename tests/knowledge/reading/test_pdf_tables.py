import pytest

from tests.knowledge.reading.pdf_samples import assembled, piece, table
from tests.knowledge.reading.samples import chunks_of, text_of

PAY = [[f"SMITH {name}", "STAFF", f"{37 + n},499.96"] for n, name in enumerate("ABCDEFGHIJKLMNOPQRST")]
PLACES = [[f"Depot {name}", "North", "Open"] for name in "ABCDEFGHIJKLMNOPQRST"]


def as_text(rows):
    return "\n".join(" | ".join(row) for row in rows)


@pytest.mark.parametrize("rotation", [0, 90])
@pytest.mark.parametrize("matrix", [b"1 0 0 1 0 0", b"0 1 -1 0 612 0", b"0 -1 1 0 0 792"])
def test_rows_stay_apart_however_the_page_is_turned(matrix, rotation):
    data = assembled(matrix + b" cm " + table(PAY), page=b"/Rotate %d" % rotation)
    assert text_of(data, "a.pdf") == as_text(PAY)


def test_the_rows_of_two_columns_stay_apart():
    rows = [["Grade of the first essay", "A-"], ["Grade of the second", "B"], ["Fee in 2024", "300"]]
    content = b"".join(
        piece(72, 700 - 12 * n, a) + piece(400, 700 - 12 * n, b) for n, (a, b) in enumerate(rows)
    )
    expected = ["Grade of the first essay A-", "Grade of the second B", "Fee in 2024 | 300"]
    assert text_of(assembled(content), "a.pdf").splitlines() == expected


def test_a_cell_of_two_lines_stays_in_its_row():
    cells = [
        (72, 536, "Nut"),
        (182, 536, "Sold by"),
        (182, 524, "The Dozen"),
        (292, 536, "9"),
        (72, 512, "Pin"),
    ]
    content = table([["Item", "Note", "Price"], ["Bolt", "New", "4"]]) + b"".join(
        piece(*cell) for cell in cells
    )
    content += piece(182, 512, "Old") + piece(292, 512, "2")
    assert text_of(assembled(content), "a.pdf").splitlines()[2:] == [
        "Nut | Sold by The Dozen | 9",
        "Pin | Old | 2",
    ]


@pytest.mark.parametrize(
    ("rows", "bold", "is_repeated"),
    [
        ([["Name", "Post", "Pay"], *PAY], 0, True),
        ([["Depot", "Region", "State"], *PLACES], 1, True),
        ([["Name", "Post", "2024"], *PAY], 1, True),
        (PAY, 0, False),
        (PAY, 1, False),
        (PLACES, 0, False),
        (PLACES, 20, False),
        ([["JONES", "STAFF", "n/a"], *PAY], 0, False),
        ([["JONES", "STAFF", "unpaid"], *PAY], 0, False),
    ],
)
def test_a_first_row_is_repeated_only_if_it_is_known_to_be_a_header(rows, bold, is_repeated):
    first, *later = chunks_of(assembled(table(rows, bold=bold)), "a.pdf", max_tokens=50)
    assert first.text.startswith(as_text(rows[:1]))
    assert {chunk.text.startswith(as_text(rows[:1])) for chunk in later} == {is_repeated}
