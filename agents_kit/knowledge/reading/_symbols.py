"""Fonts that draw Greek letters and signs for other characters, so that "5 mg" shows as "5 μg"."""

from agents_kit.knowledge.reading._warnings import Omissions

_SYMBOL_FONT = str.maketrans(
    "ABCDEFGHIKLMNOPQRSTUWXYZabcdefghiklmnopqrstuwxyz£¥¬®°±³´¶·¸¹»Öå",
    "ΑΒΧΔΕΦΓΗΙΚΛΜΝΟΠΘΡΣΤΥΩΞΨΖαβχδεφγηικλμνοπθρστυωξψζ≤∞←→°±≥×∂•÷≠≈√∑",
)
_WINGDINGS = dict(zip("ûüýþo¨qàèJL§Øl", "✗✓☒☑☐☐☐→→☺☹▪➢●", strict=True))
# Office may store such a font's characters in this private range.
_WITHOUT_OFFSET = {0xF000 + code: code for code in range(256)}


def drawn_text(text: str, font: str, omissions: Omissions | None = None) -> str:
    """What a font draws for a text. A sign that is not known becomes a space."""
    if font == "Symbol":
        return text.translate(_WITHOUT_OFFSET).translate(_SYMBOL_FONT)
    if not font.startswith(("Wingdings", "Webdings")):
        return text
    known = _WINGDINGS if font == "Wingdings" else {}
    signs = [c if c.isspace() or ord(c) > 255 else known.get(c) for c in text.translate(_WITHOUT_OFFSET)]
    if omissions:
        omissions.add("symbol", signs.count(None))
    return "".join(sign or " " for sign in signs)
