"""OpenDocument, EPUB, RTF and XLS."""

import struct

import pytest
import xlwt

from agents_kit import UnsupportedError
from agents_kit.knowledge.reading import read_document
from tests.knowledge.reading.containers import epub, opendocument, warning_of
from tests.knowledge.reading.samples import places_of, saved, text_of

COMMENT = "<office:annotation><text:p>Ask Ann</text:p></office:annotation>"
BOX = "<draw:frame {}><draw:text-box><text:p>{}</text:p></draw:text-box></draw:frame>".format


def cell(text, attributes="", more=""):
    return f"<table:table-cell {attributes}>{more}<text:p>{text}</text:p></table:table-cell>"


def row(*cells, times=1):
    return f'<table:table-row table:number-rows-repeated="{times}">{"".join(cells)}</table:table-row>'


def test_odt_has_headings_tables_boxes_notes_and_comments_but_no_deletions():
    note = "<text:note-body><text:p>Since May</text:p></text:note-body>"
    note = f'<text:note text:note-class="footnote">{note}</text:note>'
    rows = row(cell("EU", 'table:number-rows-spanned="2"'), cell("14"))
    rows += row("<table:covered-table-cell/>", cell("30"))
    body = f"""<text:tracked-changes><text:p>Old</text:p></text:tracked-changes><text:h>Refunds</text:h>
        <text:p>Ask<text:s/>us.{note}{COMMENT}{BOX("", "Boxed")}</text:p><table:table>{rows}</table:table>"""
    assert places_of(opendocument("text", body), "a.odt") == {
        "Refunds": "Refunds\n\nAsk us.[^1]\n\nBoxed\n\nEU | 14\nEU | 30",
        "comments": "Ask Ann",
        "footnotes": "[^1] Since May",
    }


def test_ods_has_values_with_their_currency():
    empty = '<table:table-cell table:number-columns-repeated="1024"/>'
    values = (
        cell("1.3.24", 'office:date-value="2024-03-01"'),
        cell("300,00 €", 'office:value="300" office:currency="EUR"', COMMENT),
        cell("1,234.57", 'office:value="1234.567"'),
        cell("7%", 'office:value-type="percentage" office:value="0.0725"'),
    )
    rows = row(empty, times=2) + row(*values) + row(empty, times=10**6)
    sheet = f'<table:table table:name="Costs">{rows}</table:table>'
    assert places_of(opendocument("spreadsheet", sheet), "a.ods") == {
        "sheet Costs, row 3": "2024-03-01 | 300,00 € | 1234.567 | 7.25%",
        "sheet Costs, comments": "Ask Ann",
    }


def test_odp_has_titles_and_notes():
    title = BOX('presentation:class="title"', "Results")
    notes = f"<presentation:notes>{BOX('', 'Smile')}</presentation:notes>"
    page = f"<draw:page>{BOX('', 'Up')}{title}{notes}</draw:page>"
    assert places_of(opendocument("presentation", page), "a.odp") == {
        "slide 1": "Results\n\nUp\n\nNotes: Smile"
    }


def test_a_book_is_read_in_its_order():
    book = epub("<h1>Ebb</h1><p>Out.</p>", "<h1>Flow</h1><aside>In.</aside>")
    assert list(places_of(book, "a.epub").items()) == [("Ebb", "Ebb\n\nOut."), ("Flow", "Flow\n\nIn.")]
    assert read_document(book, name="a.epub").title == "Tides"


def test_a_book_with_drm_is_refused():
    locks = '<encryption><CipherReference URI="book/part%200.xhtml"/></encryption>'
    with pytest.raises(UnsupportedError, match="DRM"):
        read_document(epub("x", more={"META-INF/encryption.xml": locks}), name="a.epub")


def test_rtf_has_tables_boxes_notes_comments_and_footers():
    rtf = (
        r"{\rtf1\ansi\ansicpg1251{\stylesheet{\s1\b heading 1;}}{\footer Acme Ltd}\pard\s1 Fees\par"
        r"\pard \'c4\'e0 \u8364?5{\footnote Since May}"
        r"{\*\atnid A}{\*\annotation Ask Ann}"
        r"{\shp{\*\shpinst{\sp{\sn shapeType}{\sv 202}}{\shptxt Boxed\par}}}"
        r"\trowd\cellx100\cellx200\pard\intbl EU\cell 14\cell\row\pard End\par}"
    )
    assert places_of(rtf, "a.doc") == {
        "Fees": "Fees\n\nДа €5\n\nBoxed\n\nEU | 14\n\nEnd",
        "comments": "Ask Ann",
        "header and footer": "Acme Ltd",
        "footnotes": "Since May",
    }
    assert warning_of(rtf) is None
    assert "ends too early" in warning_of(rtf[:-1])


def test_rtf_as_word_and_wordpad_write_it():
    rtf = (
        r"{\rtf1\pard{\pntext\f0 1.\tab}{\*\pn\pnlvlbody\pnstart1\pndec{\pntxta.}}"
        r"Take {\deleted 30}{\revised 14} "
        r'{\field{\*\fldinst SYMBOL 109 \\f "Symbol" \\s 12}{\fldrslt\f3\fs24}}g\par'
        r"{\pntext\f0 2.\tab}Rest\par}"
    )
    assert text_of(rtf, "a.rtf").split() == ["1.", "Take", "14", "μg", "2.", "Rest"]


def test_rtf_that_was_filled_in_with_utf8():
    assert text_of(r"{\rtf1\ansi Zoë 退款 🙂}", "a.rtf") == "Zoë 退款 🙂"


def test_xls_has_its_text_boxes():
    def record(kind, data):
        return struct.pack("<HH", kind, len(data)) + data

    book = xlwt.Workbook()
    book.add_sheet("Costs").write(0, 0, "Rent")
    box = record(0x5D, struct.pack("<5H16x", 0x15, 18, 6, 1, 0)) + record(
        0x1B6, struct.pack("<10xHH4x", 9, 16)
    )
    box += record(0x3C, b"\0Unaudited") + record(0x3C, struct.pack("<HH4xHH4x", 0, 0, 9, 0))
    stream = book.get_biff_data()
    assert places_of(stream[:-4] + box + stream[-4:], "a.xls") == {
        "sheet Costs, row 1": "Rent",
        "sheet Costs, drawings": "Unaudited",
    }
    assert text_of(saved(book), "misnamed.xlsx") == "Rent"
