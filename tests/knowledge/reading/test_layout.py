"""What a person sees in a page, a table or a slide, though the file's plain text does not say it."""

import openpyxl
import pptx
import pytest
from lxml import etree

from tests.knowledge.reading.containers import opendocument, paragraph, run, word
from tests.knowledge.reading.samples import chunks_of, places_of, saved, text_of


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ('<div style="display:flex"><span>Qty 5</span><span>100 EUR</span></div>', "Qty 5 | 100 EUR"),
        ('<style>.a {display: block}</style><b class="a">Ann</b><i>Sales</i>', "Ann Sales"),
        ('<p class="flex"><b>Only</b><span>$</span><span>19</span><span>.99</span>', "Only $19.99"),
        ("<p><span>12</span><span>34</span>", "1234"),
        ('<style>.a {display: block; float: left}</style><span class="a">O</span>nce', "Once"),
        ('<style>.old {text-decoration: line-through}</style><span class="old">40</span> 25', "~~40~~ 25"),
        ("<p><input type=checkbox checked>Pets<input type=checkbox>Smoking", "☒ Pets ☐ Smoking"),
        ("<p>Name<input value=Ann><input type=hidden value=a><input type=password value=b>", "Name Ann"),
        ("<p><ruby>東<rt>とう</rt>京<rt>きょう</rt></ruby>", "東京"),
    ],
)
def test_a_web_page(page, text):
    assert text_of(page, "a.html") == text


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        ("a.csv", 'item,n\n"rod,4\nnut,5\nbolt,6\n', "item | n\nrod,4 |\nnut | 5\nbolt | 6"),
        ("a.csv", 'item,n\n"rod,4\nnut,5\n"big\nbolt",6\n', 'item | n\nrod,4 |\nnut | 5\nbig |\nbolt" | 6'),
        ("a.csv", "Amount\r\n1,200\r\n3,400.50\r\n", "Amount\n1,200\n3,400.50"),
        ("a.xls", "<table><tr><td>Name<td>Sum<tr><td>Ann<td>5</table>", "Name | Sum\nAnn | 5"),
    ],
)
def test_an_export(name, content, text):
    assert text_of(content, name) == text


@pytest.mark.parametrize(
    ("top", "header"),
    [
        ("Town,2023,,2024,\n,Units,Pay,Units,Pay", "Town | 2023 Units | 2023 Pay | 2024 Units | 2024 Pay"),
        (",Pay,,,\nTown,Q1,Q2,Q3,Q4", "Town | Q1 | Q2 | Q3 | Q4"),
        ("Town,Pay,,,\n,Q1,Q2,Q3,Q4", "Town | Pay Q1 | Pay Q2 | Pay Q3 | Pay Q4"),
        ("Report,,,May,\n,Q1,Q2,Q3,Q4", "| Q1 | Q2 | Q3 | Q4"),
        ("Town,Low,,High,Sum\n,1,2,3,4", "Town | Low |  | High | Sum"),
    ],
)
def test_a_header_of_two_rows(top, header):
    last = chunks_of(top + "\nLima,10,20,30,40" * 40, "a.csv", max_tokens=64)[-1]
    assert last.text.split("\n")[0] == header
    assert last.location.endswith("42")


def test_formats_that_show_a_code_or_a_word():
    cells = [(42, '"INV-"0000'), (1, '"Yes";;"No"'), (0, '"Yes";;"No"'), (0, '0;-0;"-"'), (-5, '0;"EUR -"0')]
    book = openpyxl.Workbook()
    for row, (value, code) in enumerate(cells, 1):
        book.active.cell(row, 1, value).number_format = code
    assert text_of(saved(book), "a.xlsx").split("\n") == ["INV-0042", "Yes", "No", "0", "-EUR 5"]


@pytest.mark.parametrize(
    ("value", "displayed", "text"),
    [
        ("1234.567", "1.234,57 €", "1234.567 €"),
        ("-1234.5", "-$1,235", "-$1234.5"),
        ("1234.5", "$1,234.50", "$1,234.50"),
        ("12345678", "$12.3M", "$12.3M"),
        ("12345678", "012-34-5678", "012-34-5678"),
    ],
)
def test_an_opendocument_amount_has_all_its_digits(value, displayed, text):
    cell = f'<table:table-cell office:value="{value}"><text:p>{displayed}</text:p></table:table-cell>'
    sheet = f"<table:table><table:table-row>{cell}</table:table-row></table:table>"
    assert text_of(opendocument("spreadsheet", sheet), "a.ods") == text


@pytest.mark.parametrize("source", ["shape", "layout", "master"])
def test_a_slide_inherits_its_list_numbers(source):
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(layout := deck.slide_layouts[1])
    slide.placeholders[1].text = "Rent\nPets\nSigned"
    holder = {"shape": slide, "layout": layout, "master": deck.slide_master}[source].placeholders[1]
    name = pptx.oxml.ns.qn
    level = etree.SubElement(holder.element.find(".//{*}lstStyle"), name("a:lvl1pPr"))
    etree.SubElement(level, name("a:buAutoNum"), type="arabicPeriod")
    etree.SubElement(slide.placeholders[1].text_frame.paragraphs[2]._pPr, name("a:buNone"))
    assert text_of(saved(deck), "a.pptx") == "1. Rent\n2. Pets\nSigned"


def test_a_note_and_its_place_have_one_mark():
    def note(number, text):
        return (
            f'<w:footnote w:id="{number}">{paragraph("<w:r><w:footnoteRef/></w:r>" + run(text))}</w:footnote>'
        )

    sign = '<w:r><w:rPr><w:vertAlign w:val="superscript"/></w:rPr><w:footnoteReference w:id="{}"/></w:r>'
    body = paragraph(run("Rent 900") + sign.format(7) + run(", pets") + sign.format(3))
    assert places_of(word(body, footnotes=note(3, " Cats") + note(7, " Monthly")), "a.docx") == {
        "": "Rent 900[^1], pets[^2]",
        "footnotes": "[^2] Cats\n\n[^1] Monthly",
    }
