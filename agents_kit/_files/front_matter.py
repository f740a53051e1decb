"""Markdown files that begin with YAML, as skills, prompt templates and some documents do."""

import re
from pathlib import Path
from typing import Any

from _kit_core.errors import InvalidConfigError, NotFoundError
from agents_kit._files.decoding import decode_text

MAX_FILE_BYTES = 1024 * 1024
# It begins with a field, unless it is empty. Other text between two such lines lies between two rules.
_FRONT_MATTER = re.compile(
    r"\s*---[ \t]*\n(?=(?:(?:#.*| *)\n)* *[\w\"'-]+ *:|---)((?s:.*?))^(?:---|\.\.\.)[ \t]*$", re.MULTILINE
)
_PLAIN_FIELD = re.compile(r"^([\w-]+):[ \t]+(\S.*?)[ \t]*$", re.MULTILINE)


def existing_folder(folder: str | Path, purpose: str) -> Path:
    path = Path(folder).expanduser().resolve()
    if not path.is_dir():
        raise NotFoundError(f"The {purpose} folder {path} does not exist.", "Check the path.")
    return path


def read_text(path: Path) -> str:
    """A small text file in any encoding, with plain line ends."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            raise InvalidConfigError(
                f"{path} is not a file of at most {MAX_FILE_BYTES:,} bytes.", "Split or move it."
            )
        return decode_text(path.read_bytes()).text
    except OSError as error:
        raise InvalidConfigError(
            f"{path} cannot be read ({error.strerror}).", "Check its permissions."
        ) from error


def read_front_matter(path: Path) -> tuple[dict[str, Any], str]:
    """A file's fields, none if it has no front matter, and its body."""
    fields, body = split_front_matter(read_text(path))
    return fields, body.strip()


def split_front_matter(text: str) -> tuple[dict[str, Any], str]:
    """The fields, and the text with its front matter blanked, so that each line keeps its number."""
    if not (match := _FRONT_MATTER.match(text)):
        return {}, text
    import yaml

    try:
        fields = yaml.safe_load(match[1])
    except (yaml.YAMLError, ValueError, RecursionError):
        # People write `description: Use when: ...` or an impossible date, which is not YAML but is clear.
        fields = dict(_PLAIN_FIELD.findall(match[1]))
    return (fields if isinstance(fields, dict) else {}), "\n" * match[0].count("\n") + text[match.end() :]
