"""What workspaces have spent in each of the last hours or days."""

from collections.abc import Sequence
from typing import Any

from agents_kit._runs.runs import Runs
from agents_kit._store.spending import Tally
from agents_kit._store.surveys import side_by_side
from agents_kit._values.workspaces import WorkspaceInfo


async def spend_over_time(
    runs: Runs, workspaces: Sequence[WorkspaceInfo], step: int, count: int, user: str | None
) -> dict[str, Any]:
    """`count` periods of `step` seconds in UTC, up to now. The workspaces that spent most come first."""
    last = int(await runs.store.state.now() // step) * step
    starts = range(last - (count - 1) * step, last + 1, step)
    spending = runs.store.spending
    histories = await side_by_side(workspaces, lambda it: spending.history(it.id, starts[0], step, user))
    rows = [_row(*each, starts) for each in zip(workspaces, histories, strict=True) if each[1]]
    rows.sort(key=lambda row: (row["total"]["cost"], row["total"]["input_tokens"]), reverse=True)
    total = Tally.sum(Tally(**row["total"]) for row in rows)
    return {"starts": list(starts), "step": step, "workspaces": rows, "total": total._asdict()}


def _row(workspace: WorkspaceInfo, history: dict[int, Tally], starts: range) -> dict[str, Any]:
    tallies = [history.get(start, Tally()) for start in starts]
    return {
        "id": workspace.id,
        "name": workspace.name,
        "budget": workspace.budget,
        "total": Tally.sum(tallies)._asdict(),
        "cost": [float(it.cost) for it in tallies],
        "tokens": [it.input_tokens + it.output_tokens for it in tallies],
    }
