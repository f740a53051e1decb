"""Small Word, OpenDocument, EPUB and Outlook files, written from their parts."""

import io
import struct
import zipfile

import PIL.Image

from agents_kit.knowledge.reading import read_document

OFFICE = "http://schemas.openxmlformats.org"
WORD = f'xmlns:w="{OFFICE}/wordprocessingml/2006/main" xmlns:m="{OFFICE}/officeDocument/2006/math"'
_END, _NONE = 0xFFFFFFFE, 0xFFFFFFFF


def warning_of(data, name="file"):
    return read_document(data.encode() if isinstance(data, str) else data, name=name).warning


def picture(side):
    buffer = io.BytesIO()
    PIL.Image.new("1", (side, side)).save(buffer, "PNG")
    return buffer.getvalue()


def packed(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def unpacked(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def word(body, **parts):
    """`parts` are the contents of parts such as `numbering`."""
    kinds = f"{OFFICE}/officeDocument/2006/relationships"
    links = "".join(
        f'<Relationship Id="{kind}" Type="{kinds}/{kind}" Target="{kind}.xml"/>' for kind in parts
    )
    return packed(
        {
            "[Content_Types].xml": "<Types/>",
            "word/document.xml": f"<w:document {WORD}><w:body>{body}</w:body></w:document>",
            "word/_rels/document.xml.rels": f"<Relationships>{links}</Relationships>",
            **{f"word/{kind}.xml": f"<w:{kind} {WORD}>{xml}</w:{kind}>" for kind, xml in parts.items()},
        }
    )


def run(text, properties=""):
    return f"<w:r><w:rPr>{properties}</w:rPr><w:t>{text}</w:t></w:r>"


def paragraph(content, properties=""):
    return f"<w:p><w:pPr>{properties}</w:pPr>{content if '<' in content else run(content)}</w:p>"


def opendocument(kind, body, styles="", *, flat=False):
    names = {
        "draw": "drawing",
        **{name: name for name in ("office", "text", "table", "style", "presentation")},
    }
    spaces = " ".join(f'xmlns:{k}="urn:oasis:names:tc:opendocument:xmlns:{v}:1.0"' for k, v in names.items())
    root = "office:document" if flat else "office:document-content"
    xml = (
        f"<{root} {spaces}><office:automatic-styles>{styles}</office:automatic-styles>"
        f"<office:body><office:{kind}>{body}</office:{kind}></office:body></{root}>"
    )
    media_type = f"application/vnd.oasis.opendocument.{kind}"
    return xml.encode() if flat else packed({"mimetype": media_type, "content.xml": xml})


def epub(*chapters, css="", more=None):
    """The chapters are stored in the reverse of their order."""
    numbers = range(len(chapters))
    items = "".join(f'<item id="c{n}" href="part%20{n}.xhtml"/>' for n in reversed(numbers))
    spine = "".join(f'<itemref idref="c{n}"/>' for n in numbers)
    pages = {
        f"book/part {n}.xhtml": f"<html><head><title/></head><body>{chapters[n]}</body></html>"
        for n in reversed(numbers)
    }
    return packed(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": '<container><rootfile full-path="book/book.opf"/></container>',
            "book/book.opf": f'<package><title>Tides</title>{items}<item href="a.css"/>{spine}</package>',
            "book/a.css": css,
            **pages,
            **(more or {}),
        }
    )


def outlook_properties(properties):
    """The streams of a message, a recipient or an attachment, from its texts and bytes by their numbers."""
    return {
        f"__substg1.0_{tag:04X}{'001F' if isinstance(value, str) else '0102'}": (
            value.encode("utf-16-le") if isinstance(value, str) else value
        )
        for tag, value in properties.items()
    }


def compound(tree):
    """An OLE container of at most 60 KB. A dict is a folder, and bytes are a stream of under 4 KB."""
    entries, small, small_table = [], bytearray(), []

    def add(name, content, kind):
        entry = {"name": name, "kind": kind, "next": _NONE, "child": _NONE, "start": _END, "size": 0}
        entries.append(entry)
        number = len(entries) - 1
        if isinstance(content, bytes):
            entry |= {"start": _chain(small_table, len(content), 64), "size": len(content)}
            small.extend(_padded(content, 64))
        else:
            for child_name, child in content.items():
                added = add(child_name, child, 2 if isinstance(child, bytes) else 1)
                entries[added]["next"], entry["child"] = entry["child"], added
        return number

    add("Root Entry", tree, 5)
    table = [0xFFFFFFFD]  # Sector 0 holds this table.
    entries[0] |= {"start": _chain(table, len(small), 512), "size": len(small)}
    small_links = _links(small_table)
    links_at = _chain(table, len(small_links), 512)
    directory = b"".join(map(_directory_entry, entries))
    directory_at = _chain(table, len(directory), 512)
    header = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(16) + struct.pack("<5H6x", 62, 3, 0xFFFE, 9, 6)
    header += struct.pack("<10I", 0, 1, directory_at, 0, 4096, links_at, len(small_links) // 512, _END, 0, 0)
    sectors = (_links(table), small, small_links, directory)
    return header.ljust(512, b"\xff") + b"".join(_padded(bytes(part), 512) for part in sectors)


def _chain(table, size, sector):
    start = len(table)
    table += [*range(start + 1, start - (-size // sector)), _END]
    return start


def _links(table):
    return _padded(struct.pack(f"<{len(table)}I", *table), 512, b"\xff")


def _padded(data, unit, filler=b"\0"):
    return data + filler * (-len(data) % unit)


def _directory_entry(entry):
    name = f"{entry['name']}\0".encode("utf-16-le")
    links = (_NONE, entry["next"], entry["child"])
    return struct.pack(
        "<64sHBB3I36xIQ", name, len(name), entry["kind"], 1, *links, entry["start"], entry["size"]
    )
