"""The `agents-kit` command.

Each command has a module, listed below. Those modules import click and little else at the top, and the
kit inside their functions, so that `--help` is instant.
"""

import click

from agents_kit.cli._chat import chat
from agents_kit.cli._decisions import approve, deny, pending
from agents_kit.cli._exits import KitGroup
from agents_kit.cli._history import history, sql
from agents_kit.cli._inspect import inspect
from agents_kit.cli._jobs import jobs
from agents_kit.cli._knowledge import ask, ingest, search
from agents_kit.cli._logins import login, logout
from agents_kit.cli._maintenance import backup, doctor
from agents_kit.cli._mcp import mcp
from agents_kit.cli._worker import serve, worker

__all__ = ["main"]


@click.group(
    cls=KitGroup,
    commands=[
        approve,
        ask,
        backup,
        chat,
        deny,
        doctor,
        history,
        ingest,
        inspect,
        jobs,
        login,
        logout,
        mcp,
        pending,
        search,
        serve,
        sql,
        worker,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="agents-kit")
def main() -> None:
    """Durable agents, from the terminal."""
