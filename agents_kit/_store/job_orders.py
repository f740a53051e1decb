"""What outsiders tell a job. Orders lie in its inbox until its owner appends them.

An outsider that appended to the log itself could lose every race with a busy owner.
"""

from contextlib import suppress

from _kit_core.errors import ConflictError, InvalidInputError
from _kit_core.values import checked_id, digest
from agents_kit._store import keys
from agents_kit._store.belongings import Approvals, inbox_id
from agents_kit._store.documents import commit, load, load_all, load_workspace
from agents_kit._store.jobs import JobLog
from agents_kit._store.watched import WatchedStore
from agents_kit._values.decisions import Allow, Decision, Interaction, RememberedApproval
from agents_kit.journal._job_records import ClockMoved, Signalled, StepDecided, encode_records
from storage_kit import ABSENT, Batch


def grant_name(step: str) -> str:
    """What a step's approval is remembered as, so that it approves no tool of the same name."""
    return f"step:{step}"


class JobOrders:
    def __init__(self, store: WatchedStore, agent_id: str, log: JobLog) -> None:
        self._store, self._agent_id, self._log = store, agent_id, log

    async def send(self, order: Signalled | ClockMoved, key: str | None = None) -> bool:
        """Says whether the job has it. One that has failed keeps it for a retry."""
        log = self._log
        mark = None if key is None else log.part("sent", digest(key))
        while True:
            head = await log.refresh()
            if mark and await self._store.get(mark):
                return True
            if head.status in ("completed", "cancelled"):
                return False
            self._put(batch := await self._batch(), order)
            if mark:
                batch.expects[mark], batch.puts[mark] = ABSENT, b""
            if await self._lands(batch):
                return True

    async def cancel(self) -> None:
        while (await self._log.refresh()).is_open:
            batch = await self._batch()
            batch.puts[self._log.part("cancel")] = b""
            if await self._lands(batch):
                return

    async def asked(self, interaction_id: str) -> Interaction:
        key = self._log.part("asked", checked_id("interaction", interaction_id))
        if asked := await load(self._store, key, Interaction):
            return asked.value
        raise ConflictError(f"{interaction_id} was already decided or withdrawn.", "See pending().")

    async def decide(self, interaction_id: str, decision: Decision, by: str) -> None:
        """Of any number that race, one lands and the others get `ConflictError`."""
        asked = await self._decide(interaction_id, decision, by)
        if isinstance(decision, Allow) and decision.remember:  # It also answers the other items of a map.
            for other in await load_all(self._store, self._log.part("asked"), Interaction):
                if other.tool == asked.tool:
                    with suppress(ConflictError):
                        await self._decide(other.id, Allow(), by)

    async def _decide(self, interaction_id: str, decision: Decision, by: str) -> Interaction:
        log, now = self._log, await self._store.now()
        key = log.part("asked", interaction_id)
        while True:
            await log.refresh()
            entry, asked = await self._store.get(key), await self.asked(interaction_id)
            batch = await self._batch()
            batch.expects[key] = entry.revision if entry else ABSENT
            batch.deletes |= {key, keys.job_asked(self._agent_id, *log.address, interaction_id)}
            step = int(asked.call_id or 0)
            self._put(
                batch, StepDecided(at=now, step=step, interaction_id=asked.id, decision=decision, by=by)
            )
            if isinstance(decision, Allow):
                await self._remember(batch, decision, asked, by, now)
            if await self._lands(batch):
                return asked

    async def _remember(self, batch: Batch, allow: Allow, asked: Interaction, by: str, now: float) -> None:
        if allow.remember == "user":
            raise InvalidInputError(
                "A job has no user to remember an approval for.",
                'Use remember="workspace", or "conversation" for this job.',
            )
        if allow.remember == "workspace":
            workspace = await load_workspace(self._store, self._agent_id, asked.workspace_id)
            grant = RememberedApproval(tool=grant_name(asked.tool or ""), scope="workspace", by=by, at=now)
            Approvals(self._store, workspace.value).put(batch, grant)

    async def _batch(self) -> Batch:
        log = self._log
        workspace = await load_workspace(self._store, self._agent_id, log.address.workspace_id)
        call = {log.call_key: b""} if log.head.is_open else {}
        return Batch(expects=log.stored.expectation | workspace.expectation, puts=call)

    def _put(self, batch: Batch, order: Signalled | ClockMoved | StepDecided) -> None:
        key = self._log.part("inbox", inbox_id(order.at))
        batch.expects[key], batch.puts[key] = ABSENT, encode_records([order])

    async def _lands(self, batch: Batch) -> bool:
        with suppress(ConflictError):
            await commit(self._store, batch)
            return True
        return False
