"""Files made on the spot, and short ways to read them."""

import io
import zlib

from agents_kit.knowledge._chunking import chunk_document
from agents_kit.knowledge.reading import read_document


def count_tokens(text):
    return len(text.encode()) // 4 + 2


def chunks_of(data, name, max_tokens=256, **options):
    document = read_document(data.encode() if isinstance(data, str) else data, name=name, **options)
    return chunk_document(document, max_tokens=max_tokens, count_tokens=count_tokens)


def text_of(data, name, **options):
    return "\n\n".join(chunk.text for chunk in chunks_of(data, name, max_tokens=100_000, **options))


def places_of(data, name):
    return {chunk.location: chunk.text for chunk in chunks_of(data, name)}


def saved(office_document):
    buffer = io.BytesIO()
    office_document.save(buffer)
    return buffer.getvalue()


FULL_PAGE_IMAGE = b"q 612 0 0 792 0 0 cm BI /W 1 /H 1 /CS /G /BPC 8 ID \x80 EI Q "


def drawn(*pieces):
    """A page's content, from (x, y, text) in drawing order. Byte 1 is the "fi" ligature."""
    return b"".join(b"BT /F 10 Tf %d %d Td (%s) Tj ET\n" % (x, y, text.encode()) for x, y, text in pieces)


def pdf(*pages, page_entries=b"", trailer=b""):
    kids = b" ".join(b"%d 0 R" % (4 + 2 * n) for n in range(len(pages)))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Count %d/Kids[%s]>>" % (len(pages), kids),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding<</Differences[1/fi]>>>>",
    ]
    for content in map(zlib.compress, pages):
        objects += [
            b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>"
            b"/Contents %d 0 R%s>>" % (len(objects) + 2, page_entries),
            b"<</Length %d/Filter/FlateDecode>>\nstream\n%s\nendstream" % (len(content), content),
        ]
    data, index = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, body in enumerate(objects, 1):
        index += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    end = b"trailer\n<</Size %d/Root 1 0 R%s>>\nstartxref\n%d\n" % (len(objects) + 1, trailer, len(data))
    return data + index + end + b"%%EOF\n"
