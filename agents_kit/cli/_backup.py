"""`agents-kit backup`: a consistent copy of a live store."""

import shlex

import click

from agents_kit.cli import _options
from agents_kit.cli._output import line, notice
from agents_kit.cli._place import Place


@click.command()
@click.argument("destination")
@_options.store
@_options.folder
@_options.at_place
async def backup(place: Place, destination: str) -> None:
    """Copy a live store, as of one moment, to a new folder.

    The copy is a SQLite store with every agent, conversation and extracted text. It has no search index;
    `agents-kit ingest --rebuild` makes one without the original files.
    """
    from agents_kit import AgentStorage
    from agents_kit._store.catalog import Catalog
    from agents_kit.cli._opening import connect

    async with await connect(place) as store:
        await store.backup(destination)
    async with await connect(Place(store=destination)) as copy:
        agents = await AgentStorage(copy).list_agents()
        owners = {head.agent_id for head in await Catalog(copy).heads() if head.passages}
    line(f"Backed up to {destination}.")
    for agent in agents:
        if owners & {None, agent.id}:
            command = ["agents-kit", "ingest", "--rebuild", "--store", destination]
            command += ["--agent", agent.name] if len(agents) > 1 else []
            notice(f"The search index is not copied. Before searching the copy, run: {shlex.join(command)}")
