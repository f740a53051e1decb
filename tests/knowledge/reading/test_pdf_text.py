"""The letters, words and lines of a PDF, as they are seen and not as they were drawn."""

import pytest

from agents_kit import UnsupportedError
from agents_kit.knowledge.reading import read_document
from tests.knowledge.reading.pdf_samples import HELVETICA, as_seen, assembled, lines, piece, stream
from tests.knowledge.reading.samples import FULL_PAGE_IMAGE, pdf, text_of

SENTENCE = "Refunds take thirty days, and parcels are sent back free of charge."


def read(data):
    """The text of a file that gives no cause for a warning."""
    assert read_document(data, name="a.pdf").warning is None
    return text_of(data, "a.pdf")


@pytest.mark.parametrize(
    ("glyphs", "word"),
    [
        (["d", "i", "ﬃ", "c", "u", "l", "t"], "difficult"),
        (["d", "i", "ffi", "c", "u", "l", "t"], "difficult"),
        (["d", "i", "\x0e", "c", "u", "l", "t"], "difficult"),
        ("e↵ort", "effort"),
        ("\uf001nal", "final"),
        ("naƟon", "nation"),
        ("M¨uller", "Müller"),
    ],
)
def test_a_ligature_gives_its_letters_however_its_font_names_it(glyphs, word):
    assert read(as_seen(glyphs)) == word


@pytest.mark.parametrize(
    ("end", "start", "whole"),
    [
        ("reim-", "bursement", "reimbursement"),
        ("self-", "employed", "self-employed"),
        ("cloud-", "based", "cloud-based"),
        ("parcel-", "tracking", "parcel-tracking"),
        ("e-", "mail", "e-mail"),
        ("COVID-", "19", "COVID-19"),
        ("10-", "year", "10-year"),
        ("Anglo-", "Saxon", "Anglo-Saxon"),
        ("state-of-", "the-art", "state-of-the-art"),
        ("pre-", "and post-war", "pre- and post-war"),
        ("example.org/", "refunds", "example.org/refunds"),
        ("plain", "words", "plain words"),
    ],
)
def test_a_word_at_a_line_end_is_whole(end, start, whole):
    before, after = "Every parcel that we send has a note about", "on it, as the rules say that it must."
    assert read(lines(f"{before} {end}", f"{start} {after}")) == f"{before} {whole} {after}"


def test_other_pages_tell_whether_a_hyphen_belongs_to_its_word():
    broken = piece(72, 700, "We ask all the people who work here to co-") + piece(72, 688, "operate with us.")
    assert "to co-operate with" in read(pdf(broken, piece(72, 700, "Please co-operate.")))
    assert "to cooperate with" in read(pdf(broken, piece(72, 700, "Please cooperate.")))


def test_a_long_document_that_divides_no_words_keeps_its_hyphens():
    assert "a rust-proof lid" in read(lines(*[SENTENCE] * 45, f"{SENTENCE} Use a rust-", "proof lid."))


def test_a_page_number_is_no_part_of_the_last_word():
    page = piece(72, 700, SENTENCE) + piece(72, 688, "They also give a reim-") + piece(300, 60, "12")
    assert read(pdf(page)).split()[-2:] == ["reim-", "12"]


OVERPRINTED = {
    "each letter": b"BT /F 10 Tf 72 700 Td [(a)526(a)(n)526(n)(d)526(d)] TJ ET",
    "each word": b"BT /F 10 Tf 72 700 Td [(and)1638(and)] TJ ET",
    "in other pieces": piece(72, 700, "and") + piece(72.4, 700.4, "an") + piece(83.5, 700.4, "d"),
}


@pytest.mark.parametrize("name", OVERPRINTED)
def test_overprinted_text_is_read_once(name):
    assert read(pdf(OVERPRINTED[name])) == "and"


def test_a_shadow_that_was_drawn_long_before_is_read_once():
    words = ["One", "Two", "Three", "Four", "Five", "Six", "Seven", "Eight"]
    layers = (
        piece(72 + shift, 700 - 12 * n - shift, word) for shift in (1, 0) for n, word in enumerate(words)
    )
    assert read(pdf(b"".join(layers))).split() == words


def test_what_is_written_twice_is_read_twice():
    text = "bookkeeper 1100 2020 bye bye couscous illicit"
    assert read(lines(text, text)) == f"{text} {text}"


@pytest.mark.parametrize("from_the_right", [False, True])
@pytest.mark.parametrize(
    ("seen", "text"),
    [
        ("םלוע םולש", "שלום עולם"),
        ("םוימ םילקש 1,250.50 ריחמה", "המחיר 1,250.50 שקלים מיום"),
        ("םויה Big Data דמול ינא", "אני לומד Big Data היום"),
        ("The word בוט רקוב is a greeting", "The word בוקר טוב is a greeting"),
        ("%15 ةبسنب", "بنسبة 15%"),
        (["م", "لا", "س", "ل", "ا", " ", "ع", "م"], "مع السلام"),
        (["ﻡ", "ﻼ", "ﺴ", "ﻟ", "ﺍ", " ", "ﻊ", "ﻣ"], "مع السلام"),
    ],
)
def test_right_to_left_text_is_in_reading_order(seen, text, from_the_right):
    assert read(as_seen(seen, from_the_right=from_the_right)) == text


@pytest.mark.parametrize(
    ("before", "script", "rise", "after", "text"),
    [
        ("About 10", "6", 4, " cells", "About 10^6 cells"),
        ("2.2x10", "-4", 4, ", or less", "2.2x10^-4, or less"),
        ("Up to 2", "n", 4, ".", "Up to 2^n."),
        ("In 2019", "3", 4, " it rose", "In 2019^3 it rose"),
        ("", "1", 4, "2020 was dry", "^1 2020 was dry"),
        ("On the 2", "nd", 4, " of May", "On the 2nd of May"),
        ("Pure H", "2", -2, "O only", "Pure H2O only"),
        ("Read 101", "2", -2, " as five", "Read 101_2 as five"),
    ],
)
def test_raised_and_lowered_text_keeps_its_meaning(before, script, rise, after, text):
    content = (
        f"BT /F 10 Tf 72 700 Td ({before}) Tj /F 7 Tf {rise} Ts ({script}) Tj /F 10 Tf 0 Ts ({after}) Tj ET"
    )
    assert read(pdf(content.encode())) == text


def test_the_symbol_font_gives_the_signs_that_it_draws():
    font = HELVETICA.replace(b"Helvetica", b"ABCDEF+SymbolMT")
    assert read(as_seen("\uf0a3 5 \uf06d \uf0b1 1", font=font)) == "≤ 5 μ ± 1"


def test_a_field_with_several_boxes_gives_its_value_once():
    box = b"<</Type/Annot/Subtype/Widget/Parent 5 0 R/Rect[0 0 9 9]>>"
    form = assembled(
        piece(72, 700, "Form"),
        page=b"/Annots[6 0 R 7 0 R]",
        catalog=b"/AcroForm<</Fields[5 0 R]>>",
        objects=[b"<</FT/Tx/T(Name)/V(Ada)/Kids[6 0 R 7 0 R]>>", box, box],
    )
    assert read(form) == "Form\n\nName: Ada"


def test_each_page_that_was_not_read_whole_is_named():
    clean, outlines = piece(72, 700, SENTENCE), b"72 700 5 5 re f\n" * 60
    pages = [
        clean,
        FULL_PAGE_IMAGE,
        piece(72, 700, "It costs 5 \3 a day"),
        piece(72, 700, "\3\4\5\6 \7\3"),
        outlines,
    ]
    warning = read_document(pdf(*pages), name="a.pdf").warning
    assert "Scanned pages were not read (2, 5)" in warning
    assert "fonts do not name (3)" in warning
    assert "fonts hide their letters were not read (4)" in warning
    assert "'ocr' extra" in warning


def test_letters_that_are_only_glyph_numbers_are_not_taken_for_text():
    names = b"".join(b"/x%d" % code for code in range(33, 127))
    font = HELVETICA + b"/Encoding<</Differences[33%s]>>/FirstChar 32/LastChar 126/Widths[%s]" % (
        names,
        b"500 " * 95,
    )
    with pytest.raises(UnsupportedError, match="fonts hide their letters"):
        read_document(assembled(piece(72, 700, "5HIXQGV WDNH WKLUW GD=V DQG SDUFHOV"), font), name="a.pdf")


def test_words_that_have_fallen_apart_get_a_warning():
    assert read(as_seen("किताब पढ़िए " * 10)).startswith("किताब")
    assert "may be split" in read_document(as_seen("कि ता ब " * 10), name="a.pdf").warning
    assert "out of order (1)" in read_document(as_seen("िकताब " * 20), name="a.pdf").warning


def test_an_attached_file_is_named_as_unread():
    names = b"/Names<</EmbeddedFiles<</Names[(a.txt)<</F(a.txt)/EF<</F 5 0 R>>>>]>>>>"
    data = assembled(piece(72, 700, SENTENCE), catalog=names, objects=[stream(b"More")])
    assert "attached to the PDF were not read" in read_document(data, name="a.pdf").warning


def test_blank_pages_logos_and_scans_that_have_their_text_give_no_warning():
    logo = FULL_PAGE_IMAGE.replace(b"612 0 0 792", b"60 0 0 30")
    assert read(pdf(b"", logo, FULL_PAGE_IMAGE + b"3 Tr " + piece(72, 400, SENTENCE))) == SENTENCE
