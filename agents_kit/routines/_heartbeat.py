"""The heartbeat: a check that runs out of sight, and a verdict that is announced only if it is bad."""

import asyncio
import re
from typing import get_args

from _kit_core.errors import LimitError, NotFoundError
from agents_kit._files.confined import read_confined
from agents_kit._files.decoding import decode_text
from agents_kit._store.documents import encode, load, load_workspace
from agents_kit._store.journal import commit
from agents_kit._values.routines import MAX_TEXT_CHARACTERS, Heartbeat, RoutineInfo, RoutineRun
from agents_kit._values.runs import Pause
from agents_kit._values.workspaces import MAX_NAME_LENGTH
from agents_kit.journal._records import Notified, Record
from agents_kit.routines._book import RoutineBook, Timer
from storage_kit import Batch

FIRST_LOOK = 0.25
"""Seconds until a check's verdict is first looked for."""
_SLOWEST_LOOK = 60
_ALL_CLEAR = "HEARTBEAT_OK"
_UNFINISHED = ("queued", "running", *get_args(Pause))
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_NO_ITEM = re.compile(r"#+(?: .*)?|[-*+]*(?: \[[ xX]?\])?")


def checking_conversation(info: RoutineInfo) -> str:
    return f"heartbeat:{info.name}"[:MAX_NAME_LENGTH]


async def check_prompt(book: RoutineBook, action: Heartbeat) -> str | None:
    """`None` if there is nothing to check."""
    checklist = _COMMENT.sub("", action.checklist or await _read(book, action.path))
    if all(_NO_ITEM.fullmatch(line.strip()) for line in checklist.splitlines()):
        return None
    return (
        "This is a periodic check. Go through the checklist below, using your tools where they help.\n"
        f"If nothing needs attention, reply with {_ALL_CLEAR} and no other word. "
        f"Otherwise say briefly what does.\n\n{checklist.strip()}"
    )


async def _read(book: RoutineBook, path: str) -> str:
    core = book.core
    context = (await load_workspace(core.store, core.id, book.workspace_id)).value.context
    try:
        data = await asyncio.to_thread(read_confined, context, core.private_paths, path)
    except NotFoundError:
        return ""
    text, _ = await asyncio.to_thread(decode_text, data)
    if len(text) > MAX_TEXT_CHARACTERS:
        raise LimitError(f"The checklist {path} is over {MAX_TEXT_CHARACTERS:,} characters. Shorten it.")
    return text


async def conclude_check(book: RoutineBook, timer: Timer, claim: Batch, now: float) -> None:
    """Store a check's verdict together with `claim`, or set a later timer if the check has not ended."""
    assert timer.check
    store = book.core.store
    routine = await book.find(timer.routine)
    stored = await load(store, book.run_key(timer.routine, timer.check), RoutineRun)
    # After a deletion, the number may belong to a new routine of the same name.
    if not routine or not stored or stored.value.run_id != timer.run_id or stored.value.status != "queued":
        return await commit(store, claim)
    [run] = await book.with_outcomes([stored.value])
    if run.status in _UNFINISHED:
        wait = min(max((now - run.fired_at) / 4, FIRST_LOOK), _SLOWEST_LOOK)
        later = timer.model_copy(update={"at": now + wait})
        claim.puts[later.key(book.core.id)] = encode(later)
        return await commit(store, claim)
    run, notices = _verdict(run)
    journal = await book.conversation(routine.value.conversation)

    async def plan(batch: Batch) -> list[Record]:
        current = await store.get(stored.key)
        batch.deletes |= claim.deletes
        if current is None or current.revision != stored.revision:
            return []
        batch.expects |= stored.expectation
        batch.puts[stored.key] = encode(run)
        return notices

    return await journal.append(plan)


def _verdict(run: RoutineRun) -> tuple[RoutineRun, list[Record]]:
    data = {"routine": run.routine, "due_at": run.due_at, "run_id": run.run_id}
    if run.status != "completed":
        return run, [Notified(kind="error", text=f"The check did not finish. {run.detail}", data=data)]
    # Anything beside the token counts as a finding: a false alarm costs less than a missed one.
    if (finding := run.output or "").strip(" \t\r\n.!*`\"'") == _ALL_CLEAR:
        return run.model_copy(update={"status": "ok"}), []
    return run.model_copy(update={"status": "attention"}), [Notified(kind="warning", text=finding, data=data)]
