"""`agents-kit chat`: a conversation in a folder. Only this module loads for `--help`."""

from pathlib import Path
from typing import Any

import click

from agents_kit.cli._options import MODEL_HELP, Place, at_place, place_options

_directory = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command()
@click.argument("folder", required=False, type=click.Path(path_type=Path))
@click.option("--model", metavar="M", help=f"{MODEL_HELP}  [default: the last one, or local]")
@at_place("store", "agent", "workspace")
@click.option("--conversation", metavar="NAME", help="The one to continue or start.  [default: the latest]")
@click.option("--new", is_flag=True, help="Start a new conversation.")
@click.option("--no-tools", is_flag=True, help="Only talk: no files are read and no commands run.")
@click.option("--confirm", is_flag=True, help="Ask before every tool call.")
@click.option(
    "--sandbox",
    type=click.Choice(["read_only", "workspace_write", "full_access"]),
    help="What tools may do. It is kept for the workspace.  [at first: workspace_write]",
)
@click.option("--network/--no-network", default=None, help="Let sandboxed commands use the network.")
@click.option("--skills", type=_directory, multiple=True, help="Beside those in .agents/skills.")
@click.option("--templates", type=_directory, multiple=True, help="Beside those in .agents/prompts.")
@place_options("knowledge", "embedder")
async def chat(place: Place, **options: Any) -> None:
    """Talk to an agent that can work on a folder's files.

    FOLDER is the current one by default. Type while the agent works to steer it, Ctrl-C to abort the run,
    and /help for commands. A later chat continues where this one stopped. Piped lines are taken in turn.
    """
    place.require_folder()
    from agents_kit.cli._chat._session import Options, start

    if code := await start(place, Options(**options)):
        raise click.exceptions.Exit(code)
