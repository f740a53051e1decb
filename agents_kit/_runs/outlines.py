"""Where the prompts of a conversation stand, in one form whether they are queued, withdrawn or have run."""

from contextlib import suppress
from typing import Any, Literal, NamedTuple

from _kit_core.errors import AbortedError, NotFoundError
from agents_kit._runs.runs import Runs
from agents_kit._store import paths
from agents_kit._store.journal import Journal
from agents_kit._values.conversations import ConversationInfo
from agents_kit._values.runs import Failure, PromptResponse, RunStatus
from agents_kit.journal import _records as records
from agents_kit.journal._state import RunState, response_of


class Outline(NamedTuple):
    run_id: str
    status: Literal["queued", RunStatus]
    """As it is stored, so a run whose process has died is `running`. A withdrawn prompt is `aborted`."""
    prompt: str
    context: Any
    updated_at: float
    response: PromptResponse | None = None
    """What the run has come to so far, once it has started."""
    error: Failure | None = None
    reply_position: int = 0
    """That of the last reply of the model."""
    paused_text: str = ""
    """The start of the answer, if that reply is paused."""


async def outline_of(runs: Runs, journal: Journal, run_id: str) -> Outline:
    with suppress(AbortedError):  # It was withdrawn.
        if run := await journal.find_run(run_id):
            return _of_run(run)
    position = await journal.belongings.first_position_of(run_id) or 1
    for outline in await outlines_of(runs, journal.info, after=position - 1):
        if outline.run_id == run_id:
            return outline
    raise NotFoundError(f"This conversation has no run {run_id}.", "See list_runs().")


async def outlines_of(runs: Runs, conversation: ConversationInfo, *, after: int = 0) -> list[Outline]:
    """Of a conversation's own prompts beyond a position, undone ones included, in one pass."""
    found: dict[str, Outline | RunState] = {}
    run = None
    async with paths.unless_deleted(runs.store.state, conversation):
        async for _, position, record in paths.read_forward(runs.store.state, conversation.id, after):
            match record:
                case records.Queued(item=item) if item.settings:
                    found[item.id] = Outline(item.id, "queued", item.text, item.settings.context, record.at)
                case records.Withdrawn() if isinstance(queued := found.get(record.queued_id), Outline):
                    found[queued.run_id] = queued._replace(status="aborted", updated_at=record.at)
                case records.RunStarted():
                    found[record.run_id] = run = RunState.started_by(record, position)
                case _ if run and run.is_open:
                    run.apply(position, record)
    return [_of_run(it) if isinstance(it, RunState) else it for it in found.values()]


def _of_run(run: RunState) -> Outline:
    return Outline(
        run_id=run.id,
        status=run.status,
        prompt=run.start.message.text,
        context=run.start.settings.context,
        updated_at=run.updated_at,
        response=response_of(run),
        error=run.error,
        reply_position=run.reply_position,
        paused_text=run.paused_text,
    )
