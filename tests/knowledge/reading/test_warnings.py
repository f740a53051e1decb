import base64
import io
import quopri

import docx
import openpyxl
import pytest

from tests.knowledge.reading.containers import epub, paragraph, picture, run, warning_of, word
from tests.knowledge.reading.samples import saved

TEXTS = [
    "Die Größe ändert sich.",
    "Срок возврата тридцать дней.",
    "退款需要三十天。",
    "It’s “fine” – São João, AÇÃO",
]


@pytest.mark.parametrize("text", TEXTS)
def test_text_that_went_through_the_wrong_encoding_gets_a_warning(text):
    assert warning_of(text) is None
    assert "wrong encoding" in warning_of(text.encode().decode("cp1252", "ignore"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Gr\ufffd\ufffde", "were lost"),
        ("\uf041\uf042\uf043 word", "own font"),
        (base64.encodebytes(bytes(range(256)) * 3), "encoded data"),
        (quopri.encodestring(TEXTS[1].encode()), "=XX"),
    ],
)
def test_other_garbled_text_gets_a_warning(text, cause):
    assert cause in warning_of(text, "a.txt")


def test_pictures_are_counted_but_icons_are_not():
    document = docx.Document()
    document.add_paragraph("Text")
    document.add_picture(io.BytesIO(picture(16)))
    assert warning_of(saved(document)) is None
    document.add_picture(io.BytesIO(picture(800)))
    book = epub('Text<img src="a.png"/>', more={"book/a.png": picture(800)})
    assert warning_of(saved(document)) == warning_of(book) == "Not read: 1 picture."


def test_hidden_words_and_embedded_objects_are_counted():
    data = word(paragraph(run("Text") + run("not shown", "<w:vanish/>")), oleObject="")
    rtf = r"{\rtf1 Text{\v not shown}{\object\objemb{\*\objdata 00}}}"
    for warning in map(warning_of, (data, rtf)):
        assert "2 hidden words" in warning
        assert "1 embedded object" in warning


def test_formulas_without_values_are_counted():
    book = openpyxl.Workbook()
    book.active.append([6, "=A1*7"])
    assert warning_of(saved(book)).startswith("1 of its formulas had no saved value")
