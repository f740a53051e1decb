"""The one place where an error becomes a line on stderr and an exit code."""

from typing import Any

import click

from _kit_core import errors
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
# The kit words its remedies for Python.
_REMEDIES = {
    "rebuild_knowledge()": "agents-kit ingest --rebuild",
    "embedder=None": "--embedder none",
    "Pass knowledge= (a folder or an s3:// URL) to open_agent, or call with_knowledge_database on the "
    "builder": "Name its folder or s3:// URL with --knowledge",
    "Check it, or wrap text in KnowledgeSource(text=...)": "Check it",
    ", or ingest an empty list to clear the collection": "",
    "ToolSelection.NONE": "--no-tools",
    'give the workspace sandbox="full_access"': "chat with --sandbox full_access",
    "Leave out files=True": "Add the word `chat` to leave the files alone",
    "Queue a message with follow_up() or steer(), see pending(), or abort() it": "Wait for it, or use --new",
    "See pending(), then resolve_notification() and resume(); or queue a message with follow_up(); "
    "or abort()": "See agents-kit pending, or use --new",
    "abort() the run": "/abort the run",
    "See pending()": "See agents-kit pending",
}


class KitGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # The reader has left, as `head` does; click ends quietly.
        except (errors.KitError, OSError) as error:
            ctx.exit(report(error, can_rebuild=ctx.invoked_subcommand in ("ask", "ingest")))
        except KeyboardInterrupt:
            notice("Interrupted.")
            ctx.exit(INTERRUPTED)


def report(error: Exception, *, can_rebuild: bool = False) -> int:
    """Show an error, and give its exit code."""
    notice(f"Error: {for_the_shell(str(error), can_rebuild=can_rebuild)}", style="red")
    return next((code for kind, code in _CODES.items() if isinstance(error, kind)), FAILED)


def for_the_shell(message: str, *, can_rebuild: bool = False) -> str:
    rebuild = "add --rebuild" if can_rebuild else "run agents-kit ingest --rebuild on this store"
    remedies = {"call rebuild_knowledge()": rebuild, "Call rebuild_knowledge()": rebuild.capitalize()}
    for in_python, in_shell in (remedies | _REMEDIES).items():
        message = message.replace(in_python, in_shell)
    return message
