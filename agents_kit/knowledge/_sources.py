"""From what a caller names to the documents behind it. Everything here blocks."""

import hashlib
import json
import os
import re
import stat
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from _kit_core.errors import InvalidInputError, NotFoundError
from agents_kit._files.system import system
from agents_kit._files.walk import walk_files
from agents_kit._values.knowledge import KnowledgeSource, Source
from agents_kit.knowledge.reading import Document, read_document, reader_version
from agents_kit.knowledge.reading._refusals import check_file_size

_MARKDOWN_HEADING = re.compile(r"^#{1,6} \S", re.MULTILINE)
_OFFICE_LOCK_PREFIX = "~$"
_HIDDEN_ON_WINDOWS = frozenset({"thumbs.db", "desktop.ini"})


@dataclass(slots=True, kw_only=True)
class Input:
    """A source that has been found but not read."""

    source_id: str
    """In a folder, the POSIX path under it. That of a subfolder which could not be listed ends in a slash."""
    content: Path | bytes | str
    metadata: Mapping[str, Any] = field(default_factory=dict)
    title: str | None = None
    media_type: str | None = None
    encoding: str | None = None
    error: str | None = None
    folder: Path | None = None
    """The folder in whose walk it was found."""
    is_named_by_file: bool = False

    def read(self) -> bytes:
        if self.error:
            raise InvalidInputError(self.error)
        if isinstance(self.content, Path):
            return _read_file(system.for_system(self.content))
        return self.content.encode() if isinstance(self.content, str) else self.content

    def fingerprint(self, data: bytes) -> str:
        """Changes whenever the source's passages might. Contents are compared, since file times can lie."""
        name, media_type = self._name_and_type()
        version = reader_version(data, name=name, media_type=media_type)
        settings = [version, self.title, self.media_type, self.encoding, self.metadata]
        hasher = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        hasher.update(data)
        return hasher.hexdigest()[:32]

    def parse(self, data: bytes) -> Document:
        name, media_type = self._name_and_type()
        encoding = "utf-8" if isinstance(self.content, str) else self.encoding
        return read_document(data, name=name, media_type=media_type, encoding=encoding)

    def _name_and_type(self) -> tuple[str, str | None]:
        if not isinstance(self.content, str):
            return self.content.name if isinstance(self.content, Path) else self.source_id, self.media_type
        # Text is already extracted, even if its id ends in ".pdf". In code, "# " starts a comment.
        maybe_markdown = PurePosixPath(self.source_id).suffix.lower() in ("", ".md", ".markdown")
        kind = "text/markdown" if maybe_markdown and _MARKDOWN_HEADING.search(self.content) else "text/plain"
        return "text", self.media_type or kind


def find_inputs(
    sources: Source | Iterable[Source],
    *,
    skip: Sequence[Path],
    metadata: Mapping[str, Any],
    encoding: str | None,
) -> list[Input]:
    """List the sources. A wrong path or a repeated id raises, before anything has changed."""
    single = isinstance(sources, str | bytes | os.PathLike | KnowledgeSource | Mapping)
    inputs: dict[str, Input] = {}
    for source in [sources] if single or not isinstance(sources, Iterable) else sources:
        for found in _inputs_of(source, skip):
            if inputs.setdefault(found.source_id, found) is not found:
                raise InvalidInputError(
                    f"Two sources have the id {found.source_id!r}.",
                    "Rename one, ingest the folder that holds both, or give each its own collection.",
                )
            found.metadata = {**metadata, **found.metadata}
            found.encoding = found.encoding or encoding
    return list(inputs.values())


def possible_ids(inputs: Sequence[Input]) -> set[str]:
    """The ids that these sources may be stored under. macOS often spells an accent as a second character."""
    names = [source.source_id for source in inputs if source.is_named_by_file]
    forms = {unicodedata.normalize(form, name) for name in names for form in ("NFC", "NFD")}
    return forms | {source.source_id for source in inputs}


def keep_stored_ids(inputs: Sequence[Input], stored: Collection[str]) -> None:
    """A file whose name differs from a stored id only in how its accents are spelled takes that id."""
    unclaimed = set(stored) - {source.source_id for source in inputs}
    by_composed_form = {unicodedata.normalize("NFC", id): id for id in sorted(unclaimed)}
    for source in inputs:
        if source.is_named_by_file and source.source_id not in stored:
            composed = unicodedata.normalize("NFC", source.source_id)
            source.source_id = by_composed_form.pop(composed, source.source_id)


def _inputs_of(source: object, skip: Sequence[Path]) -> Iterator[Input]:
    if isinstance(source, KnowledgeSource):
        content = _existing(source.path) if source.path else source.data or source.text or ""
        fields = {name: getattr(source, name) for name in ("title", "media_type", "encoding", "metadata")}
        yield Input(source_id=source.source_id, content=content, **fields)
    elif not isinstance(source, str | os.PathLike):
        raise InvalidInputError(f"A source is a path or a KnowledgeSource, not {type(source).__name__}.")
    elif not (path := _existing(source)).is_dir():
        yield Input(source_id=_storable(path.name), content=path, is_named_by_file=True)
    elif files := list(_files_in(path, skip)):
        yield from files
    else:
        raise InvalidInputError(
            f"The folder {path} has no files to read (hidden and ignored ones are skipped).",
            "Check the path, or ingest an empty list to clear the collection.",
        )


def _files_in(folder: Path, skip: Sequence[Path]) -> Iterator[Input]:
    """A folder's files in a stable order, without the ignored, hidden and special ones."""
    for relative, path, status, _ in walk_files(folder, skip=skip):
        if path.name.startswith(_OFFICE_LOCK_PREFIX) or path.name.lower() in _HIDDEN_ON_WINDOWS:
            continue
        found = Input(source_id=_storable(relative), content=path, folder=folder, is_named_by_file=True)
        if isinstance(status, OSError):
            found.error = f"It cannot be read ({status.strerror}). Check that it exists, and its permissions."
        yield found


def _storable(name: str) -> str:
    """A name that is not UTF-8 could not be stored."""
    return os.fsencode(name).decode("utf-8", "backslashreplace")


def _existing(given: str | os.PathLike[str]) -> Path:
    name = os.path.expanduser(given)  # noqa: PTH111 - Path("") would be the current folder.
    if not os.path.exists(name):  # noqa: PTH110 - Path.exists raises on a name that is too long.
        raise NotFoundError(
            f"The path {name[:200]!r} does not exist.", "Check it, or wrap text in KnowledgeSource(text=...)."
        )
    return Path(name).absolute()


def _read_file(path: Path) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InvalidInputError("It is not a regular file.", "Name a file or a folder.")
        check_file_size(status.st_size)
        return path.read_bytes()
    except OSError as error:
        raise InvalidInputError(
            f"It cannot be read ({error.strerror}).",
            "Check its permissions, and that no program has it locked.",
        ) from error
