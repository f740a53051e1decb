"""Deleting a conversation that nothing depends on, however damaged it is."""

from contextlib import suppress
from typing import TYPE_CHECKING

from _kit_core.errors import BusyError, InvalidStateError, NotFoundError
from agents_kit._runs.admission import require_rest
from agents_kit._store.erasing import discard_conversation, discard_damaged
from agents_kit._values.conversations import ConversationInfo
from agents_kit.journal._records import Record
from storage_kit import Batch

if TYPE_CHECKING:
    from agents_kit._core import Core


async def move_to_trash(core: "Core", workspace_id: str, id: str) -> None:
    address = core.id, workspace_id, id

    async def plan(batch: Batch) -> list[Record]:
        await require_rest(core, journal)
        await discard_conversation(core.store, batch, address, journal.info.name)
        return []

    try:
        journal = await core.open_journal(workspace_id, id)
        await _require_unneeded(core, journal.info)
        await journal.append(plan)
    except InvalidStateError:
        await discard_damaged(core.store, address)


async def _require_unneeded(core: "Core", info: ConversationInfo) -> None:
    """A child's journal is the only record of what its task has done, so an open run must find it again."""
    if not info.delegated_by:
        return
    with suppress(NotFoundError, InvalidStateError):  # Such a parent cannot be resumed.
        parent = await core.open_journal(info.workspace_id, info.delegated_by)
        run = (await parent.refresh()).open_run
        if run and info.id in map(run.child_of, run.calls):
            raise BusyError(
                f"The conversation {info.id} carries out a task for {parent.info.name!r} ({parent.id}), "
                "whose run is unfinished. Resume or abort that run first, or delete that conversation."
            )
