"""Parsing the XML inside documents."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from lxml import etree
from lxml.etree import Element

from agents_kit.knowledge.reading._refusals import MAX_DEPTH, check_tag_count, too_deep

_TOO_DEEP = "/*" * (MAX_DEPTH + 1)


def parse_xml(xml: bytes) -> Element:
    """Entities are not resolved, so a document can neither name other files nor multiply itself."""
    check_tag_count(xml.count(b"<"))
    # Without `huge_tree`, one picture in a flat OpenDocument file would be too long a text.
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True, huge_tree=True)
    with _depth_errors():
        root = etree.fromstring(xml.lstrip(b" \t\r\n"), parser)
    if root.xpath(_TOO_DEEP):
        raise too_deep()
    return root


def stream_xml(stream: IO[bytes], name: str) -> Iterator[Element]:
    """The elements with this name in any namespace. Each is forgotten when the next is taken."""
    with _depth_errors():
        for _, element in etree.iterparse(stream, tag=f"{{*}}{name}", resolve_entities=False):
            yield element
            element.clear()
            while element.getprevious() is not None and (parent := element.getparent()) is not None:
                del parent[0]


@contextmanager
def _depth_errors() -> Iterator[None]:
    try:
        yield
    except etree.XMLSyntaxError as error:
        if "Excessive depth" in str(error):
            raise too_deep() from None
        raise


def local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def attribute(element: Element | None, name: str) -> str | None:
    """An attribute in whatever namespace."""
    items = () if element is None else element.items()
    return next((value for key, value in items if key.rpartition("}")[2] == name), None)


def outermost(parent: Element, *tags: str) -> Iterator[Element]:
    """Descendants with these tags, through wrappers such as content controls but not within each other."""
    for child in parent:
        if (tag := child.tag) in tags:
            yield child
        elif not str(tag).endswith("Pr") and len(child):  # Most of an Office file is such properties.
            yield from outermost(child, *tags)
