"""`agents-kit jobs`. Only `start` and `wait` run anything, since only they are given the program."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import click

from _kit_core.errors import ConflictError, InvalidInputError
from agents_kit.cli._options import Place, at_place, json_option
from agents_kit.cli._output import line, notice

if TYPE_CHECKING:
    from agents_kit import Agent, Job

_job = click.argument("job")
_target = click.argument("target", metavar="MODULE:FACTORY")
_in_store = at_place("store", "folder", "agent", "workspace")
_STATUSES = ("running", "waiting", "interrupted", "blocked", "completed", "failed", "cancelled")


@click.group()
def jobs() -> None:
    """Start, inspect and steer the jobs of workflows.

    JOB is a name or an id.
    """


@jobs.command("list")
@_in_store
@click.option("--status", type=click.Choice(_STATUSES), multiple=True, help="Only these. It can be repeated.")
@json_option
async def list_jobs(place: Place, status: tuple[str, ...], as_json: bool) -> None:
    """List the jobs, oldest first in each workspace."""
    from agents_kit.cli._job_finding import all_jobs
    from agents_kit.cli._job_showing import show_list

    found = [(info, names) for info, names in await all_jobs(place) if info.status in (status or _STATUSES)]
    show_list(found, as_json=as_json)


@jobs.command()
@_job
@_in_store
@json_option
async def show(place: Place, job: str, as_json: bool) -> None:
    """Show a job with its steps."""
    from agents_kit.cli._job_finding import stored_job
    from agents_kit.cli._job_showing import show_job

    async with stored_job(place, job) as found:
        info = await found.job.info()
    show_job(info, found.names, as_json=as_json)


@jobs.command()
@_job
@click.argument("name")
@click.argument("payload", default="null")
@_in_store
@click.option("--idempotency-key", metavar="KEY", help="A second signal with this key is dropped.")
async def signal(place: Place, job: str, name: str, payload: str, idempotency_key: str | None) -> None:
    """Store a signal for a job. PAYLOAD is JSON."""
    from agents_kit.cli._job_finding import stored_job

    value = _from_json(payload, "The payload")
    async with stored_job(place, job) as found:
        if not await found.job.signal(name, value, idempotency_key=idempotency_key):
            raise ConflictError(f"The job {found.name!r} has ended, and takes no more signals.")
    line(f"Sent {name} to {found.name}.")


@jobs.command()
@_job
@_in_store
async def cancel(place: Place, job: str) -> None:
    """End a job for good, in whichever process it is."""
    from agents_kit.cli._job_finding import stored_job

    async with stored_job(place, job) as found:
        await found.job.cancel()
        status = (await found.job.info()).status
    if status != "cancelled":
        raise ConflictError(f"The job {found.name!r} has already {status}.")
    line(f"Cancelled {found.name}.")


@jobs.command()
@_job
@_in_store
async def retry(place: Place, job: str) -> None:
    """Have a job run what failed again.

    This only records. The job goes on in its program, a worker or `jobs wait`.
    """
    from agents_kit.cli._job_finding import stored_job
    from agents_kit.cli._job_showing import GOES_ON

    async with stored_job(place, job) as found:
        if (status := (await found.job.info()).status) not in ("failed", "completed", "cancelled"):
            raise ConflictError(f"The job {found.name!r} is {status}, so there is nothing to retry.")
        await found.job.retry()
    line(f"{found.name} will be retried.")
    notice(GOES_ON)


@jobs.command()
@_job
@_in_store
async def delete(place: Place, job: str) -> None:
    """Cancel a job and erase it, with the conversations that it made."""
    from agents_kit.cli._job_finding import stored_job

    async with stored_job(place, job) as found:
        report = await found.workspace.delete_job(found.id)
    line(f"Deleted {found.name}.")
    for id, cause in report.left.items():
        notice(f"{id} is not erased yet. {cause}", style="yellow")


@jobs.command()
@_target
@click.argument("workflow")
@click.argument("args", metavar="[ARG]...", nargs=-1)
@click.option("--name", metavar="NAME", help="The job's name. If there is such a job, it is resumed.")
@click.option("--workspace", metavar="NAME", default="default", show_default=True, help="It is made if new.")
@json_option
def start(
    target: str, workflow: str, args: tuple[str, ...], name: str | None, workspace: str, as_json: bool
) -> None:
    """Start a job, run it to its end, and print its result.

    FACTORY is as for `worker`, and its agent has WORKFLOW in workflows=. Each ARG is JSON.
    Ctrl-C leaves the job for `jobs wait` or a worker.
    """
    from agents_kit._api.declared import start_declared
    from agents_kit.cli._job_running import run_job

    values = [_from_json(text, f"Argument {number}") for number, text in enumerate(args, 1)]

    async def begin(agent: Agent) -> Job[Any]:
        job = await start_declared(await agent.workspace(workspace), workflow, values, name)
        notice(f"The job is {job.name}.")
        return job

    run_job(target, begin, as_json=as_json)


@jobs.command()
@_target
@_job
@click.option("--workspace", metavar="NAME", help="A name or id, if several have such a job.")
@json_option
def wait(target: str, job: str, workspace: str | None, as_json: bool) -> None:
    """Wait for a job, run it if nobody else does, and print its result.

    FACTORY is as for `worker`.
    """
    from agents_kit.cli._job_finding import job_of_agent
    from agents_kit.cli._job_running import run_job

    run_job(target, lambda agent: job_of_agent(agent, workspace, job), as_json=as_json)


def _from_json(text: str, what: str) -> Any:
    from pydantic_core import from_json

    try:
        return from_json(text.encode(), allow_inf_nan=False)
    except ValueError as error:
        remedy = """Text needs its own quotes, as in '"text"'."""
        if sys.platform == "win32":
            remedy += r' In cmd, where single quotes are plain text, write "\"text\"".'
        raise InvalidInputError(f"{what} is not JSON ({error}).", remedy) from None
