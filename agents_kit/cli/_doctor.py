"""`agents-kit doctor`: what works here, and how to mend what does not."""

import click

from agents_kit.cli import _options
from agents_kit.cli._exits import FAILED
from agents_kit.cli._output import line, write_json
from agents_kit.cli._place import Place

_STYLES = {"ok": None, "note": "yellow", "fail": "red"}


@click.command()
@_options.store
@_options.folder
@_options.knowledge
@click.option("--model", metavar="M", help='A "provider/model" to look for on its server.')
@_options.as_json
@_options.at_place
async def doctor(place: Place, model: str | None, as_json: bool) -> None:
    """Check the installation, store, sandbox and model server.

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
        write_json([finding._asdict() for finding in findings])
    if any(finding.status == "fail" for finding in findings):
        raise click.exceptions.Exit(FAILED)
