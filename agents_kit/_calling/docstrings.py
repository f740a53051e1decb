"""Parting a docstring into what it says of each parameter, and the rest as it was written."""

import re
from collections.abc import Collection

_INDENTED = r"(?:\n+[ \t]+.*)"
_TITLES = "Args|Arguments|Parameters|Params|Attributes|Keyword Args|Keyword Arguments|Other Parameters"
_FIELDS = "param|parameter|arg|argument|key|keyword|attribute|type"
# A NumPy section ends at the next title, or at a paragraph that is neither indented nor an entry.
_NUMPY_BODY = r"(?:\n(?!.+\n-{3,})(?!\n[^\s:]+ [^:\n]*$(?!\n[ \t])).*)*"
# The parser drops the text that it does not know, so it is only given the parts that are about parameters.
_PARAMETER_PARTS = [
    ("GOOGLE", rf"^(?:{_TITLES}):[ \t]*(?P<body>{_INDENTED}+)", "Args:"),
    ("NUMPYDOC", rf"^(?:{_TITLES})[ \t]*\n-{{3,}}[ \t]*(?P<body>{_NUMPY_BODY})", "Parameters\n----------"),
    ("REST", rf"^(?P<body>:(?:{_FIELDS}) .*{_INDENTED}*)\n?", ""),
    ("EPYDOC", rf"^(?P<body>@(?:{_FIELDS}) .*{_INDENTED}*)\n?", ""),
]
_EXAMPLES = rf"^Examples?:.*{_INDENTED}*|^Examples?\n-{{3,}}(?:\n(?!.+\n-{{3,}}).*)*|^[ \t]*>>>.*(?:\n.+)*"


def split_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The text without its list of parameters, and the description of each, in any common style."""
    described: dict[str, str] = {}
    for style, pattern, title in _PARAMETER_PARTS:
        for part in list(re.finditer(pattern, text, re.MULTILINE)):
            if (entries := _entries(f"\n{title}{part['body']}", style)) is not None:
                described |= entries
                text = text.replace(part[0], "", 1)
    return _tidy(text), described


def _entries(part: str, style: str) -> dict[str, str] | None:
    """`None` if the part is free text, which then stays in the description."""
    import docstring_parser

    try:
        parsed = docstring_parser.parse(f"Summary.\n{part}", docstring_parser.DocstringStyle[style])
    except docstring_parser.ParseError:
        return None
    return {
        name.strip(" -*`"): item.description
        for item in parsed.params
        if item.description
        for name in item.arg_name.split(",")
    }


def without_parameters(text: str, names: Collection[str]) -> str:
    """The text without the entries for these parameters in free-form lists, or examples that pass them."""
    if not names:
        return text
    name = "|".join(map(re.escape, names))
    entry = rf"^([ \t]*)(?:[-*] +)?[`*]*(?:{name})[`*]*(?: *\(.*?\))? *(?::|--? ).*(?:\n\1[ \t]+.*)*\n?"
    return _tidy(re.sub(f"{entry}|{_EXAMPLES}", "", text, flags=re.MULTILINE))


def _tidy(text: str) -> str:
    return re.sub(r"\n\s*\n\s*\n", "\n\n", text).strip()
