"""Small files that would take long or much memory to read."""

import zipfile

import openpyxl
import pytest

from agents_kit import InvalidInputError, LimitError
from agents_kit.knowledge.reading import read_document
from tests.knowledge.reading.containers import (
    WORD,
    epub,
    opendocument,
    packed,
    paragraph,
    unpacked,
    warning_of,
    word,
)
from tests.knowledge.reading.samples import saved, text_of


def nested(tag, depth=300):
    return f"<{tag}>" * depth + "x" + f"</{tag}>" * depth


def xlsx(rows):
    sheet = f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
    return packed(unpacked(saved(openpyxl.Workbook())) | {"xl/worksheets/sheet1.xml": sheet})


def ods(rows, columns):
    cell = (
        f'<table:table-cell table:number-columns-repeated="{columns}"><text:p>x</text:p></table:table-cell>'
    )
    row = f'<table:table-row table:number-rows-repeated="{rows}">{cell}</table:table-row>'
    return opendocument("spreadsheet", f"<table:table>{row}</table:table>")


TOO_MUCH = {
    "deep.docx": (lambda: word(nested("w:sdt")), "256 levels"),
    "deeper.docx": (lambda: word(nested("w:sdt", 5000)), "256 levels"),
    "deep.xlsx": (lambda: xlsx(nested("row")), "256 levels"),
    "deep.odt": (lambda: opendocument("text", nested("text:span")), "256 levels"),
    "deep.rtf": (lambda: rb"{\rtf1" + b"{" * 5000 + b"x" + b"}" * 5001, "256 levels"),
    "deep.epub": (lambda: epub(nested("div", 3000)), "2,048 levels"),
    "deep.eml": (lambda: b"Content-Type: message/rfc822\n\n" * 2000 + b"x", "levels"),
    "tags.docx": (lambda: word("<a/>" * 10_000_001), "10,000,000 tags"),
    "long.xlsx": (lambda: xlsx('<row r="999999999"><c><v>1</v></c></row>'), "3,000,000 rows"),
    "long.ods": (lambda: ods(999_999_999, 1), "3,000,000 rows"),
    "full.ods": (lambda: ods(1_000_000, 16_000), "50,000,000 characters"),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_the_limit_is_named(name):
    make, limit = TOO_MUCH[name]
    with pytest.raises(LimitError, match=limit):
        read_document(make(), name=name)


def test_emails_inside_emails_end_with_a_warning():
    assert "the limit is 20 levels" in warning_of(
        b"Subject: Re\nContent-Type: message/rfc822\n\n" * 30, "a.eml"
    )


def test_a_method_of_packing_that_has_no_bound_is_refused():
    with pytest.raises(InvalidInputError, match="damaged"):
        read_document(packed(unpacked(word(paragraph("x"))), zipfile.ZIP_BZIP2), name="a.docx")


def test_an_entity_cannot_bring_in_another_file(tmp_path):
    (other := tmp_path / "other.txt").write_text("elsewhere")
    xml = f'<!DOCTYPE d [<!ENTITY e SYSTEM "{other.as_uri()}">]>'
    xml += f"<w:document {WORD}>{paragraph('Here&e;')}</w:document>"
    assert text_of(packed(unpacked(word("")) | {"word/document.xml": xml}), "a.docx") == "Here"
