"""The `agents-kit` command.

Each command has a module, listed below. Those modules import click and little else at the top, and the
kit inside their functions, so that `--help` is instant.
"""

import click

from agents_kit.cli._ask import ask
from agents_kit.cli._backup import backup
from agents_kit.cli._chat import chat
from agents_kit.cli._deciding import approve, deny, pending
from agents_kit.cli._doctor import doctor
from agents_kit.cli._exits import KitGroup
from agents_kit.cli._history import history
from agents_kit.cli._knowledge import ingest, search
from agents_kit.cli._sql import sql
from agents_kit.cli._unattended import serve, worker

__all__ = ["main"]


@click.group(
    cls=KitGroup,
    commands=[approve, ask, backup, chat, deny, doctor, history, ingest, pending, search, serve, sql, worker],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="agents-kit")
def main() -> None:
    """Durable agents, from the terminal."""
