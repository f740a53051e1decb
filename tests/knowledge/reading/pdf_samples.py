"""PDFs with fonts and drawing orders such as real programs write, and pictures of text."""

import io

from PIL import Image, ImageDraw, ImageFont

from tests.knowledge.reading.samples import pdf

HELVETICA = b"/Type/Font/Subtype/Type1/BaseFont/Helvetica"


def assembled(content, font=HELVETICA, *, page=b"", catalog=b"", objects=()):
    """One page, with the fonts /F and a bold /B. Further objects are numbered from 5."""
    fonts = b"/Font<</F<<%s>>/B<<%s-Bold>>>>" % (font, HELVETICA)
    bodies = [
        b"<</Type/Catalog/Pages 2 0 R%s>>" % catalog,
        b"<</Type/Pages/Count 1/Kids[3 0 R]>>",
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources<<%s>>/Contents 4 0 R%s>>" % (fonts, page),
        stream(content),
        *objects,
    ]
    numbered = b"".join(b"%d 0 obj\n%s\nendobj\n" % pair for pair in enumerate(bodies, 1))
    return b"%PDF-1.4\n" + numbered + b"trailer\n<</Root 1 0 R>>\n%%EOF\n"


def stream(content):
    return b"<</Length %d>>\nstream\n%s\nendstream" % (len(content), content)


def piece(x, y, text, *, size=10, font="F"):
    return b"BT /%s %g Tf %g %g Td (%s) Tj ET\n" % (font.encode(), size, x, y, text.encode("latin-1"))


def lines(*texts):
    return pdf(b"".join(piece(72, 700 - 12 * n, text) for n, text in enumerate(texts)))


def table(rows, *, bold=0):
    """A page's content. The first `bold` rows are bold."""
    return b"".join(
        piece(72 + 110 * x, 560 - 12 * y, cell, font="B" if y < bold else "F")
        for y, row in enumerate(rows)
        for x, cell in enumerate(row)
    )


def as_seen(glyphs, *, from_the_right=False, font=HELVETICA):
    """A line whose glyphs stand from left to right. Each may stand for several letters, of any script."""
    codes = {glyph: 32 if glyph == " " else 65 + n for n, glyph in enumerate(dict.fromkeys(glyphs))}
    names = "".join(f"<{code:02x}><{glyph.encode('utf-16-be').hex()}>\n" for glyph, code in codes.items())
    mapping = f"begincmap 1 begincodespacerange <00><ff> endcodespacerange {len(codes)} beginbfchar\n{names}"
    font += b"/FirstChar 32/LastChar 126/Widths[%s]/ToUnicode 5 0 R" % (b"800 " * 95)
    drawn = [b"BT /F 10 Tf %d 700 Td <%02x> Tj ET\n" % (72 + 8 * n, codes[g]) for n, g in enumerate(glyphs)]
    whole = b"BT /F 10 Tf 72 700 Td <%s> Tj ET" % bytes(map(codes.get, glyphs)).hex().encode()
    content = b"".join(reversed(drawn)) if from_the_right else whole
    return assembled(content, font, objects=[stream(f"{mapping}endbfchar endcmap".encode())])


def picture(*texts):
    image = Image.new("RGB", (420, 40 + 36 * len(texts)), "white")
    for n, text in enumerate(texts):
        ImageDraw.Draw(image).text((20, 20 + 36 * n), text, "black", ImageFont.load_default(24))
    return image


def encoded(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def scanned(image):
    """A page's content. It fills a page of the size `STRIP`, which is quick to read."""
    start = b"q 612 0 0 110 0 0 cm BI /W %d /H %d /CS /G /BPC 8 /F /AHx ID " % image.size
    return start + image.convert("L").tobytes().hex().encode() + b"> EI Q "


STRIP = b"/CropBox[0 0 612 110]"
