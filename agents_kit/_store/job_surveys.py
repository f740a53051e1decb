"""Reading many jobs for a report. What is damaged is noted in the survey and left out."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from _kit_core.errors import InvalidStateError, NotFoundError
from agents_kit._store import keys
from agents_kit._store.agent_store import AgentStore
from agents_kit._store.documents import PAGE, load_readable
from agents_kit._store.jobs import JobAddress, JobHead, JobLog
from agents_kit._store.surveys import Survey, side_by_side
from agents_kit._values.decisions import Interaction
from agents_kit.journal._job_records import JobCreated, JobRecord, StepDecided, StepWaiting, decode_records
from agents_kit.journal._job_state import JobState
from agents_kit.journal._records import damaged

T = TypeVar("T")


class Ends(NamedTuple):
    """What a job was given and what it gave, as JSON."""

    arguments: str
    result: str | None


class JobPast:
    """A job's state, with what the state forgets: what each step last asked, and who answered."""

    def __init__(self) -> None:
        self.state = JobState()
        self.asked: dict[int, Interaction] = {}
        self.decided: dict[int, StepDecided] = {}

    def apply(self, record: JobRecord) -> None:
        match record:
            case StepWaiting(interaction=Interaction() as asked):
                self.asked[record.step] = asked
            case StepDecided():
                waiting = self.state.steps[record.step].interaction
                if waiting and waiting.id == record.interaction_id:
                    self.decided[record.step] = record
        self.state.apply(record)


class JobSurvey:
    def __init__(self, agent: AgentStore, survey: Survey) -> None:
        self._jobs, self._store, self._survey = agent.jobs, agent.state, survey

    async def heads(
        self, workspace_ids: Sequence[str], ids: Collection[str] | None, names: Collection[str] | None
    ) -> list[JobHead]:
        """At least those with both one of these ids and one of these names. By workspace, oldest first."""
        if ids is None and names is not None and len(names) * len(workspace_ids) <= PAGE:
            pairs = [(workspace, name) for workspace in workspace_ids for name in names]
            with suppress(InvalidStateError):  # A listing does without the keys of names.
                found = await side_by_side(pairs, lambda pair: self._jobs.find(*pair))
                return await self._heads_at(sorted(filter(None, found)))
        if ids is not None and len(ids) * len(workspace_ids) <= PAGE:
            return await self._heads_at([JobAddress(at, id) for at in workspace_ids for id in sorted(ids)])
        return [head for heads in await side_by_side(workspace_ids, self._list) for head in heads]

    async def ends(self, head: JobHead) -> Ends | None:
        """This reads two entries of its log at most."""

        async def read(log: JobLog) -> Ends:
            entry = await self._store.get(log.key_at(1))
            first = decode_records(log.id, 1, entry.value)[:1] if entry else []
            if not first or not isinstance(first[0], JobCreated):
                await log.refresh()
                raise damaged(log.id, 1, "is missing")
            ending = await log.ending(head) if head.status == "completed" else None
            return Ends(first[0].arguments, ending.result if ending else None)

        return await self._read(head.address, read)

    async def past(self, head: JobHead) -> JobPast | None:
        return await self._read(head.address, _past_of)

    async def _list(self, workspace_id: str) -> list[JobHead]:
        return await load_readable(self._store, keys.job(workspace_id), JobHead, self._survey.damaged)

    async def _heads_at(self, addresses: Sequence[JobAddress]) -> list[JobHead]:
        async def head_of(log: JobLog) -> JobHead:
            return log.head

        return list(filter(None, await side_by_side(addresses, lambda it: self._read(it, head_of))))

    async def _read(self, address: JobAddress, read: Callable[[JobLog], Awaitable[T]]) -> T | None:
        try:
            return await read(await self._jobs.log(address))
        except NotFoundError:
            return None  # It may have been deleted while it was being read.
        except InvalidStateError as error:
            self._survey.note_damage(address.id, error)
            return None


async def _past_of(log: JobLog) -> JobPast:
    """A decision counts once it is made, though it lies in the inbox until the job is taken up."""
    past, position = JobPast(), 0
    # The inbox is read first, or an order that is appended meanwhile would be in neither.
    orders = await log.orders() if log.head.is_open else []
    async for position, entry in log.read():
        try:
            for record in entry:
                past.apply(record)
                if past.state.count % PAGE == 0:
                    await asyncio.sleep(0)
        except LookupError:
            raise damaged(log.id, position, "does not fit the records before it") from None
    if position < log.head.position:
        await log.refresh()
        raise damaged(log.id, position + 1, "is missing")
    for order in orders:
        if isinstance(order, StepDecided) and order.step in past.state.steps:
            past.apply(order)
    return past
