"""The one place where an error becomes a line on stderr and an exit code."""

from typing import Any

import click

from _kit_core import errors
from agents_kit.cli._console import prepared_console
from agents_kit.cli._output import notice

FAILED = 1
INTERRUPTED = 130
_CODES: dict[type[errors.KitError], int] = {
    errors.InvalidConfigError: 2,  # As click does for a wrong argument.
    errors.InvalidInputError: 2,
    errors.NotFoundError: 3,
    errors.BusyError: 4,
    errors.ConflictError: 4,
}
# Whole remedies that the kit words for Python, and what the command line says in their place.
_REMEDIES = {
    "Call rebuild_knowledge() to make it again from the stored text.": (
        "{Rebuild} to make it again from the stored text."
    ),
    "Check its location, or call rebuild_knowledge() to make it again from the stored text.": (
        "Check its location, or {rebuild} to make it again from the stored text."
    ),
    "Check that it can be reached and written; if its files are damaged, call rebuild_knowledge().": (
        "Check that it can be reached and written; if its files are damaged, {rebuild}."
    ),
    "If its model has changed, call rebuild_knowledge().": "If its model has changed, {rebuild}.",
    "Open it as before, or call rebuild_knowledge() to index it again.": (
        "Open it as before, or {rebuild} to index it again."
    ),
    "Open the agent with its knowledge= and call recover(), or call rebuild_knowledge() if that index is "
    "gone.": "Open the agent with its knowledge= and call recover(), or {rebuild} if that index is gone.",
    "Check its name and the network, or give OnnxEmbedder a folder, or pass embedder=None for text search "
    "alone.": "Check its name and the network, or pass --embedder none for text search alone.",
    "Pass knowledge= (a folder, or an s3:// or postgresql:// URL) to open_agent, or call "
    "with_knowledge_database on the builder.": "Name its folder or URL with --knowledge.",
    "Name that place with knowledge=. To move the index here, name this database and rebuild it.": (
        "Name that place with --knowledge. To move the index here, name this database and {rebuild}."
    ),
    "Have an administrator provide it (CREATE EXTENSION vector), or name another place with knowledge=.": (
        "Have an administrator provide it (CREATE EXTENSION vector), or name another place with --knowledge."
    ),
    "Check the path, or ingest an empty list to clear the collection.": "Check the path.",
    "Choose a model that has tools, or offer none (ToolSelection.NONE); knowledge works without them.": (
        "Choose a model that has tools{or_none}."
    ),
    "Leave out files=True.": "Add the word `chat` to leave the files alone.",
    "Queue a message with follow_up() or steer(), see pending(), or abort() it.": (
        "Wait for it, or use --new."
    ),
    "See pending(), then resolve_notification() and resume(); or queue a message with follow_up(); "
    "or abort().": "See agents-kit pending, or use --new.",
    "Open the agent with that tool, or abort() the run.": "Open the agent with that tool, or /abort the run.",
    "See pending().": "See agents-kit pending.",
    'Use remember="workspace", or "conversation" for this job.': (
        "Use --remember workspace, or --remember conversation for this job."
    ),
    "See list_jobs().": "See agents-kit jobs list.",
    "Choose another name, or delete_job() that one.": "Choose another --name, or see agents-kit jobs delete.",
}


class KitGroup(click.Group):
    def main(self, *arguments: Any, **options: Any) -> Any:
        with prepared_console():
            # On Windows click would expand *, ~ and %NAME% in every argument, even in a question.
            return super().main(*arguments, **{"windows_expand_args": False, **options})

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # The reader has left, as `head` does; click ends quietly.
        except (errors.KitError, OSError) as error:
            ctx.exit(report(error, ctx.invoked_subcommand))
        except KeyboardInterrupt:
            notice("Interrupted.")
            ctx.exit(INTERRUPTED)


def report(error: Exception, command: str | None) -> int:
    """Show an error, and give its exit code."""
    notice(" ".join(filter(None, ("Error:", *explain(error, command)))), style="red")
    return next((code for kind, code in _CODES.items() if isinstance(error, kind)), FAILED)


def explain(error: Exception, command: str | None) -> tuple[str, str | None]:
    """The cause as it is, since it may quote the user, and the remedy for someone who ran this command."""
    if not isinstance(error, errors.KitError) or not error.remedy:
        return str(error), None
    if error.remedy not in _REMEDIES or command in ("serve", "worker"):  # These run the user's Python.
        return error.cause, error.remedy
    can_rebuild = command in ("ask", "ingest")
    rebuild = "add --rebuild" if can_rebuild else "run agents-kit ingest --rebuild on this store"
    or_none = ", or offer none (--no-tools); knowledge works without them" if command == "chat" else ""
    remedy = _REMEDIES[error.remedy].format(rebuild=rebuild, Rebuild=rebuild.capitalize(), or_none=or_none)
    return error.cause, remedy
