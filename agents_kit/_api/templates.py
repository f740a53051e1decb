"""Prompt templates: Markdown files with placeholders for arguments."""

import asyncio
import re
from pathlib import Path

from _kit_core.values import Value
from agents_kit._files.front_matter import existing_folder, read_front_matter

_PLACEHOLDER = re.compile(r"\$(?:(?P<index>[1-9]\d*)|@|ARGUMENTS\b|\{@:(?P<start>\d+)(?::(?P<count>\d+))?\})")


class PromptTemplate(Value):
    """The text of a prompt, with placeholders for arguments.

    `$1` is the first argument, and `$@` or `$ARGUMENTS` all of them. `${@:2}` is those from the second on,
    and `${@:2:3}` three of those.
    """

    name: str
    """What it is called by. For a file, its name without `.md`."""
    text: str
    """The prompt with its placeholders."""
    description: str = ""
    """What it is for. For a file, the `description` in its front matter, or else its first words."""
    argument_hint: str = ""
    """Tells a person which arguments to give, such as `"[file]"`."""

    def render(self, *arguments: str) -> str:
        """Fill in the placeholders. A missing argument is empty, and no argument is itself expanded."""

        def fill(placeholder: re.Match[str]) -> str:
            start = max(0, int(placeholder["index"] or placeholder["start"] or 1) - 1)
            count = 1 if placeholder["index"] else int(placeholder["count"] or len(arguments))
            return " ".join(map(str, arguments[start : start + count]))

        return _PLACEHOLDER.sub(fill, self.text)


async def load_templates(folder: str | Path) -> dict[str, PromptTemplate]:
    """Read the `.md` files directly in a folder as templates, by their names without the suffix."""

    def load() -> dict[str, PromptTemplate]:
        paths = sorted(existing_folder(folder, "templates").glob("[!.]*.md"))
        return {path.stem: _read_template(path) for path in paths if path.is_file()}

    return await asyncio.to_thread(load)


def _read_template(path: Path) -> PromptTemplate:
    fields, text = read_front_matter(path)
    hint = fields.get("argument-hint") or ""
    if isinstance(hint, list):  # YAML reads `[file]` as a list.
        hint = f"[{', '.join(map(str, hint))}]"
    return PromptTemplate(
        name=path.stem,
        text=text,
        description=str(fields.get("description") or text.partition("\n")[0][:60]),
        argument_hint=str(hint),
    )
