import csv
import io
import json

import pytest

from agents_kit.knowledge.reading import read_document
from tests.knowledge.reading.samples import chunks_of, places_of, text_of


def test_markdown_is_divided_at_real_headings_only():
    text = "---\ntitle: Rules\n---\n# Refunds\n\n```sh\n# a comment\n```\n\nDeadlines\n---\n\nThirty days.\n"
    assert read_document(text.encode(), name="a.md").title == "Rules"
    assert list(places_of(text, "a.md")) == ["Refunds, lines 1-8", "Refunds > Deadlines, lines 10-13"]


def test_the_media_type_wins_over_the_name():
    assert text_of("a;b\n1;2", "export.txt", media_type="text/csv; header=present") == "a | b\n1 | 2"


def test_code_is_cut_between_definitions_and_keeps_its_indentation():
    functions = [f"def f{n}():\n    a = {n}\n\n    return a + {'1 + ' * 20}1" for n in range(20)]
    chunks = chunks_of("\n\n\n".join(functions), "a.py", max_tokens=100)
    assert all(any(function in chunk.text for chunk in chunks) for function in functions)


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("separator", ",;\t|")
def test_every_separator_gives_the_same_text(separator, quoting):
    file = io.StringIO()
    rows = [["name", "price, net"], ["Smith, Ann", "1,5"], ['two\n"lines"', "2,5"]]
    csv.writer(file, delimiter=separator, quoting=quoting).writerows(rows)
    assert text_of(file.getvalue(), "a.csv") == 'name | price, net\nSmith, Ann | 1,5\ntwo "lines" | 2,5'


def test_rows_keep_their_numbers_and_the_header_below_a_title():
    text = "sep=;\nStock report\n\nid;item\n" + "".join(f"{n};item {n}\n\n" for n in range(5, 400, 2))
    first, *later = chunks_of(text, "a.csv", max_tokens=64)
    assert first.text.startswith("Stock report\nid | item\n5 | item 5\n7 | item 7")
    assert later
    for chunk in later:
        header, *rows = chunk.text.split("\n")
        assert header == "id | item"
        assert chunk.location == f"rows {rows[0].split()[0]}-{rows[-1].split()[-1]}"


def test_a_wide_table_labels_each_value():
    text = ",".join(f"column {n}" for n in range(80)) + "\n" + ",".join(f"v{n}" for n in range(80))
    assert any("column 79: v79" in chunk.text for chunk in chunks_of(text, "a.csv"))


def test_a_huge_cell_is_not_lost():
    assert text_of(f'id,body\n1,"{"word " * 40_000}end"', "a.csv").count("word") == 40_000


@pytest.mark.parametrize("options", [{}, {"indent": 2}, {"ensure_ascii": False}])
def test_json_gives_labelled_values_however_it_is_written(options):
    value = {"shop": {"city": "Zürich", "tags": ["a", "b"]}, "items": [{"id": 1, "sold": True}]}
    expected = "shop.city: Zürich\nshop.tags: a, b\nitems: id: 1 | sold: true"
    assert text_of(json.dumps(value, **options), "a.json") == expected


def test_json_lines_keep_a_line_that_does_not_parse():
    assert places_of('{"price": 1.10}\n{"cut": "sho', "a.jsonl") == {"lines 1-2": 'price: 1.10\n{"cut": "sho'}


def test_json_that_is_nested_without_end_is_read_as_text():
    assert "core" in text_of("[" * 5000 + '"core"' + "]" * 5000, "a.json")


@pytest.mark.parametrize("name", ["a.ipynb", "a.json", "a.txt"])
def test_a_notebook_gives_prose_code_and_output_but_no_images(name):
    outputs = [{"text": ["hi\n"]}, {"data": {"image/png": "AAAA"}}, {"ename": "KeyError", "evalue": "k"}]
    cells = [
        {"cell_type": "markdown", "source": ["# Study\n", "Intro"]},
        {"cell_type": "code", "source": 'print("hi")', "outputs": outputs},
    ]
    expected = {"Study": 'Study\n\nIntro\n\nprint("hi")\n\nhi\n\nKeyError: k'}
    assert places_of(json.dumps({"nbformat": 4, "cells": cells}), name) == expected


@pytest.mark.parametrize("wrapper", ["main", "div"])
def test_html_gives_its_main_content(wrapper):
    page = f"""<!doctype html><title>Shop</title><style>p {{}}</style><header>Sign in</header><nav>Home</nav>
    <{wrapper}><h1>Lunch</h1><div class="sidebar"><a href="/">Elsewhere</a></div><script>track()</script>
    <p hidden>Secret</p><p class="menu">Fish &amp; <b>chi</b>ps<br>daily</p><ul><li><p>Tea</p><li>Milk</ul>
    <pre>a\n  b</pre>after</{wrapper}><footer>Imprint</footer>"""
    assert read_document(page.encode(), name="page.txt").title == "Shop"
    assert text_of(page, "page.txt") == "Lunch\n\nFish & chips\ndaily\n\n- Tea\n\n- Milk\n\na\n  b\n\nafter"


def test_html_tables_keep_their_columns():
    page = "<table><tr><th>Land<th>City<tr><td rowspan=2>Peru<td>Lima<tr><td>Cusco</table></html>End"
    assert text_of(page, "a.html") == "Land | City\nPeru | Lima\nPeru | Cusco\n\nEnd"


@pytest.mark.parametrize(
    ("start", "title"),
    [
        ("---\ntitle: >\n  Refund\n  rules\n...", "Refund rules"),
        ("---\n# A comment\ntitle: Rules: a guide\n---", "Rules: a guide"),
        ("---\ntitle: Rules\ndate: 2024-13-45\n---", "Rules"),
        ("---\nBetween two rules\n\n---", None),
    ],
)
def test_front_matter_gives_the_title_even_if_it_is_not_quite_yaml(start, title):
    assert read_document(f"{start}\nThirty days.".encode(), name="a.md").title == title


def test_character_references_read_as_in_a_browser():
    page = b"<p>&check; &#150; &#x93;a&#x94; &copy 2 &lt;b&gt; &amp;lt; &bogus;</p>"
    [block] = read_document(page, name="a.html").blocks
    assert block.text == "✓ – “a” © 2 <b> &lt; &bogus;"
