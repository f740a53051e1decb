"""EPUB books: their chapters, which are web pages, in reading order."""

import re

from _kit_core.errors import UnsupportedError
from agents_kit._files.decoding import decode_text
from agents_kit.knowledge.reading._archive import Archive, resolved
from agents_kit.knowledge.reading._document import Block, Document
from agents_kit.knowledge.reading._html import read_html
from agents_kit.knowledge.reading._html_formatting import meaningful_classes
from agents_kit.knowledge.reading._warnings import Omissions, combined
from agents_kit.knowledge.reading._xml import parse_xml

_PICTURE = re.compile(r"<img\s[^<>]*?\bsrc=[\"']([^\"'<>]+)")


def read_epub(data: bytes) -> Document:
    archive, omissions = Archive(data), Omissions()
    name = next(parse_xml(archive.read("META-INF/container.xml")).iter("{*}rootfile")).get("full-path", "")
    book = parse_xml(archive.read(name))
    files = {item.get("id"): resolved(name, item.get("href", "")) for item in book.iter("{*}item")}
    chapters = dict.fromkeys(files.get(entry.get("idref"), "") for entry in book.iter("{*}itemref"))
    if not _encrypted_members(archive).isdisjoint(chapters):
        raise UnsupportedError("The book is encrypted against copying (DRM).", "Get a copy without DRM.")
    sheets = (
        archive.read(file)
        for file in dict.fromkeys(files.values())
        if file.endswith(".css") and file in archive
    )
    classes = meaningful_classes(b"".join(sheets).decode("utf-8", "replace"))
    blocks: list[Block] = []
    warnings, pictures = [], set()
    for chapter in chapters:
        try:
            text, warning = decode_text(archive.read(chapter))
        except (KeyError, UnsupportedError):
            omissions.add("missing or binary chapter")
            continue
        page = read_html(text, is_web_page=False, class_styles=classes)
        blocks += page.blocks
        warnings += [warning, page.warning and "Most of a chapter is hidden, and was not read."]
        pictures |= {resolved(chapter, link) for link in _PICTURE.findall(text)}
    for picture in pictures:
        if picture in archive and "cover" not in picture:
            omissions.add_picture(archive.read(picture))
    title = book.findtext(".//{*}title")
    return Document(blocks=tuple(blocks), title=title, warning=combined(omissions.warning(), *warnings))


def _encrypted_members(archive: Archive) -> set[str]:
    """Often they are only the fonts."""
    if "META-INF/encryption.xml" not in archive:
        return set()
    references = parse_xml(archive.read("META-INF/encryption.xml")).iter("{*}CipherReference")
    return {resolved("", reference.get("URI", "")) for reference in references}
