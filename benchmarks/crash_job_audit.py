"""Holding the jobs in the store against the ledger, once the killing is over."""

import asyncio
import time
from collections import Counter, defaultdict
from typing import Any

from crash_audit import ENDED, Row, silent_repeats
from crash_jobs import NOTES, OVER, Dispatcher, order_at
from crash_workload import Site

from agents_kit import Agent
from agents_kit.workflows import JobInfo

Notes = dict[str, list[Row]]


async def audit_jobs(site: Site, patience: float = 60) -> tuple[dict[str, int], dict[str, int]]:
    """Finish every job. Returns what happened, and the faults, which must all be 0."""
    order = order_at(site)
    async with site.agent(workflows=[order]) as agent:
        workspace = await agent.workspace("shop")
        await _finish_jobs(site, agent, Dispatcher(site, agent, workspace, order), patience)
        jobs = {it.id: await (await workspace.get_job(it.id)).info() for it in await workspace.list_jobs()}
        runs = (await agent.sql("SELECT status FROM runs")).to_pylist()
        loose_ends = len(await agent.pending()) + sum(run["status"] not in ENDED for run in runs)
    notes = site.notes()
    gone = _jobs_in(notes["deleting"]) - jobs.keys()
    acknowledged = _acknowledged(notes, jobs, gone)
    outcomes = {(it["job"], it["name"]): it["outcome"] for it in notes["outcome"]}
    counts = {
        "jobs": len(jobs.keys() | _jobs_in(notes["job"])),
        "jobs cancelled": sum(job.status == "cancelled" for job in jobs.values()),
        "jobs deleted": len(gone),
        "jobs retried": len(_jobs_in(notes["retry"])),
        "effects of jobs": len(notes["effect"]),
        "acknowledged records of jobs": len(acknowledged),
        "unknown outcomes of steps": list(outcomes.values()).count("unknown"),
    }
    faults = {
        "acknowledged records of jobs lost": acknowledged.count(False),
        "silent repeats in jobs": silent_repeats(notes["effect"]) + _done_after_its_end(notes),
        "signals or decisions not used once": _misused(notes, jobs),
        "jobs, runs or questions left open": sum(it.status not in OVER for it in jobs.values()) + loose_ends,
        "keys left of deleted jobs": await _remains(site, gone),
        "unexpected errors in jobs": len(notes["error"]) + len(notes["invalid request"]),
    }
    return counts, faults


async def _finish_jobs(site: Site, agent: Agent, dispatcher: Dispatcher, patience: float) -> None:
    """No acknowledged signal is sent again, so a lost one leaves its job open."""
    workspace, deadline = await agent.workspace("shop"), time.monotonic() + patience
    sent = _pairs(site.notes()["signal"])
    for info in await workspace.list_jobs():
        for note in NOTES:
            if (info.id, note) not in sent:
                await dispatcher.signal(await workspace.get_job(info.id), note)
    while time.monotonic() < deadline:
        await agent.recover()
        if not (left := [info for info in await workspace.list_jobs() if info.status not in OVER]):
            return
        for interaction in await agent.pending():
            await dispatcher.approve(interaction)
        for info in left:
            if info.status == "failed":
                await dispatcher.retry(await workspace.get_job(info.id))
        await asyncio.sleep(0.05)


def _jobs_in(notes: list[Row]) -> set[str]:
    return {note["job"] for note in notes}


def _pairs(notes: list[Row]) -> Counter[tuple[str, str]]:
    return Counter((note["job"], note["name"]) for note in notes)


def _acknowledged(notes: Notes, jobs: dict[str, JobInfo], gone: set[str]) -> list[bool]:
    """For each thing that a process or a workflow was told is stored, whether it is."""

    def kept(kind: str, *fields: str) -> set[tuple[Any, ...]]:
        return {
            (it["job"], *(str(it[name]) for name in fields)) for it in notes[kind] if it["job"] not in gone
        }

    endings = {(job.id, job.status, str(job.result)) for job in jobs.values()}
    stored = {(job.id, *outcome) for job in jobs.values() for outcome in _outcomes(job)}
    effects = {(effect["order"], effect["tool"]) for effect in notes["effect"]}
    return [
        *(id in jobs for (id,) in kept("job")),
        *(ending in endings for ending in kept("ending", "status", "result")),
        *(
            (id, name, outcome) in stored and (not outcome.endswith(" done") or (id, name) in effects)
            for id, name, outcome in kept("outcome", "name", "outcome")
        ),
        *(id in gone for id in _jobs_in(notes["deletion"])),
    ]


def _outcomes(job: JobInfo) -> list[tuple[str, str]]:
    """By the names that the ledger has for them."""
    turns = {step.id: step.turn for step in job.steps}
    return [
        (
            f"pack {turns[step.parent] + 1}" if step.name == "act" and step.parent else step.name,
            step.result if step.status == "completed" else step.status,
        )
        for step in job.steps
    ]


def _done_after_its_end(notes: Notes) -> int:
    """Once the workflow has had an outcome, not even an idempotent step or a model call may be repeated."""
    ends: defaultdict[tuple[str, str], float] = defaultdict(lambda: float("inf"))
    for note in reversed(notes["outcome"]):
        ends[note["job"], note["name"]] = note["line"]
    effects = sum(it["line"] > ends[it["order"], it["tool"]] for it in notes["effect"])
    return effects + sum(it["line"] > ends[it["order"], "prompt"] for it in notes["request"])


def _misused(notes: Notes, jobs: dict[str, JobInfo]) -> int:
    """Wrong signals, second decisions, and effects or cancellations that nobody asked for."""
    approving, cancelling = _pairs(notes["approving"]), _jobs_in(notes["cancelling"])
    guarded = [it for it in notes["effect"] if it["tool"] in ("ship", "refund")]
    return (
        sum(job.status == "completed" and sorted(job.result) != sorted(NOTES) for job in jobs.values())
        + sum(count - 1 for count in _pairs(notes["approval"]).values())
        + sum((effect["order"], effect["tool"]) not in approving for effect in guarded)
        + sum(job.status == "cancelled" and job.id not in cancelling for job in jobs.values())
    )


async def _remains(site: Site, gone: set[str]) -> int:
    count, after = 0, None
    async with await site.connect() as store:
        while page := await store.scan("", after=after, limit=1000):
            after = page[-1].key
            count += sum(any(id in it.key or id.encode() in it.value for id in gone) for it in page)
    return count
