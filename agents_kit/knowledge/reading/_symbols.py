"""Fonts that draw Greek letters and signs for other characters, so that "5 mg" shows as "5 μg"."""

_SYMBOL_FONT = str.maketrans(
    "ABCDEFGHIKLMNOPQRSTUWXYZabcdefghiklmnopqrstuwxyz£¥¬®°±³´¶·¸¹»Öå",
    "ΑΒΧΔΕΦΓΗΙΚΛΜΝΟΠΘΡΣΤΥΩΞΨΖαβχδεφγηικλμνοπθρστυωξψζ≤∞←→°±≥×∂•÷≠≈√∑",
)
_WINGDINGS = dict(zip("ûüýþo¨àèJL", "✗✓☒☑☐☐→→☺☹", strict=True))
# Office may store such a font's characters in this private range.
_WITHOUT_OFFSET = {0xF000 + code: code for code in range(256)}


def symbol_font_text(text: str) -> str:
    return text.translate(_WITHOUT_OFFSET).translate(_SYMBOL_FONT)


def symbol(character: str, font: str) -> str | None:
    """What a font draws for a character, if that is known."""
    if font == "Symbol":
        return symbol_font_text(character)
    character = character.translate(_WITHOUT_OFFSET)
    if font == "Wingdings":
        return _WINGDINGS.get(character)
    return None if "dings" in font else character
