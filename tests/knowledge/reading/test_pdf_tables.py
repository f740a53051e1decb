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


@pytest.mark.parametrize("lowered", [0, 6, 12])
def test_cells_of_different_heights_make_one_row_however_they_are_aligned(lowered):
    content = table([["Item", "Note", "Price"], ["Bolt", "New", "4"]])
    content += piece(72, 536, "Large") + piece(72, 524, "Nut") + piece(182, 536 - lowered, "Old")
    content += piece(292, 536, "From 9") + piece(292, 524, "To 12")
    assert text_of(assembled(content), "a.pdf").splitlines()[2:] == ["Large Nut | Old | From 9 To 12"]


def test_a_full_cell_is_kept_apart_from_the_next():
    rows = [["Item", "Note", "Price"], ["Bolt", "New", "4"], ["Nuts of the largest kinds", "Old", "2"]]
    content = table(rows).replace(b"182 ", b"185 ").replace(b"72 ", b"71 ")
    assert text_of(assembled(content), "a.pdf") == as_text(rows)


def test_a_header_is_not_repeated_above_the_rows_of_the_next_table():
    second = b"1 0 0 1 0 -48 cm " + table([["Depot", "Region", "State"], *PLACES], bold=1)
    data = assembled(table([["Name", "Post", "Pay"], *PAY[:3]], bold=1) + second)
    chunks = [chunk.text for chunk in chunks_of(data, "a.pdf", max_tokens=50) if "Depot T" in chunk.text]
    assert [text.splitlines()[0] for text in chunks] == ["Depot | Region | State"]


def test_a_list_above_a_table_is_no_part_of_it():
    items = b"".join(piece(40, 596 - 12 * n, f"{n + 1}.") + piece(72, 596 - 12 * n, "Read") for n in range(3))
    assert text_of(assembled(items + table(PAY)), "a.pdf") == "1. Read\n2. Read\n3. Read\n\n" + as_text(PAY)
