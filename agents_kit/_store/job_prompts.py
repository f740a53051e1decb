"""The ties between a job and the conversations of its prompts.

of/JOB/child/CONVERSATION    a conversation of the job's own, which is erased with it
of/CONVERSATION/waiter/RUN   the job that a decision on that run wakes
"""

import time
from contextlib import suppress

from _kit_core.errors import ConflictError
from agents_kit._store import keys
from agents_kit._store.agent_store import AgentStore
from agents_kit._store.belongings import Belongings
from agents_kit._store.children import task_of
from agents_kit._store.documents import commit, load_conversation, load_workspace
from agents_kit._store.jobs import JobHead
from agents_kit._store.journal import Journal
from agents_kit._store.lineage import add_conversation
from agents_kit._store.paths import read_forward
from agents_kit._values.conversations import ConversationInfo
from agents_kit._values.workspaces import Defaults
from agents_kit.journal._job_records import Nudged, encode_records
from agents_kit.journal._job_state import RunAddress
from agents_kit.journal._records import Record, ToolStarted
from agents_kit.journal._state import ConversationState
from storage_kit import Batch, StateStoreBackend


class JobConversations:
    def __init__(self, store: AgentStore, job: JobHead) -> None:
        self._store, self._job = store, job

    async def prepare(self, step: int, run: RunAddress, *, is_own: bool, user: str | None) -> Journal:
        """Before a run starts. A conversation that has been deleted raises `NotFoundError`."""
        id, nudge = run.conversation_id, encode_records([Nudged(at=0, step=step)])
        belongings, state = Belongings(self._store.state, id), self._store.state
        mark = keys.owned(self._job.id, "child", id) if is_own else keys.owned(id, "waiter", run.id)
        while not await state.get(mark):
            batch = Batch()
            belongings.put_job(batch, run.id, self._job.id, nudge)
            if is_own:
                await self._add(batch, id, user)
            else:
                batch.expects |= (await load_conversation(state, self._job.workspace_id, id)).expectation
            with suppress(ConflictError):
                await commit(state, batch)
                break
        return await self._store.journal(self._job.workspace_id, id)

    async def _add(self, batch: Batch, id: str, user: str | None) -> None:
        store, job = self._store, self._job
        batch.expects |= (await load_workspace(store.state, store.agent_id, job.workspace_id)).expectation
        batch.expects |= (await store.jobs.log(job.address)).stored.expectation
        batch.puts[keys.owned(job.id, "child", id)] = b""
        info = ConversationInfo(
            id=id,
            workspace_id=job.workspace_id,
            name=id,
            title=job.name,
            user=user,
            defaults=Defaults(),
            created_at=time.time(),
        )
        add_conversation(batch, info)


async def shelve(journal: Journal, run_id: str) -> bool:
    """Keep a failed run from going on by itself, before its workflow is told. Says whether it did."""
    is_done = False

    async def plan(batch: Batch) -> list[Record]:
        nonlocal is_done
        run = journal.state.open_run
        if not (is_done := run is not None and (run.id, run.status) == (run_id, "failed")):
            return []
        if (run and run.pending) or any(item.starts_run for item in journal.state.queue.values()):
            return await journal.abandon_run(batch)  # Others would wait for it.
        journal.leave_to_job(batch)
        return []

    await journal.append(plan)
    return is_done


async def effects_of(store: StateStoreBackend, conversation_id: str, position: int) -> set[str]:
    """The tools that the run at a position and its delegates started, and that are not safe to repeat."""
    state, names = ConversationState(), set()
    async for placed in read_forward(store, conversation_id, position - 1):
        state.apply(placed)
        if not (run := state.open_run):
            break
        if not isinstance(record := placed.record, ToolStarted):
            continue
        if not record.idempotent:
            names.add(run.calls[record.call_id].call.name)
        elif task := await task_of(store, child_id := run.child_of(record.call_id)):
            names |= await effects_of(store, child_id, task.position)
    return names
