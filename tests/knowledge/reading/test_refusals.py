import gzip
import io
import random
import sys
import zipfile

import docx
import pytest

from agents_kit import InvalidConfigError, KitError, LimitError
from agents_kit.knowledge.reading import MAX_FILE_BYTES, read_document
from tests.knowledge.reading.samples import FULL_PAGE_IMAGE, drawn, pdf, saved, text_of

OLE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500)
PASSWORD = b"/ID[(a)(a)]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O(%s)/U(%s)>>" % (b"o" * 32, b"u" * 32)
PAGE = drawn((72, 700, "Hello"))


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


REFUSED = {
    "empty.txt": (b"", "empty"),
    "empty.pdf": (b"", "empty"),
    "blank.md": (b"\xef\xbb\xbf \r\n", "empty"),
    "script.html": (b"<script>app()</script>", "no text"),
    "scan.pdf": (pdf(FULL_PAGE_IMAGE), "no text"),
    "stamped-scan.pdf": (pdf(FULL_PAGE_IMAGE + drawn((9, 9, "Scanned by phone"))), "no text"),
    "locked.pdf": (pdf(PAGE, trailer=PASSWORD), "encrypted"),
    "locked.docx": (OLE + "EncryptedPackage".encode("utf-16-le"), "encrypted"),
    "old.doc": (OLE, "old binary Office format"),
    "cut.pdf": (pdf(PAGE)[:60], "damaged"),
    "download.pdf": (b"Access denied", "damaged"),
    "cut.docx": (zipped({"word/document.xml": "x"})[:40], "damaged"),
    "hollow.xlsx": (zipped({"[Content_Types].xml": "<", "xl/workbook.xml": "<"}), "damaged"),
    "cut.ipynb": (b'{"cells": [', "damaged"),
    "pointer.pdf": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
    "archive.zip": (zipped({"a.txt": "a"}), "archive"),
    "archive.txt": (gzip.compress(b"text"), "archive"),
    "image.txt": (b"\x89PNG\r\n\x1a\n", "image"),
    "zeros.txt": (bytes(100), "binary"),
    "program.md": (b"\x7fELF\x02\x01\x01" + bytes(range(256)) * 4, "binary"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_the_cause_is_named(name):
    data, cause = REFUSED[name]
    with pytest.raises(KitError, match=cause):
        read_document(data, name=name)


@pytest.mark.parametrize("encoding", [None, "latin-1"])
@pytest.mark.parametrize("start", [b"", b"\xff\xfe", b"A text header\n"])
def test_binary_data_is_never_text(start, encoding):
    for size in (200, 2000, 50_000):
        with pytest.raises(KitError, match="binary"):
            read_document(start + random.Random(size).randbytes(size), name="a.txt", encoding=encoding)


def test_an_oversized_file_is_refused():
    with pytest.raises(LimitError, match="100 MiB"):
        read_document(bytes(MAX_FILE_BYTES + 1), name="a.txt")


@pytest.mark.parametrize("pack", [pdf, lambda content: zipped({"word/document.xml": content})])
def test_a_small_file_that_unpacks_to_too_much_is_refused(pack):
    with pytest.raises(LimitError, match="unpacked: the limit is 200 MiB"):
        read_document(pack(bytes(201 << 20)), name="small")


def test_a_missing_parser_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "agents_kit.knowledge.reading._pdf", raising=False)
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(InvalidConfigError, match="'documents' extra"):
        read_document(pdf(PAGE), name="a.txt")


def test_text_that_mentions_a_signature_is_text():
    assert text_of("A PDF begins with %PDF-1.4\n", "a.md") == "A PDF begins with %PDF-1.4"


def test_random_damage_gives_the_text_or_a_kit_error():
    document = docx.Document()
    document.add_paragraph("Hello")
    chance, outcomes = random.Random(1), set()
    for whole in [saved(document), pdf(PAGE)] * 15:
        data = bytearray(whole)
        data[chance.randrange(len(data))] ^= 0xFF
        try:
            outcomes.add(text_of(bytes(data), "a.pdf"))
        except KitError:
            outcomes.add("refused")
    assert {"Hello", "refused"} <= outcomes
