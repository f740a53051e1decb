"""The one place where an error becomes a line on stderr and an exit code."""

from typing import Any

import click

from _kit_core import errors
from agents_kit.cli._output import notice

_FAILED = 1
_INTERRUPTED = 130
_CODES: dict[type[errors.KitError], int] = {
    errors.InvalidConfigError: 2,  # As click does for a wrong argument.
    errors.InvalidInputError: 2,
    errors.NotFoundError: 3,
    errors.BusyError: 4,
    errors.ConflictError: 4,
}
# The kit words its remedies for Python.
_REMEDIES = {
    "call rebuild_knowledge()": "add --rebuild",
    "Call rebuild_knowledge()": "Add --rebuild",
    "rebuild_knowledge()": "ask --rebuild",
    "embedder=None": "--embedder none",
}


class KitGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # The reader has left, as `head` does; click ends quietly.
        except (errors.KitError, OSError) as error:
            notice(f"Error: {_for_the_shell(str(error))}", style="red")
            ctx.exit(next((code for kind, code in _CODES.items() if isinstance(error, kind)), _FAILED))
        except KeyboardInterrupt:
            notice("Interrupted.")
            ctx.exit(_INTERRUPTED)


def _for_the_shell(message: str) -> str:
    for in_python, in_shell in _REMEDIES.items():
        message = message.replace(in_python, in_shell)
    return message
