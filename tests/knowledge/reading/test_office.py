from datetime import date, datetime

import docx
import openpyxl
import pptx
import xlsxwriter
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from tests.knowledge.reading.samples import places_of, saved, text_of

NAMESPACES = (
    'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
    'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
)


def test_docx_keeps_headings_tables_and_their_order():
    document = docx.Document()
    document.add_heading("Refunds", 1)
    document.add_paragraph("Ask us.")
    document.add_heading("Deadlines", 2)
    table = document.add_table(3, 2)
    table.cell(1, 0).merge(table.cell(2, 0)).text = "EU"
    for row, column, text in [(0, 0, "Region"), (0, 1, "Days"), (1, 1, "14"), (2, 1, "30")]:
        table.cell(row, column).text = text
    document.add_paragraph("No exceptions.")
    document.sections[0].footer.paragraphs[0].text = "Acme Ltd"
    assert places_of(saved(document), "misnamed.pdf") == {
        "Refunds": "Refunds\n\nAsk us.",
        "Refunds > Deadlines": "Deadlines\n\nRegion | Days\nEU | 14\nEU | 30\n\nNo exceptions.",
        "header and footer": "Acme Ltd",
    }


def test_docx_has_insertions_text_boxes_and_footnotes_but_no_deletions():
    box = "<w:txbxContent><w:p><w:r><w:t>Boxed</w:t></w:r></w:p></w:txbxContent>"
    body = f"""<w:sdt {NAMESPACES}><w:sdtContent><w:p>
        <w:del><w:r><w:delText>Old</w:delText></w:r></w:del><w:ins><w:r><w:t>New</w:t></w:r></w:ins>
        <w:r><mc:AlternateContent><mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback>
        </mc:AlternateContent></w:r></w:p></w:sdtContent></w:sdt>"""
    notes = f"<w:footnotes {NAMESPACES}><w:footnote><w:p><w:r><w:t>Aside</w:t></w:r></w:p></w:footnote>"
    document = docx.Document()
    document.element.body.insert(0, parse_xml(body))
    part = Part(PackURI("/word/footnotes.xml"), "application/xml", f"{notes}</w:footnotes>".encode())
    document.part.relate_to(part, docx.opc.constants.RELATIONSHIP_TYPE.FOOTNOTES)
    assert places_of(saved(document), "a.docx") == {"": "New\n\nBoxed", "footnotes": "Aside"}


def test_pptx_has_groups_tables_charts_and_notes():
    deck = pptx.Presentation()
    first, second = (deck.slides.add_slide(deck.slide_layouts[layout]) for layout in (5, 6))
    first.shapes.title.text = "Results"
    first.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "Grouped"
    first.notes_slide.notes_text_frame.text = "Speak slowly"
    data = CategoryChartData()
    data.categories = ["North", "South"]
    data.add_series("Sales", [3, 4.5])
    second.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 50, 9, 9, data)
    table = second.shapes.add_table(1, 2, 0, 0, 9, 9).table
    table.cell(0, 0).text, table.cell(0, 1).text = "a", "b"
    assert places_of(saved(deck), "a.pptx") == {
        "slide 1": "Results\n\nGrouped\n\nNotes: Speak slowly",
        "slide 2": "a | b\n\n| Sales\nNorth | 3\nSouth | 4.5",
    }


def test_xlsx_has_every_sheet_with_values_as_people_see_them():
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Sales")
    sheet.append([])
    sheet.append(["day", "at", "share", "zip", "sum", "paid"])
    sheet.append([date(2024, 3, 1), datetime(2024, 3, 1, 9, 30), 0.07, 501, 0.1 + 0.2, True])
    sheet["C3"].number_format, sheet["D3"].number_format = "0%", "00000"
    book.create_sheet("Far")["XFD5000"] = "corner"
    assert places_of(saved(book), "a.xlsx") == {
        "sheet Sales, rows 2-3": "day | at | share | zip | sum | paid\n"
        "2024-03-01 | 2024-03-01 09:30:00 | 7% | 00501 | 0.3 | TRUE",
        "sheet Far, row 5000": "corner",
    }


def test_xlsx_gives_the_value_of_a_formula(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        book.add_worksheet().write_formula("A1", "=6*7", None, 42)
    assert text_of((tmp_path / "a.xlsx").read_bytes(), "a.xlsx") == "42"
