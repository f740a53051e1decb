"""Options that several commands share, and the store and workspace that they stand for."""

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce, wraps
from pathlib import Path
from typing import Any

import click

from _kit_core.errors import InvalidInputError, NotFoundError
from agents_kit.cli._output import show_warnings

LOCAL_BUDGET = 600  # Tokens of passages. A CPU reads some 40 a second.
MODEL_HELP = '"provider/model", such as ollama/qwen3, or "local", which sets up an Ollama and a model.'

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_PLACE_OPTIONS = {
    "store": click.option(
        "--store",
        metavar="DIR|URL",
        envvar="AGENTS_KIT_STORE",
        help="A store's folder or postgresql:// URL.  [default: $AGENTS_KIT_STORE, or the folder's own]",
    ),
    "folder": click.option(
        "--folder",
        metavar="DIR",
        type=click.Path(path_type=Path),
        help="The folder whose store and workspace are meant.  [default: the current one]",
    ),
    "agent": click.option("--agent", metavar="NAME", help="A name or id, if the store has several agents."),
    "workspace": click.option("--workspace", metavar="NAME", help="A name or id, if there are several."),
    "knowledge": click.option(
        "--knowledge", metavar="DIR|URL", help="The search index's folder or URL, if not in the store."
    ),
    "embedder": click.option(
        "--embedder",
        metavar="E",
        help='"default" (in process), "ollama/NAME", "openai/NAME", or "none" for text search alone.  '
        "[default: the one that made the index]",
    ),
}
STORE_OPTIONS = ("store", "folder", "agent", "knowledge", "embedder")
"""Those that say what to open, which a MODULE:FACTORY decides by itself."""
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


@dataclass(frozen=True)
class Place:
    """Where a command works."""

    store: str | None = None
    folder: Path | None = None
    agent: str | None = None
    workspace: str | None = None
    knowledge: str | None = None
    embedder: str | None = None

    @property
    def root(self) -> Path:
        return Path(os.path.realpath(os.path.expanduser(self.folder or ".")))  # noqa: PTH111

    @property
    def location(self) -> str:
        """The store that was named, or else the folder's own."""
        from platformdirs import user_data_path

        if self.store is not None:
            return self.store
        return str(user_data_path("agents-kit", appauthor=False) / "folders" / name_for(self.root))

    def require_folder(self) -> None:
        if not self.root.exists():
            raise NotFoundError(f"The folder {self.folder} does not exist.", "Check the path.")
        if not self.root.is_dir():
            raise InvalidInputError(f"{self.folder} is a file.", "Name the folder that holds it.")


def name_for(root: Path) -> str:
    """A name that people can recognise, and that two folders never share."""
    label = re.sub(r"\W+", "-", root.name)[:40]
    return f"{label}-{hashlib.sha256(os.fsencode(str(root))).hexdigest()[:12]}"


def place_options(*names: str) -> _Decorator:
    """Add the options that set these fields of a `Place`."""
    return lambda command: reduce(lambda inner, name: _PLACE_OPTIONS[name](inner), reversed(names), command)


def first_given(*names: str) -> str | None:
    """The first of these options that the command line gives. One from the environment does not count."""
    source_of = click.get_current_context().get_parameter_source
    return next((name for name in names if source_of(name) is click.core.ParameterSource.COMMANDLINE), None)


def at_place(*names: str) -> _Decorator:
    """Add these options to an async command, and run it with its `Place` as the first argument."""

    def decorate(command: Callable[..., Any]) -> Callable[..., None]:
        @wraps(command)
        def run(**options: Any) -> None:
            import asyncio

            place = Place(**{name: options.pop(name, None) for name in _PLACE_OPTIONS})
            show_warnings()
            asyncio.run(command(place, **options))

        return place_options(*names)(run)

    return decorate
