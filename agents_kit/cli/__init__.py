"""The `agents-kit` command.

Each command has a module, listed below. Those modules import click and little else at the top, and the
kit inside their functions, so that `--help` is instant.
"""

import click

from agents_kit.cli._ask import ask
from agents_kit.cli._exits import KitGroup
from agents_kit.cli._unattended import serve, worker

__all__ = ["main"]


@click.group(
    cls=KitGroup, commands=[ask, serve, worker], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="agents-kit")
def main() -> None:
    """Durable agents, from the terminal."""
