"""The heartbeat: a check that runs out of sight, and a verdict that is announced only if it is bad."""

import asyncio
import re
from pathlib import Path
from typing import get_args

from _kit_core.errors import LimitError, NotFoundError
from agents_kit._files.confined import read_confined
from agents_kit._files.decoding import decode_text
from agents_kit._store.journal import Journal
from agents_kit._store.routines import RoutineStore, Timer
from agents_kit._values.routines import MAX_TEXT_CHARACTERS, Heartbeat, RoutineInfo, RoutineRun
from agents_kit._values.runs import Pause
from agents_kit._values.workspaces import MAX_NAME_LENGTH
from agents_kit.journal._records import Notified, Record
from storage_kit import Batch, Entry

FIRST_LOOK = 0.25
"""Seconds until a check's verdict is first looked for."""
_SLOWEST_LOOK = 60
_ALL_CLEAR = "HEARTBEAT_OK"
_UNFINISHED = ("queued", "running", *get_args(Pause))
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_NO_ITEM = re.compile(r"#+(?: .*)?|[-*+]*(?: \[[ xX]?\])?")


def checking_conversation(info: RoutineInfo) -> str:
    return f"heartbeat:{info.name}"[:MAX_NAME_LENGTH]


async def check_prompt(journal: Journal, private_paths: tuple[Path, ...], action: Heartbeat) -> str | None:
    """`None` if there is nothing to check."""
    checklist = _COMMENT.sub("", action.checklist or await _read(journal, private_paths, action.path))
    if all(_NO_ITEM.fullmatch(line.strip()) for line in checklist.splitlines()):
        return None
    return (
        "This is a periodic check. Go through the checklist below, using your tools where they help.\n"
        f"If nothing needs attention, reply with {_ALL_CLEAR} and no other word. "
        f"Otherwise say briefly what does.\n\n{checklist.strip()}"
    )


async def _read(journal: Journal, private_paths: tuple[Path, ...], path: str) -> str:
    context = (await journal.workspace()).value.context
    try:
        data = await asyncio.to_thread(read_confined, context, private_paths, path)
    except NotFoundError:
        return ""
    text, _ = await asyncio.to_thread(decode_text, data)
    if len(text) > MAX_TEXT_CHARACTERS:
        raise LimitError(f"The checklist {path} is over {MAX_TEXT_CHARACTERS:,} characters.", "Shorten it.")
    return text


async def conclude_check(routines: RoutineStore, timer: Timer, entry: Entry, now: float) -> None:
    """Store a check's verdict and end its timer, or set a later timer if the check has not ended."""
    assert timer.check
    routine, stored = await routines.find(timer.routine), await routines.run(timer.routine, timer.check)
    # After a deletion, the number may belong to a new routine of the same name.
    if not routine or not stored or stored.value.run_id != timer.run_id or stored.value.status != "queued":
        return await routines.end_timer(entry)
    [run] = await routines.with_outcomes([stored.value])
    if run.status in _UNFINISHED:
        wait = min(max((now - run.fired_at) / 4, FIRST_LOOK), _SLOWEST_LOOK)
        return await routines.end_timer(entry, timer.model_copy(update={"at": now + wait}))
    run, notices = _verdict(run)

    async def plan(batch: Batch) -> list[Record]:
        return notices if await routines.put_verdict(batch, entry, stored, run) else []

    return await (await routines.conversation(routine.value.conversation)).append(plan)


def _verdict(run: RoutineRun) -> tuple[RoutineRun, list[Record]]:
    data = {"routine": run.routine, "due_at": run.due_at, "run_id": run.run_id}
    if run.status != "completed":
        return run, [Notified(kind="error", text=f"The check did not finish. {run.detail}", data=data)]
    # Anything beside the token counts as a finding: a false alarm costs less than a missed one.
    if (finding := run.output or "").strip(" \t\r\n.!*`\"'") == _ALL_CLEAR:
        return run.model_copy(update={"status": "ok"}), []
    return run.model_copy(update={"status": "attention"}), [Notified(kind="warning", text=finding, data=data)]
