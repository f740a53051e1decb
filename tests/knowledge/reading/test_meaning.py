"""Formatting that carries meaning reads the same in every format that has it."""

import io
import re
from datetime import date

import pptx
import pytest
import xlsxwriter
import xlwt
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from tests.knowledge.reading.containers import (
    epub,
    opendocument,
    packed,
    paragraph,
    run,
    unpacked,
    warning_of,
    word,
)
from tests.knowledge.reading.samples import chunks_of, places_of, saved, text_of

RUNS = [("10", ""), ("6", "super"), (" of H", ""), ("2", "sub"), ("O on the 1", ""), ("st", "super")]
RUNS += [(", log", ""), ("2", "sub"), ("8 and 2", ""), ("n+1", "super")]
SCRIPTS = "10^6 of H2O on the 1st, log_(2)8 and 2^(n+1)"


def marked(template):
    return "".join(template.format(text=t, shift=s, tag=s[:3]) if s else t for t, s in RUNS)


def workbook(fill):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as book:
        fill(book, book.add_worksheet("Costs"))
    return buffer.getvalue()


def docx_scripts():
    return word(paragraph("".join(run(t, s and f'<w:vertAlign w:val="{s}script"/>') for t, s in RUNS)))


def docx_styled_scripts():
    styles = "".join(
        f'<w:style w:styleId="{s}"><w:rPr><w:vertAlign w:val="{s}script"/></w:rPr></w:style>'
        for s in ("super", "sub")
    )
    return word(paragraph("".join(run(t, s and f'<w:rStyle w:val="{s}"/>') for t, s in RUNS)), styles=styles)


def pptx_scripts():
    deck = pptx.Presentation()
    box = deck.slides.add_slide(deck.slide_layouts[6]).shapes.add_textbox(0, 0, 9, 9)
    for text, shift in RUNS:
        piece = box.text_frame.paragraphs[0].add_run()
        piece.text = text
        piece.font._element.set("baseline", {"": "0", "super": "30000", "sub": "-25000"}[shift])
    return saved(deck)


def xlsx_scripts():
    def fill(book, sheet):
        styles = {s: book.add_format({"font_script": n}) for n, s in enumerate(("", "super", "sub"))}
        sheet.write_rich_string("A1", *(item for text, shift in RUNS for item in (styles[shift], text)))

    return workbook(fill)


def xls_scripts():
    book = xlwt.Workbook()
    fonts = {"": xlwt.Font(), **{s: xlwt.easyfont(f"escapement {s}script") for s in ("super", "sub")}}
    book.add_sheet("Costs").write_rich_text(0, 0, [(text, fonts[shift]) for text, shift in RUNS])
    return saved(book)


def odt_scripts(flat=False):
    styles = "".join(
        f'<style:style style:name="{s}"><style:text-properties style:text-position="{s} 58%"/></style:style>'
        for s in ("super", "sub")
    )
    spans = marked('<text:span text:style-name="{shift}">{text}</text:span>')
    return opendocument("text", f"<text:p>{spans}</text:p>", styles, flat=flat)


CSS = "p {margin: 0} .super {vertical-align: super} span.sub {vertical-align:sub}"
SPANS = marked('<span class="c1 {shift}">{text}</span>')
WITH_SCRIPTS = {
    "a.docx": docx_scripts,
    "styled.docx": docx_styled_scripts,
    "a.pptx": pptx_scripts,
    "a.xlsx": xlsx_scripts,
    "a.xls": xls_scripts,
    "a.odt": odt_scripts,
    "a.fodt": lambda: odt_scripts(flat=True),
    "a.rtf": lambda: r"{\rtf1 " + marked(r"{{\{shift} {text}}}") + "}",
    "a.html": lambda: marked("<{tag}>{text}</{tag}>"),
    "styled.html": lambda: f"<style>{CSS}</style>{SPANS}",
    "a.epub": lambda: epub(
        SPANS,
        css=CSS.replace(".super", ".other") + ".super {font-size: 0.6em; position: relative; top: -0.33em}",
    ),
    "a.eml": lambda: "Content-Type: text/html\n\n" + marked("<{tag}>{text}</{tag}>"),
}


@pytest.mark.parametrize("name", WITH_SCRIPTS)
def test_superscripts_and_subscripts(name):
    data = WITH_SCRIPTS[name]()
    assert (text_of(data, name), warning_of(data, name)) == (SCRIPTS, None)


def docx_clauses():
    levels = "".join(
        f'<w:lvl w:ilvl="{n}"><w:start w:val="1"/><w:numFmt w:val="{kind}"/>'
        f'<w:lvlText w:val="{text}"/></w:lvl>'
        for n, (kind, text) in enumerate([("decimal", "%1."), ("lowerLetter", "%2.")])
    )
    numbering = f"""<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>
        <w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>"""
    top, inner = (f'<w:numPr><w:ilvl w:val="{n}"/><w:numId w:val="1"/></w:numPr>' for n in (0, 1))
    deleted = paragraph(f"<w:del>{run('Old')}</w:del>", f"{top}<w:rPr><w:del/></w:rPr>")
    body = (
        paragraph("Rent", top) + paragraph("Monthly", inner) + deleted + paragraph("Pets need consent", top)
    )
    return word(body, numbering=numbering)


def pptx_clauses():
    deck = pptx.Presentation()
    frame = deck.slides.add_slide(deck.slide_layouts[6]).shapes.add_textbox(0, 0, 9, 9).text_frame
    for text, level in [("Rent", 0), ("Monthly", 1), ("Pets need consent", 0)]:
        line = frame.add_paragraph()
        line.text, line.level = text, level
        tag, kind = pptx.oxml.ns.qn("a:buAutoNum"), "alphaLcPeriod" if level else "arabicPeriod"
        line._pPr.append(line._pPr.makeelement(tag, {"type": kind}))
    return saved(deck)


def odt_clauses():
    levels = "".join(
        f'<text:list-level-style-number text:level="{n}" style:num-format="{kind}" style:num-suffix="."/>'
        for n, kind in [(1, "1"), (2, "a")]
    )
    item = "<text:list-item><text:p>{}</text:p>{}</text:list-item>".format
    inner = f"<text:list>{item('Monthly', '')}</text:list>"
    body = f"""<text:list text:style-name="L">{item("Rent", inner)}</text:list>
        <text:list text:style-name="L" text:continue-numbering="true">
        {item("Pets need consent", "")}</text:list>"""
    return opendocument("text", body, f'<text:list-style style:name="L">{levels}</text:list-style>')


LIST = "<ol><li>Rent<ol type='a'><li>Monthly</li></ol></li></ol>"
LIST += "<ol start='2'><li><p>Pets need consent</p></li></ol>"
WITH_CLAUSES = {
    "a.docx": docx_clauses,
    "a.pptx": pptx_clauses,
    "a.odt": odt_clauses,
    "a.html": lambda: LIST,
    "a.epub": lambda: epub(LIST),
    "a.rtf": lambda: (
        r"{\rtf1{\*\listtable{\list"
        r"{\listlevel\levelnfc0\levelstartat1{\leveltext\'02\'00.;}{\levelnumbers\'01;}}"
        r"{\listlevel\levelnfc4\levelstartat1{\leveltext\'02\'01.;}{\levelnumbers\'01;}}\listid7}}"
        r"{\*\listoverridetable{\listoverride\listid7\listoverridecount0\ls1}}"
        r"{\listtext 1.\tab}\pard\ls1 Rent\par{\listtext a.\tab}\pard\ls1\ilvl1 Monthly\par"
        r"{\listtext 2.\tab}\pard\ls1 Pets need consent\par}"
    ),
}


@pytest.mark.parametrize("name", WITH_CLAUSES)
def test_automatic_numbers(name):
    lines = text_of(WITH_CLAUSES[name](), name).split("\n")
    assert list(filter(None, lines)) == ["1. Rent", "a. Monthly", "2. Pets need consent"]


MATH_ML = (
    '<math xmlns="http://www.w3.org/1998/Math/MathML"><mfrac><mrow><mi>a</mi><mo>+</mo><mn>1</mn></mrow>'
    "<msup><mn>10</mn><mn>4</mn></msup></mfrac></math>"
)
TERM = "<m:r><m:t>{}</m:t></m:r>".format
WITH_EQUATION = {
    "a.docx": word(
        paragraph(
            f"<m:oMath><m:f><m:num>{TERM('a+1')}</m:num><m:den><m:sSup><m:e>{TERM(10)}</m:e>"
            f"<m:sup>{TERM(4)}</m:sup></m:sSup></m:den></m:f></m:oMath>"
        )
    ),
    "a.odt": opendocument(
        "text", f"<text:p><draw:frame><draw:object>{MATH_ML}</draw:object></draw:frame></text:p>"
    ),
    "a.epub": epub(MATH_ML),
    "wiki.html": f'<span class="mwe-math-element"><span hidden>{MATH_ML}</span><img alt="x"></span>',
    "katex.html": f'<span class="katex"><span>{MATH_ML}</span><span aria-hidden="true">104a+1</span></span>',
}


@pytest.mark.parametrize("name", WITH_EQUATION)
def test_equations(name):
    assert text_of(WITH_EQUATION[name], name) == "(a+1)/(10^4)"


AMOUNTS = [
    (300, "#,##0.00\\ [$€-407]", "300 €"),
    (300, "[$¥-411]#,##0", "¥300"),
    (-1234.567, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\)', "-$1234.567"),
    (2500000, '0.0,," M"', "2.5 M"),
    (12, '0" kg (net)"', "12 kg (net)"),
    (0.375, "# ?/8", "0.375"),
    (1.5, "[h]:mm", "36:00:00"),
    (0.5, "h:mm AM/PM", "12:00:00"),
    (45352, "d-mmm-yy", "2024-03-01"),
]


def test_currencies_and_units_in_both_kinds_of_workbook():
    def fill(book, sheet):
        for row, (value, code, _) in enumerate(AMOUNTS):
            sheet.write(row, 0, value, book.add_format({"num_format": code}))

    old = xlwt.Workbook()
    sheet = old.add_sheet("Costs")
    for row, (value, code, _) in enumerate(AMOUNTS):
        sheet.write(row, 0, value, xlwt.easyxf(num_format_str=code))
    for data in (workbook(fill), saved(old)):
        assert text_of(data, "book").split("\n") == [text for *_, text in AMOUNTS]


def test_a_workbook_has_its_comments_text_boxes_and_charts():
    def fill(book, sheet):
        sheet.write_row("A1", ["North", 0.25], book.add_format({"num_format": "0%"}))
        sheet.write_comment("B1", "Check with Ann")
        sheet.insert_textbox("D1", "Unaudited")
        chart = book.add_chart({"type": "bar"})
        chart.add_series({"categories": "=Costs!A1", "values": "=Costs!B1"})
        chart.set_title({"name": "Shares"})
        sheet.insert_chart("D9", chart)

    places = places_of(workbook(fill), "a.xlsx")
    assert places["sheet Costs, comments"] == "Comment on B1: Check with Ann"
    assert places["sheet Costs, drawings"].startswith("Unaudited\n\nShares")


def test_a_chart_shows_dates_and_shares_as_such():
    deck, data = pptx.Presentation(), CategoryChartData(number_format="0%")
    data.categories = [date(2024, 3, 1)]
    data.add_series("Share", [0.25])
    deck.slides.add_slide(deck.slide_layouts[6]).shapes.add_chart(XL_CHART_TYPE.LINE, 0, 0, 9, 9, data)
    assert text_of(saved(deck), "a.pptx") == "| Share\n2024-03-01 | 25%"


@pytest.mark.parametrize(
    "data",
    [
        word(paragraph("O", '<w:framePr w:dropCap="drop"/>') + paragraph("nce upon a time")),
        r"{\rtf1\pard\pvpara\dropcapli3\dropcapt1{\fs90 O}\par\pard nce upon a time\par}",
    ],
    ids=["docx", "rtf"],
)
def test_a_drop_cap_stays_in_its_word(data):
    assert text_of(data, "file") == "Once upon a time"


def test_struck_text_and_the_symbol_font():
    struck, symbol = run("30", "<w:strike/>"), run("m", '<w:rFonts w:ascii="Symbol"/>')
    rtf = r"{\rtf1{\fonttbl{\f0 Times;}{\f1\fcharset2 Symbol;}}{\strike 30} 5 {\f1 m}g}"
    html = '<html><del>30</del> 5 <span style="font-family:Symbol">m</span>g'
    styles = "".join(
        f'<style:style style:name="{name}"><style:text-properties style:{setting}/></style:style>'
        for name, setting in [("a", 'text-line-through-style="solid"'), ("b", 'font-name="Symbol"')]
    )
    span = '<text:span text:style-name="{}">{}</text:span>'.format
    odt = opendocument("text", f"<text:p>{span('a', 30)} 5 {span('b', 'm')}g</text:p>", styles)
    for data in (word(paragraph(struck + run(" 5 ") + symbol + run("g"))), rtf, html, odt):
        assert text_of(data, "file") == "~~30~~ 5 μg"


@pytest.mark.parametrize("make", [docx_scripts, pptx_scripts, xlsx_scripts])
def test_strict_open_xml(make):
    usual = re.compile(rb"http://schemas.openxmlformats.org/(\w+ml|officeDocument)/2006/")
    parts = {
        name: usual.sub(rb"http://purl.oclc.org/ooxml/\1/", xml) for name, xml in unpacked(make()).items()
    }
    assert text_of(packed(parts), "file") == SCRIPTS


def test_a_workbook_as_other_programs_write_it():
    parts = unpacked(workbook(lambda _, sheet: sheet.write("A1", "Hello")))
    del parts["xl/sharedStrings.xml"]
    cell = b'<c t="inlineStr"><is><t>Hello</t></is></c>'
    parts["xl/worksheets/sheet1.xml"] = re.sub(rb"<c .*</c>", cell, parts["xl/worksheets/sheet1.xml"])
    assert text_of(packed({name.replace("/", "\\"): xml for name, xml in parts.items()}), "a.xlsx") == "Hello"


@pytest.mark.parametrize(("first", "is_repeated"), [("name,pay", True), ("Ann,1200", False)])
def test_only_a_header_is_repeated(first, is_repeated):
    rows = [first, *(f"Person {'x' * (n % 9)},{n}" for n in range(100))]
    last = chunks_of("\n".join(rows), "a.csv", max_tokens=64)[-1]
    assert last.text.startswith(first.replace(",", " | ")) == is_repeated


def test_a_footer_inside_the_main_content_is_kept():
    page = "<main><p>Rules</p><div role=contentinfo>Valid from May</div></main>"
    page += "<div role=contentinfo>Imprint</div>"
    assert text_of(page, "a.html") == "Rules\n\nValid from May"
