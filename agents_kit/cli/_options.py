"""Options that several commands share."""

from typing import Any

import click

model = click.option(
    "--model",
    metavar="M",
    default="local",
    show_default=True,
    help='"provider/model", such as ollama/qwen3, or "local", which sets up an Ollama and a model.',
)
store = click.option("--store", metavar="DIR", help="Where the agent keeps its index and conversations.")
embedder = click.option(
    "--embedder",
    metavar="E",
    help='"ollama/NAME", "openai/NAME", or "none" for text search alone.  [default: in process]',
)


def embedder_keywords(choice: str | None) -> dict[str, Any]:
    """What `--embedder` means to `open_agent`, where no embedder and the default one are different things."""
    if choice is None:
        return {}
    return {"embedder": None if choice.lower() == "none" else choice}
