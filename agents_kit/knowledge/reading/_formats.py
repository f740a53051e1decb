"""Telling a file's format: by its content first, then by its media type and name."""

import io
import re
import zipfile
from pathlib import PurePosixPath
from typing import Literal

from _kit_core.errors import UnsupportedError
from agents_kit.knowledge.reading._refusals import check_unpacked_size, damaged, encrypted

BinaryFormat = Literal["PDF", "DOCX", "PPTX", "XLSX", "image"]
TextFormat = Literal["text", "code", "Markdown", "HTML", "CSV", "JSON", "JSON Lines", "notebook"]

_SUFFIXES: dict[TextFormat, str] = {
    "Markdown": "md markdown mdx mdown mkd qmd rmd",
    "HTML": "html htm xhtml",
    "CSV": "csv tsv tab psv xls xlsx",
    "JSON": "json geojson",
    "JSON Lines": "jsonl ndjson",
    "notebook": "ipynb",
    "code": "bash bat c cc cfg clj conf cpp cs css dart erb ex exs go gradle h hpp hs ini j2 java jinja jl "
    "js jsx kt log lua m mjs php pl proto ps1 py pyi r rb rs scala scss sh sql svelte swift tf toml ts tsx "
    "vue xml yaml yml zig zsh",
}
_BY_SUFFIX = {f".{suffix}": name for name, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_BY_MEDIA_TYPE: dict[str, TextFormat] = {
    "text/markdown": "Markdown",
    "text/x-markdown": "Markdown",
    "text/html": "HTML",
    "application/xhtml+xml": "HTML",
    "text/csv": "CSV",
    "text/tab-separated-values": "CSV",
    "application/json": "JSON",
    "application/jsonl": "JSON Lines",
    "application/x-ndjson": "JSON Lines",
    "application/x-ipynb+json": "notebook",
}
_OFFICE_FOLDERS: dict[str, BinaryFormat] = {"word": "DOCX", "ppt": "PPTX", "xl": "XLSX"}
_BINARY_SUFFIXES: dict[str, BinaryFormat] = {".pdf": "PDF", ".docx": "DOCX", ".pptx": "PPTX", ".xlsx": "XLSX"}
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_UNSUPPORTED = (
    (_OLE_SIGNATURE, "in an old binary Office format", "Save it as DOCX, XLSX or PPTX."),
    (b"{\\rtf", "in RTF, which is not supported", "Save it as DOCX."),
    (
        (b"\x1f\x8b", b"7z\xbc\xaf", b"Rar!\x1a", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"),
        "a binary archive",
        "Unpack it.",
    ),
)
_IMAGE_START = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF.{4}WEBP|BM.{4}\0{4}", re.DOTALL
)
# Readers allow junk before the header, but a text that only mentions it is no PDF.
_PDF_START = re.compile(rb"\A(?:\xef\xbb\xbf)?\s*%PDF-|%PDF-\d\.\d\s+(?:%[^\r\n]*\s+)*\d+ \d+ obj")
_HTML_START = re.compile(
    r"\s*(?:<\?xml[^>]*>\s*)?(?:<!--[^>]*>\s*)*<(?:!doctype html|html[\s>])", re.IGNORECASE
)


def binary_format(data: bytes) -> BinaryFormat | None:
    """The format of a document that is not text. Raises for a known format that cannot be read."""
    if data.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _office_format(data)
    if data.startswith(_OLE_SIGNATURE) and "EncryptedPackage".encode("utf-16-le") in data:
        raise encrypted()
    if _IMAGE_START.match(data):
        return "image"
    for signatures, cause, remedy in _UNSUPPORTED:
        if data.startswith(signatures):
            raise UnsupportedError(f"The file is {cause}.", remedy)
    header = _PDF_START.search(data[:1024])
    return "PDF" if header and (header.start() == 0 or b"%%EOF" in data[-64:]) else None


def promised_format(name: str) -> BinaryFormat | None:
    """The binary format that a file's name claims."""
    return _BINARY_SUFFIXES.get(_suffix(name))


def text_format(text: str, name: str, media_type: str | None) -> TextFormat:
    stated = _BY_MEDIA_TYPE.get((media_type or "").partition(";")[0].strip().lower())
    named = stated or _BY_SUFFIX.get(_suffix(name))
    if named != "code" and _HTML_START.match(text[:2048]):
        return "HTML"
    if named == "JSON Lines" and text.startswith(("[\n", "{\n")):
        return "JSON"
    if named is None and text.lstrip().startswith("{") and '"nbformat"' in text:
        return "JSON"
    return named or ("code" if text.startswith("#!") else "text")


def _suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def _office_format(data: bytes) -> BinaryFormat:
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise damaged("Office or ZIP") from error
    with archive:
        members = archive.infolist()
    if any(member.flag_bits & 1 for member in members):
        raise encrypted()
    check_unpacked_size(sum(member.file_size for member in members))
    folders = {member.filename.partition("/")[0] for member in members}
    found = next((name for folder, name in _OFFICE_FOLDERS.items() if folder in folders), None)
    if found is None or "[Content_Types].xml" not in folders:
        raise UnsupportedError(
            "The file is a binary archive, not DOCX, XLSX or PPTX.", "Unpack it, or save it as one of those."
        )
    return found
