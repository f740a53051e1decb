"""Options that several commands share."""

from collections.abc import Callable, Coroutine
from functools import wraps
from pathlib import Path
from typing import Any

import click

from agents_kit.cli._output import show_warnings
from agents_kit.cli._place import Place

LOCAL_BUDGET = 600  # Tokens of passages. A CPU reads some 40 a second.
MODEL_HELP = '"provider/model", such as ollama/qwen3, or "local", which sets up an Ollama and a model.'

store = click.option(
    "--store",
    metavar="DIR|URL",
    envvar="AGENTS_KIT_STORE",
    help="A store's folder or postgresql:// URL.  [default: $AGENTS_KIT_STORE, or the folder's own]",
)
folder = click.option(
    "--folder",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="The folder whose store and workspace are meant.  [default: the current one]",
)
agent = click.option("--agent", metavar="NAME", help="A name or id, if the store has several agents.")
workspace = click.option("--workspace", metavar="NAME", help="A name or id, if there are several.")
knowledge = click.option("--knowledge", metavar="DIR|URL", help="The search index, if not in the store.")
embedder = click.option(
    "--embedder",
    metavar="E",
    help='"default" (in process), "ollama/NAME", "openai/NAME", or "none" for text search alone.  '
    "[default: the one that made the index]",
)
rebuild = click.option(
    "--rebuild", is_flag=True, help="Index the stored text again, as a backup or another embedder needs."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


def at_place(command: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    """Run an async command, with the options that say where it works gathered in its first argument."""

    @wraps(command)
    def run(**options: Any) -> None:
        import asyncio

        given = {name: value for name in Place._fields if (value := options.pop(name, None)) is not None}
        show_warnings()
        asyncio.run(command(Place(**given), **options))

    return run
