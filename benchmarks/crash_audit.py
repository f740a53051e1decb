"""Holding the store against the ledger, once the killing is over."""

from collections import Counter, defaultdict

from crash_workload import Site, advance

from agents_kit import Agent, RunInfo, ToolCallInfo


async def audit(site: Site, agent: Agent) -> tuple[dict[str, int], dict[str, int]]:
    """Finish every run. Returns what happened, and the faults, which must all be 0."""
    workspace = await agent.workspace("shop")
    runs: dict[str, RunInfo] = {}
    approvals: Counter[str | None] = Counter()
    for info in await workspace.list_conversations():
        chat = await workspace.get_conversation(info.id)
        for _ in range(2):  # A run may have to reach its approval first.
            await advance(site, chat, begin=False)
        runs |= {run.id: run for run in await chat.list_runs()}
        approvals.update(e.call_id for e in await chat.audit() if e.decision == "allow")
    calls = {item.call.id: item for run in runs.values() for item in run.tool_calls}
    acknowledged = _acknowledged(site, runs, calls, approvals)
    effects, errors = site.notes("effect"), site.notes("error")
    # A run may be begun and killed between a worker's `resume` and its `start`, which then closes that run.
    superseded = [run for run in runs.values() if run.error and "went on without it" in run.error.message]
    counts = {
        "runs": len(runs),
        "runs closed by the next prompt": len(superseded),
        "model requests": len(site.notes("request")),
        "effects": len(effects),
        "acknowledged records": len(acknowledged),
        "unknown outcomes reported": sum(bool(c.result and c.result.outcome_unknown) for c in calls.values()),
        "idempotent retries": sum(n - 1 for n in Counter(e["key"] for e in effects).values()),
    }
    refunds = [effect["call"] for effect in effects if effect["tool"] == "refund"]
    faults = {
        "acknowledged records lost": acknowledged.count(False),
        "silent repeats": _silent_repeats(effects),
        "invalid requests": sum(error["invalid"] for error in errors),
        "results that misreport their effect": _misreported(effects, calls),
        "refunds without exactly one approval": sum(approvals[call] != 1 for call in refunds),
        "runs left unfinished": sum(run.status != "completed" for run in runs.values()) - len(superseded),
        "unexpected errors": len(errors),
    }
    return counts, faults


def _acknowledged(
    site: Site, runs: dict[str, RunInfo], calls: dict[str, ToolCallInfo], approvals: Counter[str | None]
) -> list[bool]:
    """For each thing that a worker was told is stored, whether it is."""
    answers = {id: run.output for id, run in runs.items()}
    results = {id: item.result.text for id, item in calls.items() if item.result}
    return [
        *(note["run"] in runs for note in site.notes("prompt")),
        *(answers.get(note["run"]) == note["text"] for note in site.notes("answer")),
        *(results.get(note["call"]) == note["text"] for note in site.notes("result")),
        *(note["call"] in approvals for note in site.notes("decision")),
    ]


def _silent_repeats(effects: list[dict[str, str]]) -> int:
    """The model asks for each tool once an order. Only the idempotent one may repeat, under its first key."""
    keys = defaultdict(list)
    for effect in effects:
        keys[effect["order"], effect["tool"]].append(effect["key"])
    return sum(len(set(used) if tool == "reserve" else used) - 1 for (_, tool), used in keys.items())


def _misreported(effects: list[dict[str, str]], calls: dict[str, ToolCallInfo]) -> int:
    """Unless its outcome is called unknown, a call succeeded exactly if it had its effect."""
    done = {effect["call"] for effect in effects}
    results = [item.result for item in calls.values() if item.result]
    succeeded = {result.call_id for result in results if not result.is_error}
    return len((done ^ succeeded) - {result.call_id for result in results if result.outcome_unknown})
