"""Telling a file's format: by its content first, then by its media type and name."""

import io
import re
from pathlib import PurePosixPath
from typing import Literal

from _kit_core.errors import InvalidInputError, KitError, UnsupportedError
from _kit_core.extras import needs_extra
from agents_kit.knowledge.reading._archive import ZIP_SIGNATURES, Archive
from agents_kit.knowledge.reading._refusals import encrypted

BinaryFormat = Literal["PDF", "DOCX", "PPTX", "XLSX", "XLS", "OpenDocument", "EPUB", "RTF", "MSG", "image"]
TextFormat = Literal["text", "code", "Markdown", "HTML", "CSV", "JSON", "JSON Lines", "notebook"]

# Raise a format's version whenever the same bytes would give other text or other chunks. An index then reads
# the files of that format again, and no others. A format that is not listed is at 1.
_READER_VERSIONS: dict[BinaryFormat | TextFormat, int] = {
    "PDF": 3,
    "DOCX": 3,
    "PPTX": 3,
    "XLSX": 3,
    "XLS": 2,
    "EPUB": 2,
    "RTF": 3,  # Like flat OpenDocument and EML, some of these were once taken for plain text.
    "OpenDocument": 3,
    "HTML": 3,
    "CSV": 3,
    "MSG": 2,  # For all mail.
}

_SUFFIXES: dict[TextFormat, str] = {
    "Markdown": "md markdown mdx mdown mkd qmd rmd",
    "HTML": "html htm xhtml",
    "CSV": "csv tsv tab psv xls xlsx ods",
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
_BINARY_SUFFIXES: dict[str, BinaryFormat] = {
    ".pdf": "PDF",
    ".docx": "DOCX",
    ".pptx": "PPTX",
    ".xlsx": "XLSX",
    ".epub": "EPUB",
    ".odt": "OpenDocument",
    ".ods": "OpenDocument",
    ".odp": "OpenDocument",
}
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_BARE_XLS_START = re.compile(rb"\x09[\x00\x02\x04\x08][\x04\x06\x08\x10]\0..[\x05\x10]\0", re.DOTALL)
_RTF_START = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,100}\{\\rtf")
_FLAT_OPENDOCUMENT_START = re.compile(rb"(?:\xef\xbb\xbf)?(?:<\?xml[^>]{0,100}>)?\s{0,100}<office:document\s")
_IMAGE_START = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF.{4}WEBP|BM.{4}\0{4}", re.S)
_MAIL_SUFFIXES = (".eml", ".mbox", ".mht", ".mhtml")
_MAIL_START = re.compile(r"(?:From \S+ .*\n)?(?:[\w.$-]+:.*\n(?:[ \t].*\n)*)+")
_MAIL_HEADER = re.compile(r"^(?:mime-version|content-transfer-encoding):", re.I | re.M)
_START_BYTES = 16_384
_UNSUPPORTED = (
    (
        (b"\x1f\x8b", b"7z\xbc\xaf", b"Rar!\x1a", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"),
        "a binary archive",
        "Unpack it.",
    ),
)
# Readers allow junk before the header, but a text that only mentions it is no PDF.
_PDF_START = re.compile(rb"\A(?:\xef\xbb\xbf)?\s*%PDF-|%PDF-\d\.\d\s+(?:%[^\r\n]*\s+)*\d+ \d+ obj")
_HTML_START = re.compile(
    r"\s*(?:<\?xml[^>]*>\s*)?(?:<!--[^>]*>\s*)*<(?:!doctype html|html[\s>])", re.IGNORECASE
)
_HTML_TABLE_START = re.compile(r"(?=<(?:table|meta|style|div|head|body|h\d)\b).*?<table[\s>]", re.I | re.S)


def binary_format(data: bytes) -> BinaryFormat | None:
    """The format of a document that is not text. Raises for a known format that cannot be read."""
    if data.startswith(ZIP_SIGNATURES):
        return _archive_format(Archive(data))
    if data.startswith(_OLE_SIGNATURE):
        return _compound_format(data)
    if signed := _signed_format(data):
        return signed
    for signatures, cause, remedy in _UNSUPPORTED:
        if data.startswith(signatures):
            raise UnsupportedError(f"The file is {cause}.", remedy)
    header = _PDF_START.search(data[:1024])
    return "PDF" if header and (header.start() == 0 or b"%%EOF" in data[-64:]) else None


def is_mail(data: bytes, name: str, media_type: str | None) -> bool:
    """Whether a file that has no binary format is in MIME, as an EML file is."""
    if (headers := _MAIL_START.match(_start(data).lstrip() + "\n")) is None:
        return False
    stated = (media_type or "").partition(";")[0].strip().lower()
    if _suffix(name) in _MAIL_SUFFIXES or stated == "message/rfc822":
        return True
    # Office saves pages and sheets in MIME under their usual suffixes.
    may_be = stated != "text/plain" and _BY_SUFFIX.get(_suffix(name)) in (None, "CSV", "HTML")
    return may_be and _MAIL_HEADER.search(headers[0]) is not None


def reader_version(data: bytes, *, name: str, media_type: str | None = None) -> int:
    """The version of the reader that a file gets. Every ingest asks it of every file, so it is quick."""
    try:
        binary = binary_format(data)
    except KitError:
        return 0  # Reading it will say why.
    if binary == "MSG" or (binary is None and is_mail(data, name, media_type)):
        # An attachment may be in any format.
        return 1 + sum(version - 1 for version in _READER_VERSIONS.values())
    return _READER_VERSIONS.get(binary or text_format(_start(data), name, media_type), 1)


def promised_format(name: str) -> BinaryFormat | None:
    """The binary format that a file's name claims."""
    return _BINARY_SUFFIXES.get(_suffix(name))


def text_format(text: str, name: str, media_type: str | None) -> TextFormat:
    stated = _BY_MEDIA_TYPE.get((media_type or "").partition(";")[0].strip().lower())
    named = stated or _BY_SUFFIX.get(_suffix(name))
    if named != "code" and _HTML_START.match(text[:2048]):
        return "HTML"
    # Web applications export a bare table under a workbook's name.
    if named == "CSV" and _HTML_TABLE_START.match(text.lstrip()[:_START_BYTES]):
        return "HTML"
    if named == "JSON Lines" and text.startswith(("[\n", "{\n")):
        return "JSON"
    if named is None and text.lstrip().startswith("{") and '"nbformat"' in text:
        return "JSON"
    return named or ("code" if text.startswith("#!") else "text")


def _suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def _start(data: bytes) -> str:
    """The ASCII at the start of a text, in any encoding."""
    start = data[:_START_BYTES].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff").decode("latin-1")
    return start.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _signed_format(data: bytes) -> BinaryFormat | None:
    if _IMAGE_START.match(data):
        return "image"
    if _RTF_START.match(data):
        return "RTF"
    if _FLAT_OPENDOCUMENT_START.match(data):
        return "OpenDocument"
    return "XLS" if _BARE_XLS_START.match(data) else None


def _archive_format(archive: Archive) -> BinaryFormat:
    folders = {name.partition("/")[0] for name in archive.names()}
    if "xl/workbook.bin" in archive:
        raise UnsupportedError("The file is a binary workbook (XLSB).", "Save it as XLSX.")
    office = next((name for folder, name in _OFFICE_FOLDERS.items() if folder in folders), None)
    if office and "[Content_Types].xml" in archive:
        return office
    if "META-INF/container.xml" in archive:
        return "EPUB"
    if ("content.xml" in archive or "encrypted-package" in archive) and folders & {"mimetype", "meta-inf"}:
        return "OpenDocument"
    raise UnsupportedError("The file is a binary archive, not a document.", "Unpack it.")


def _compound_format(data: bytes) -> BinaryFormat:
    """The names at the top of the container decide, as a message may hold a workbook and a text may too."""
    with needs_extra("documents", "Reading Office and Outlook files"):
        import olefile
    try:
        with olefile.OleFileIO(io.BytesIO(data)) as container:
            names = {entry.name.lower() for entry in container.root.kids}
    except Exception as error:  # It meets damage with errors of every kind.
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise encrypted() from error
        raise InvalidInputError(
            "The file is damaged: it is an Outlook message or in an old binary Office format, but not whole.",
            "Restore or export it again.",
        ) from error
    if "encryptedpackage" in names:
        raise encrypted()
    if any(name.startswith(("__substg1.0_", "__properties_version1.0")) for name in names):
        return "MSG"
    if names & {"workbook", "book"}:
        return "XLS"
    raise UnsupportedError("The file is in an old binary Office format.", "Save it as DOCX or PPTX.")
