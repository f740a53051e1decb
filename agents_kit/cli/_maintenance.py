"""`agents-kit doctor` and `backup`: checking an installation, and copying a live store."""

from dataclasses import asdict

import click

from _kit_core.shell_words import join_words
from agents_kit.cli._exits import FAILED
from agents_kit.cli._options import Place, at_place, json_option
from agents_kit.cli._output import line, notice, write_json

_STYLES = {"ok": None, "note": "yellow", "fail": "red"}


@click.command()
@at_place("store", "folder", "knowledge")
@click.option("--model", metavar="M", help='A "provider/model" to look for on its server.')
@json_option
async def doctor(place: Place, model: str | None, as_json: bool) -> None:
    """Check the installation, store, sandbox, logins and model server.

    Only the server of --model is contacted, or else those whose address is set, as in OLLAMA_HOST.
    The exit code is 1 if a check fails.
    """
    from agents_kit.cli._checks import all_checks

    findings = []
    async for finding in all_checks(place, model):
        findings.append(finding)
        if not as_json:
            line(f"{finding.status:<5} {finding.check}: {finding.detail}", style=_STYLES[finding.status])
            if finding.remedy:
                line(f"      {finding.remedy}", style="dim")
    if as_json:
        write_json([asdict(finding) for finding in findings])
    if any(finding.status == "fail" for finding in findings):
        raise click.exceptions.Exit(FAILED)


@click.command()
@click.argument("destination")
@at_place("store", "folder")
async def backup(place: Place, destination: str) -> None:
    """Copy a live store, as of one moment, to a new folder.

    The copy is a SQLite store with every agent, conversation, job and extracted text. It has no search
    index; `agents-kit ingest --rebuild` makes one without the original files.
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
            notice(f"The search index is not copied. Before searching the copy, run: {join_words(*command)}")
