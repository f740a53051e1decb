"""Parsing the XML inside documents."""

from collections.abc import Iterator

from lxml import etree
from lxml.etree import Element


def parse_xml(xml: bytes) -> Element:
    """Entities are not resolved, so a document can neither name other files nor multiply itself."""
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True, huge_tree=True)
    return etree.fromstring(xml.lstrip(b" \t\r\n"), parser)


def local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def attribute(element: Element | None, name: str) -> str | None:
    """An attribute in whatever namespace."""
    items = () if element is None else element.items()
    return next((value for key, value in items if key.rpartition("}")[2] == name), None)


def outermost(parent: Element, *tags: str) -> Iterator[Element]:
    """Descendants with these tags, through wrappers such as content controls but not within each other."""
    for child in parent:
        if child.tag in tags:
            yield child
        elif len(child):
            yield from outermost(child, *tags)
