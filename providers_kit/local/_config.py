"""The settings of `model="local"`."""

import os
from pathlib import Path
from typing import Any, Literal

import platformdirs
from pydantic import Field, field_validator, model_validator

from _kit_core.values import Coerced, Config, Items, StrPath, default

ProgramSource = Literal["running", "path", "conda", "archive"]
ModelSource = Literal["installed", "library", "huggingface"]

_VARIABLES = {
    "program_sources": "AGENTS_KIT_LOCAL_PROGRAM_SOURCES",
    "model_sources": "AGENTS_KIT_LOCAL_MODEL_SOURCES",
    "library_model": "AGENTS_KIT_LOCAL_LIBRARY_MODEL",
    "archive_url": "AGENTS_KIT_LOCAL_ARCHIVE_URL",
    "cache": "AGENTS_KIT_CACHE",
}


class LocalConfig(Config):
    """Where the Ollama program and its model come from. A field left out is read from its variable."""

    program_sources: Items[ProgramSource] = default(("running", "path", "conda", "archive"))
    """Tried in order. `AGENTS_KIT_LOCAL_PROGRAM_SOURCES`, with commas between. On Windows and macOS,
    "conda" and "archive" download nothing unless you name them."""
    model_sources: Items[ModelSource] = default(("installed", "library", "huggingface"))
    """Tried in order. `AGENTS_KIT_LOCAL_MODEL_SOURCES`, with commas between."""
    library_model: str = Field(default="qwen3:4b-instruct", min_length=1)
    """What to pull from Ollama's library. `AGENTS_KIT_LOCAL_LIBRARY_MODEL`."""
    archive_url: str | None = Field(default=None, pattern=r"^https?://", repr=False)
    """A mirror's address of the release archive for this system. `AGENTS_KIT_LOCAL_ARCHIVE_URL`. It ends in
    `#sha256=CHECKSUM`, or has the release's `sha256sum.txt` beside it."""
    cache: Coerced[Path, StrPath] = Field(
        default_factory=lambda: default(platformdirs.user_cache_path("agents-kit", appauthor=False))
    )
    """The folder for what is downloaded. `AGENTS_KIT_CACHE`."""

    @model_validator(mode="before")
    @classmethod
    def _fill_from_environment(cls, given: dict[str, Any]) -> dict[str, Any]:
        found = {field: os.environ.get(name, "").strip() for field, name in _VARIABLES.items()}
        return {field: value for field, value in found.items() if value} | given

    @field_validator("program_sources", "model_sources", mode="before")
    @classmethod
    def _split(cls, sources: Any) -> Any:
        if isinstance(sources, str):
            sources = sources.lower().replace(",", " ").split()
        if not sources:
            raise ValueError("name at least one source")
        return sources

    @field_validator("cache")
    @classmethod
    def _anchor(cls, cache: Path) -> Path:
        return cache.expanduser().absolute()
