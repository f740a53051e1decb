"""A Markdown extension for links that leave docs/: they work on a git host, but not on the site."""

import posixpath
from xml.etree.ElementTree import Element, SubElement

from markdown import Extension, Markdown
from markdown.treeprocessors import Treeprocessor
from zensical.extensions.context import ContextPreprocessor


class OutsideLinks(Treeprocessor):
    """Turns such a link into its text, followed by the file's path in the repository."""

    def run(self, root: Element) -> None:
        for link in list(root.iter("a")):
            if path := self._outside(link.get("href", "")):
                link.tag, link.attrib = "span", {"title": "In the repository"}
                if path not in "".join(link.itertext()):
                    note = SubElement(link, "span")
                    note.text, code = " (", SubElement(note, "code")
                    code.text, code.tail = path, ")"

    def _outside(self, address: str) -> str | None:
        context = ContextPreprocessor.from_markdown(self.md)
        if context is None or not address.startswith("../"):
            return None
        folder = posixpath.dirname(f"docs/{context.page.path}")
        path = posixpath.normpath(f"{folder}/{address.partition('#')[0]}")
        return None if path.startswith("docs/") else path


class OutsideLinksExtension(Extension):
    def extendMarkdown(self, md: Markdown) -> None:  # noqa: N802
        # After the inline pass, at 20, which makes the links.
        md.treeprocessors.register(OutsideLinks(md), "outside_links", 15)
