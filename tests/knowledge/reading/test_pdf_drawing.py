"""What only the places of a PDF's letters, rules and pictures show."""

import pytest

from tests.knowledge.reading.containers import warning_of
from tests.knowledge.reading.pdf_samples import assembled, piece
from tests.knowledge.reading.samples import FULL_PAGE_IMAGE, text_of

COURIER = b"/Type/Font/Subtype/Type1/BaseFont/Courier"  # Each letter is 6 points wide.
SENTENCE = "Refunds take thirty days, and parcels are sent back free of charge."


def read(content):
    data = assembled(content, COURIER)
    return text_of(data, "a.pdf"), warning_of(data)


@pytest.mark.parametrize("text", ["Keep at -18 or -20 degrees", "From 10-20 on", "Keep at -18", "-4 or -5"])
def test_signs_that_are_drawn_after_their_line_stand_in_their_places(text):
    def only(is_sign):
        moves = (f"({letter})" if (letter == "-") == is_sign else " -600 " for letter in text)
        return f"BT /F 10 Tf 72 700 Td [{''.join(moves)}] TJ ET\n".encode()

    assert read(only(False) + only(True)) == (text, None)


@pytest.mark.parametrize(("step", "text"), [(9.5, "PRICE LIST"), (12, "P R I C E L I S T")])
def test_widely_set_letters_make_words(step, text):
    letters = (piece(72 + step * n, 700, letter) for n, letter in enumerate("PRICE LIST") if letter != " ")
    assert read(b"".join(letters))[0] == text


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        (b"96 702.5 m 108 702.5 l", "Pay ~~30~~14 days"),
        (b"72 702.5 m 150 702.5 l", "~~Pay 3014 days~~"),
        (b"96 699 m 108 699 l", "Pay 3014 days"),
        (b"20 702.5 m 400 702.5 l", "Pay 3014 days"),
    ],
    ids=["part", "whole", "underline", "grid line"],
)
def test_struck_text(rule, text):
    assert read(piece(72, 700, "Pay 3014 days") + b"0.5 w %s S" % rule) == (text, None)


def test_different_words_in_one_place_stay_whole_and_get_a_warning():
    text, warning = read(piece(72, 700, "Paid 1050") + piece(72, 600, "Thanks") + piece(72, 700, "Paid 2070"))
    assert text.split() == ["Paid", "1050", "Thanks", "2070"]
    assert "printed over each other" in warning


@pytest.mark.parametrize(("size", "is_named"), [(b"400 0 0 300", True), (b"90 0 0 60", False)])
def test_a_large_picture_beside_text_gets_a_warning(size, is_named):
    _, warning = read(FULL_PAGE_IMAGE.replace(b"612 0 0 792", size) + piece(72, 600, SENTENCE))
    assert warning == (
        "Large pictures beside the text of some pages were not read (1)." if is_named else None
    )


def test_unnamed_glyphs_get_one_warning():
    _, warning = read(piece(72, 700, "It costs 5 \3 a day"))
    assert warning == "Some pages have characters that their fonts do not name (1)."
