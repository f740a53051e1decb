"""Equations on one line, as people type them: `(a+1)/b`, `10^-4`, `√(x+1)`."""

from lxml.etree import Element

from agents_kit.knowledge.reading._notation import grouped
from agents_kit.knowledge.reading._xml import local_name

_INVISIBLE_OPERATORS = dict.fromkeys(range(0x2061, 0x2065), " ")


def office_math(element: Element) -> str:
    """The text of an `oMath` element."""
    return " ".join(_office(element).translate(_INVISIBLE_OPERATORS).split())


def math_ml(element: Element) -> str:
    """The text of a `math` element, whether it was parsed as XML or as HTML."""
    return " ".join(_math_ml(element).translate(_INVISIBLE_OPERATORS).split())


def _name(element: Element) -> str:
    return local_name(element).rpartition(":")[2]


def _scripts(lower: str, upper: str) -> str:
    """The space keeps what follows out of the exponent."""
    if upper.strip() in ("∘", "°", "′", "″") and not lower:
        return upper.strip().replace("∘", "°")
    marks = [mark + grouped(text) for mark, text in (("_", lower), ("^", upper)) if text.strip()]
    return "".join(marks) + " " * bool(marks)


def _base(text: str) -> str:
    text = text.strip()
    return text if text.endswith((")", "]", "|")) and text.startswith(("(", "[", "|")) else grouped(text)


def _fraction(above: str, below: str, *, has_bar: bool) -> str:
    return f" {grouped(above)}/{grouped(below)} " if has_bar else f"{above}; {below}"


def _root(radicand: str, degree: str) -> str:
    return f"{_base(radicand)}^(1/{grouped(degree)})" if degree.strip() else f"√({radicand.strip()})"


def _office(element: Element) -> str:
    name = _name(element)
    if name == "t":
        return element.text or ""
    children = [(_name(child), _office(child)) for child in element if not _name(child).endswith("Pr")]
    part = dict.fromkeys(("e", "sub", "sup", "num", "den", "deg", "lim", "fName"), "") | dict(children)
    texts = [text for _, text in children]
    return _office_layout(element, part, texts) or "".join(texts)


def _office_layout(element: Element, part: dict[str, str], texts: list[str]) -> str | None:
    base, scripts = part["e"], _scripts(part["sub"], part["sup"])
    match _name(element):
        case "f":
            return _fraction(part["num"], part["den"], has_bar=_option(element, "type", "") != "noBar")
        case "sSup" | "sSub" | "sSubSup":
            return _base(base) + scripts
        case "sPre":
            return f" {scripts}{base}"
        case "rad":
            return _root(base, part["deg"])
        case "nary":
            return f"{_option(element, 'chr', '∫')}{scripts}{base}"
        case "d":
            inner = _option(element, "sepChr", "|").join(map(str.strip, texts))
            return _option(element, "begChr", "(") + inner + _option(element, "endChr", ")")
    return _office_decoration(element, part, texts)


def _office_decoration(element: Element, part: dict[str, str], texts: list[str]) -> str | None:
    match _name(element):
        case "func":
            return f" {part['fName'].strip()} {_base(part['e'])} "
        case "limLow":
            return _base(part["e"]) + _scripts(part["lim"], "")
        case "limUpp":
            return _base(part["e"]) + _scripts("", part["lim"])
        case "acc" | "bar" as name:
            return _base(part["e"]) + _option(element, "chr", "\u0302" if name == "acc" else "\u0305")
        case "m" | "eqArr" | "oMathPara":
            return "; ".join(texts)
        case "mr":
            return ", ".join(texts)
    return None


def _option(element: Element, name: str, default: str) -> str:
    found = element.find(f"{{*}}{_name(element)}Pr/{{*}}{name}")
    return default if found is None else str(next(iter(found.attrib.values()), ""))


def _math_ml(element: Element) -> str:
    name = _name(element)
    if name in ("annotation", "annotation-xml", "mphantom"):
        return ""
    texts = [_math_ml(child) for child in element]
    if name == "mfenced":
        return element.get("open", "(") + ", ".join(texts) + element.get("close", ")")
    if name == "mfrac" and len(texts) == 2:
        return _fraction(*texts, has_bar=element.get("linethickness") not in ("0", "0pt", "0px", "0em"))
    if name == "mi" and len(element.text or "") > 1:  # A function's name, such as sin.
        return f" {element.text} "
    separator = {"mtable": "; ", "mtr": ", ", "mmultiscripts": " "}.get(name, "")
    return _math_ml_layout(name, texts) or (element.text or "").strip("\n\t ") + separator.join(texts)


def _math_ml_layout(name: str, texts: list[str]) -> str | None:
    match name, texts:
        case "msup" | "mover", [base, upper]:
            return _base(base) + _scripts("", upper)
        case "msub" | "munder", [base, lower]:
            return _base(base) + _scripts(lower, "")
        case "msubsup" | "munderover", [base, lower, upper]:
            return _base(base) + _scripts(lower, upper)
        case "mroot", [radicand, degree]:
            return _root(radicand, degree)
        case "msqrt", _:
            return _root("".join(texts), "")
    return None
