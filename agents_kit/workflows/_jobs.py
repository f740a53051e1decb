"""The jobs of one agent: starting them, taking them up, and giving them orders.

Handles, workers and the service all come through here.
"""

import asyncio
import contextvars
import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal
from weakref import WeakValueDictionary

from _kit_core.errors import (
    ConflictError,
    IntegrationError,
    InvalidConfigError,
    InvalidInputError,
    InvalidStateError,
    KitError,
    NotFoundError,
)
from _kit_core.loops import PerLoop
from _kit_core.tasks import finish
from _kit_core.values import new_id
from agents_kit._runs.gate import check_fit
from agents_kit._runs.runs import Runs
from agents_kit._store.job_orders import JobOrders
from agents_kit._store.jobs import JobAddress, JobHead, JobLog
from agents_kit._store.journal import Journal
from agents_kit._values.decisions import Decision
from agents_kit._values.jobs import KIT_WORKFLOWS
from agents_kit.journal import _job_records as records
from agents_kit.journal._job_records import JobRecord
from agents_kit.journal._job_state import JobState
from agents_kit.workflows._callee import Callee, workflow_of
from agents_kit.workflows._codec import ANY, cause_of
from agents_kit.workflows._context import Turns
from agents_kit.workflows._execution import JobExecution
from agents_kit.workflows._flow import Names
from storage_kit import Batch

Occasion = Literal["due", "asked", "cancelled", "overdue"]
"""A job is taken up if it is due, or whenever asked. An overdue cancellation takes it from its owner."""

_LIKE_AN_ID = re.compile(r"job_[0-9a-f]{32}")
_WAKING_AT_ONCE = 16
_AFTER_A_FAULT = 1.0

logger = logging.getLogger("agents_kit")


def declared_workflows(functions: Sequence[Callable[..., Any]]) -> dict[str, Callee]:
    named: dict[str, Callee] = {}
    for callee in map(workflow_of, functions):
        if named.setdefault(callee.name, callee).function != callee.function:
            raise InvalidConfigError(
                f"Two workflows are named {callee.name!r}.", "Rename one, as with @workflow(name=...)."
            )
    return named


async def _require_same(log: JobLog, callee: Callee, arguments: str) -> None:
    """The stored arguments are read by today's annotations, since a model may have gained a field."""
    if log.head.workflow != callee.name:
        difference = f"of the workflow {log.head.workflow!r}"
    elif callee.are_same(await log.arguments(), arguments):
        return
    else:
        difference = "with other arguments"
    raise ConflictError(
        f"There is a job named {log.head.name!r} {difference}.",
        "Choose another name, or delete_job() that one.",
    )


class Jobs:
    def __init__(self, runs: Runs) -> None:
        self.runs, self.store = runs, runs.store.jobs
        self.active: dict[str, JobExecution] = {}
        self.workflows = declared_workflows(runs.env.config.workflows)
        """With those that have been started here."""
        self._lifecycle, self._turns = runs.lifecycle, Turns(runs.env.config.prompt_limit)
        self._given: dict[str, Callee] = {}
        """By job id, the very function that it was started with here, until it is over."""
        self._unfit: dict[str, Callee | None] = {}
        """By job id, the function that has blocked it here."""
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._alarms: dict[str, asyncio.TimerHandle] = {}
        self._waking = PerLoop(lambda: asyncio.Semaphore(_WAKING_AT_ONCE))
        self._lifecycle.on_retiring.append(self._retire_all)

    async def start(
        self, workspace_id: str, function: Callable[..., Any], args: Sequence[Any], name: str | None
    ) -> JobHead:
        """Create the job, or find the one of that name and take it up."""
        self._lifecycle.admit()
        known = next((it for it in self.workflows.values() if it.function is function), None)
        callee, id = known or workflow_of(function), new_id("job")
        name, arguments = Names(name=id if name is None else name).name, callee.dump_arguments(args)
        self._refuse_credentials(arguments, f"The arguments of {callee.label}")
        if not callee.name.startswith(KIT_WORKFLOWS):
            self.workflows[callee.name] = callee
        while not (address := await self.store.find(workspace_id, name)):
            if name != id and _LIKE_AN_ID.fullmatch(name):
                raise InvalidInputError(
                    f"{name} is an id, and cannot name a new job.", "Choose another name."
                )
            now = await self.runs.store.state.now()
            log = self.store.unborn(JobAddress(workspace_id, id), name, callee.name, now)
            with suppress(ConflictError):  # Someone else has just created it.
                return await self._create(log, callee, records.JobCreated(at=now, arguments=arguments))
        await _require_same(log := await self.store.log(address), callee, arguments)
        head = log.head
        if head.status not in ("completed", "cancelled"):
            self._given[head.id] = callee
            self._unfit.pop(head.id, None)
            await self.advance(address, "asked")
        return head

    async def advance(self, address: JobAddress, occasion: Occasion = "due") -> JobExecution | None:
        """Take up a job that nobody executes, if this agent can. Returns its execution here, if any."""
        only_ends = occasion in ("cancelled", "overdue")  # A suspended agent can still do that.
        if address.id in self.active or not (only_ends or self._lifecycle.accepting):
            return self.active.get(address.id)
        async with (
            self._lifecycle.work(reading=only_ends),
            self._locks.setdefault(address.id, asyncio.Lock()),
        ):
            if address.id not in self.active:
                await finish(self._claim(await self.store.log(address), occasion))
        return self.active.get(address.id)

    def callee_of(self, head: JobHead) -> Callee | None:
        return self._given.get(head.id) or self.workflows.get(head.workflow)

    def can_run(self, head: JobHead) -> bool:
        callee = self.callee_of(head)
        return callee is not None and not (head.status == "blocked" and self._unfit.get(head.id) is callee)

    async def is_live(self, head: JobHead) -> bool:
        if head.owner == self._lifecycle.owner:
            return head.id in self.active
        return head.owner is not None and await self.runs.store.state.is_held(head.owner)

    async def signal(self, address: JobAddress, name: str, payload: Any, key: str | None) -> bool:
        if key is not None and not isinstance(key, str):
            raise InvalidInputError(f"The idempotency_key is {key!r:.80}.", "Give text.")
        try:
            text = ANY.dump(payload)
        except Exception as error:
            raise InvalidInputError(
                f"The payload of the signal {name!r:.80} cannot be stored ({cause_of(error)}).",
                "Send JSON values.",
            ) from None
        self._refuse_credentials(text, f"The payload of the signal {name!r:.80}")
        order = records.Signalled(
            at=await self.runs.store.state.now(), name=Names(name=name).name, payload=text
        )
        return await self.send(address, order, key)

    async def send(
        self, address: JobAddress, order: records.Signalled | records.ClockMoved, key: str | None = None
    ) -> bool:
        if is_kept := await (await self.orders(address)).send(order, key):
            await self.pass_on(address)
        return is_kept

    async def decide(self, address: JobAddress, interaction_id: str, decision: Decision, by: str) -> None:
        orders = await self.orders(address)
        check_fit(await orders.asked(interaction_id), decision)
        await orders.decide(interaction_id, decision, by)
        await self.pass_on(address)

    async def orders(self, address: JobAddress) -> JobOrders:
        return JobOrders(self.runs.store.state, self.runs.store.agent_id, await self.store.log(address))

    async def pass_on(self, address: JobAddress) -> None:
        """Act on an order at once if that can be done here. It is stored, so a fault only delays it."""
        if execution := self.active.get(address.id):
            execution.hear_orders()
        elif self.workflows:
            await self._try_to_advance(address)

    async def pass_on_decision(self, journal: Journal) -> None:
        """Wake the job whose prompt has been decided or aborted."""
        with suppress(KitError):
            if (run := journal.state.run) and (job := await journal.belongings.job_of(run.id)):
                await self.pass_on(JobAddress(journal.info.workspace_id, job[0]))

    async def retry(self, address: JobAddress) -> None:
        self._lifecycle.admit()
        if execution := self.active.get(address.id):
            await execution.settle()
        log = await self.store.log(address)

        async def plan(batch: Batch) -> list[JobRecord]:
            if log.head.is_open:
                return []
            if log.head.status == "cancelled":
                raise InvalidStateError(f"The job {log.head.name!r} was cancelled.", "Start another.")
            state = await log.fold()
            if state.ending is None:  # Another retry has landed since the head was read.
                return []
            steps = state.to_retry()
            if state.status == "completed" and not steps:
                raise InvalidStateError(
                    f"The job {log.head.name!r} has completed, and no map at its end has failed items.",
                    "Start another.",
                )
            await log.begin_work(batch)
            return [records.JobRetried(at=await self.runs.store.state.now(), steps=tuple(steps))]

        await log.append(plan)
        self._unfit.pop(address.id, None)
        await self.advance(address, "asked")

    def forget(self, id: str) -> None:
        """A job is over, or gone."""
        self._given.pop(id, None)
        self._unfit.pop(id, None)
        if alarm := self._alarms.pop(id, None):
            alarm.cancel()

    async def settle(self, workspace_id: str) -> None:
        """Have the idle jobs of a workspace give up their leases, which would keep it from being deleted."""
        here = [it for it in self.active.values() if it.log.address.workspace_id == workspace_id]
        await asyncio.gather(*(it.settle(however_long=True) for it in here))

    def _refuse_credentials(self, text: str, what: str) -> None:
        if any(secret in text for secret in self.runs.env.secrets()):
            raise InvalidInputError(
                f"{what} would store one of the agent's credentials.", "Read it in the step that needs it."
            )

    async def _create(self, log: JobLog, callee: Callee, created: records.JobCreated) -> JobHead:
        first: list[JobRecord] = [created, records.JobClaimed(at=created.at, owner=self._lifecycle.owner)]
        state = JobState()
        for record in first:
            state.apply(record)

        async def commit_and_launch() -> None:
            try:
                await log.create(first)
            except IntegrationError:  # It may have landed.
                self._set_alarm(log.address, _AFTER_A_FAULT)
                raise
            self._given[log.id] = callee
            self._launch(log, callee, state)

        async with self._lifecycle.work(), self._locks.setdefault(log.id, asyncio.Lock()):
            await self._lifecycle.hold()
            await finish(commit_and_launch())
        return log.head

    async def _claim(self, log: JobLog, occasion: Occasion) -> None:
        is_won, callee = False, None

        async def plan(batch: Batch) -> list[JobRecord]:
            nonlocal is_won, callee
            head, now = log.head, await self.runs.store.state.now()
            callee = self.callee_of(head) if self.can_run(head) else None
            if is_won := await self._is_to_be_taken(log, occasion, now):
                await self._lifecycle.hold()
                await log.begin_work(batch)
            elif callee and head.status == "waiting" and head.wake_at is not None:
                self._set_alarm(log.address, head.wake_at - now)
            return [records.JobClaimed(at=now, owner=self._lifecycle.owner)] if is_won else []

        try:
            await log.append(plan)
        except IntegrationError:
            if is_won:  # If it has landed, others take this agent for the job's live owner.
                self._set_alarm(log.address, _AFTER_A_FAULT)
            raise
        if is_won:
            self._launch(log, callee, None)

    async def _is_to_be_taken(self, log: JobLog, occasion: Occasion, now: float) -> bool:
        head = log.head
        if not head.is_open or (occasion != "overdue" and await self.is_live(head)):
            return False
        if occasion in ("cancelled", "overdue") or not self.can_run(head):
            return await log.is_cancelled()
        is_due = head.status != "waiting" or (head.wake_at is not None and head.wake_at <= now)
        return occasion == "asked" or is_due or bool(await log.call_revision())

    def _launch(self, log: JobLog, callee: Callee | None, fresh: JobState | None) -> None:
        execution = JobExecution(self.runs, self._turns, log, callee, is_own=log.id in self._given)
        self.active[log.id] = execution
        self._set_alarm(log.address, None)
        self._lifecycle.enter(execution.interrupt)
        if self._lifecycle.sealed:
            execution.interrupt()
        elif self._lifecycle.retiring.is_set():
            execution.retire()
        task = self._lifecycle.spawn(execution.run(fresh), log.id)
        task.add_done_callback(lambda _: self._after(execution))
        self.runs.store.followers.wake(log.id)

    def _after(self, execution: JobExecution) -> None:
        log, last = execution.log, execution.last
        logger.info("Job %s: %s.", log.id, last.status if last else "stopped")
        del self.active[log.id]
        self._lifecycle.leave(execution.interrupt)
        if last and last.status in ("completed", "cancelled"):
            self.forget(log.id)
        elif last and last.status == "blocked":
            self._unfit[log.id] = execution.callee
        elif last is None:  # Its last commit may have landed unheard, or left this agent as its owner.
            self._set_alarm(log.address, _AFTER_A_FAULT if execution.fault else 0)
        elif isinstance(last, records.JobPaused) and execution.has_unread_orders:
            self._set_alarm(log.address, 0)
        elif isinstance(last, records.JobPaused) and last.due_at is not None:
            self._set_alarm(log.address, last.due_at - last.at)
        execution.done.set()
        self.runs.store.followers.wake(log.id)

    def _set_alarm(self, address: JobAddress, seconds: float | None) -> None:
        """A job that has rested here goes on here, even without a worker. A timer is no task."""
        if old := self._alarms.pop(address.id, None):
            old.cancel()
        if seconds is not None and not self._lifecycle.retiring.is_set():
            self._alarms[address.id] = asyncio.get_running_loop().call_later(
                max(seconds, 0.001), self._ring, address, context=contextvars.Context()
            )

    def _ring(self, address: JobAddress) -> None:
        async def wake() -> None:
            async with self._waking.get():
                await self._lifecycle.in_turn(partial(self._try_to_advance, address))

        self._alarms.pop(address.id, None)
        self._lifecycle.spawn(wake(), "agents-kit alarm")

    async def _try_to_advance(self, address: JobAddress) -> None:
        try:
            if self._lifecycle.accepting:
                await self.advance(address)
                return None
        except NotFoundError:
            return self.forget(address.id)
        except (KitError, OSError) as error:
            logger.info("%s could not be taken up yet: %s", address.id, error)
        return self._set_alarm(address, _AFTER_A_FAULT)

    def _retire_all(self) -> None:
        while self._alarms:
            self._alarms.popitem()[1].cancel()
        for execution in self.active.values():
            execution.retire()
