"""Holding the store against the ledger, once the killing is over."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from crash_roles import go_on
from crash_workload import EFFECTS, IDEMPOTENT, Site

from agents_kit import Agent, KitError

Row = dict[str, Any]
ENDED = ("completed", "aborted", "abandoned", "timed_out", "limit_reached")


@dataclass
class Stored:
    """What the store holds, undone and delegated runs included."""

    chats: dict[str, Row]
    runs: dict[str, Row]
    calls: dict[str, Row]
    approvals: Counter[str]
    forks: dict[str, list[str]]
    """The texts of each fork's history."""


async def audit(site: Site, agent: Agent) -> tuple[dict[str, int], dict[str, int]]:
    """Finish every run. Returns what happened, and the faults, which must all be 0."""
    await _finish_runs(site, agent)
    stored, notes = await _read(agent), site.notes()
    # Only a conversation that someone set out to delete may be missing.
    gone = {note["chat"] for note in notes["deleting"]} - stored.chats.keys()
    kept = defaultdict(
        list, {kind: [it for it in notes[kind] if it.get("chat") not in gone] for kind in notes}
    )
    acknowledged = _acknowledged(kept, stored) + [note["chat"] in gone for note in notes["deletion"]]
    statuses = Counter(run["status"] for run in stored.runs.values())
    delegated = [run for run in stored.runs.values() if stored.chats[run["conversation_id"]]["delegated_by"]]
    counts = {
        "runs": len(stored.runs),
        "delegated runs": len(delegated),
        "runs closed by a prompt or an undo": statuses["abandoned"],
        "runs aborted": statuses["aborted"],
        **{f"{kind}s": len(notes[kind]) for kind in ("undo", "compaction", "fork", "deletion")},
        "model requests": len(notes["request"]),
        "effects": len(notes["effect"]),
        "acknowledged records": len(acknowledged),
        "unknown outcomes reported": sum(
            call["status"] == "outcome_unknown" for call in stored.calls.values()
        ),
        "idempotent retries": sum(n - 1 for n in Counter(it["key"] for it in notes["effect"]).values()),
    }
    refunds = [effect["call"] for effect in kept["effect"] if effect["tool"] == "refund"]
    faults = {
        "acknowledged records lost": acknowledged.count(False),
        "silent repeats": silent_repeats(notes["effect"]),
        "invalid requests": len(notes["invalid request"]),
        "runs left open": sum(count for status, count in statuses.items() if status not in ENDED),
        "results that misreport their effect": _misreported(kept["effect"], notes["effect"], stored.calls),
        "refunds without exactly one approval": sum(stored.approvals[call] != 1 for call in refunds),
        "unexpected errors": len(notes["error"]),
    }
    return counts, faults


async def _finish_runs(site: Site, agent: Agent) -> None:
    """Do what an application would after a restart. A delegated run is reached only through its parent."""
    await agent.recover()
    workspace = await agent.workspace("shop")
    for id in {interaction.conversation_id for interaction in await agent.pending()}:
        try:
            await go_on(site, await workspace.get_conversation(id))
        except KitError as error:
            site.note("error", error=repr(error))


async def _read(agent: Agent) -> Stored:
    async def rows(query: str) -> list[Row]:
        return list((await agent.sql(query)).to_pylist())

    chats = await rows("SELECT id, forked_from, delegated_by FROM conversations")
    runs = await rows("SELECT id, conversation_id, status, output, undone FROM runs")
    calls = await rows("SELECT id, name, status, result FROM tool_calls")
    approvals = await rows("SELECT call_id FROM decisions WHERE decision = 'allow'")
    workspace = await agent.workspace("shop")
    forks = {
        chat["id"]: [
            message.text for message in await (await workspace.get_conversation(chat["id"])).history()
        ]
        for chat in chats
        if chat["forked_from"]
    }
    return Stored(
        _by_id(chats), _by_id(runs), _by_id(calls), Counter(it["call_id"] for it in approvals), forks
    )


def _by_id(rows: list[Row]) -> dict[str, Row]:
    return {row["id"]: row for row in rows}


def _acknowledged(notes: dict[str, list[Row]], stored: Stored) -> list[bool]:
    """For each thing that a worker was told is stored, whether it is."""
    undone = Counter(run["conversation_id"] for run in stored.runs.values() if run["undone"])
    undos = Counter(note["chat"] for note in notes["undo"])
    return [
        *(note["run"] in stored.runs for note in notes["prompt"]),
        *(stored.runs.get(note["run"], {}).get("output") == note["text"] for note in notes["answer"]),
        *(stored.calls.get(note["call"], {}).get("result") == note["text"] for note in notes["result"]),
        *(note["call"] in stored.approvals for note in notes["decision"]),
        *(number < undone[chat] for chat, count in undos.items() for number in range(count)),
        *(_starts_with(stored.forks.get(note["chat"]), note["history"]) for note in notes["fork"]),
    ]


def _starts_with(history: list[str] | None, start: list[str]) -> bool:
    return history is not None and history[: len(start)] == start


def silent_repeats(effects: list[Row]) -> int:
    """The model asks for each tool once an order. Only idempotent ones may repeat, under the first key."""
    keys = defaultdict(list)
    for effect in effects:
        keys[effect["order"], effect["tool"]].append(effect["key"])
    return sum(len(set(used) if tool in IDEMPOTENT else used) - 1 for (_, tool), used in keys.items())


def _misreported(kept: list[Row], effects: list[Row], calls: dict[str, Row]) -> int:
    """Unless its outcome is called unknown, a call succeeded exactly if it had its effect.

    `kept` leaves out the effects of deleted conversations, whose calls a fork may or may not still hold.
    """
    succeeded = {
        id for id, call in calls.items() if call["name"] in EFFECTS and call["status"] == "completed"
    }
    unknown = {id for id, call in calls.items() if call["status"] == "outcome_unknown"}
    hidden = {effect["call"] for effect in kept} - succeeded - unknown
    return len(hidden) + len(succeeded - {effect["call"] for effect in effects})
