"""A prompt as a step. Its run has an idempotency key, so every later attempt rejoins it."""

import asyncio
import hashlib
import random
from contextlib import nullcontext, suppress
from itertools import count

from _kit_core.errors import (
    AbortedError,
    BusyError,
    ClosedError,
    IntegrationError,
    InvalidStateError,
    KitError,
    NotFoundError,
    OutcomeUnknownError,
)
from _kit_core.tasks import finish
from _kit_core.values import Value, digest, new_id
from agents_kit._runs.runs import Runs
from agents_kit._runs.slots import is_in_run
from agents_kit._runs.unattended import move_on
from agents_kit._store.job_prompts import JobConversations
from agents_kit._store.journal import Journal
from agents_kit._values.prompts import PromptRequest
from agents_kit._values.runs import PromptResponse
from agents_kit._values.schemas import conform
from agents_kit.journal._job_records import StepStarted
from agents_kit.journal._job_state import RunAddress, Step, run_of
from agents_kit.journal._state import RunState, json_output, response_of
from agents_kit.workflows._codec import ANY, digest_of
from agents_kit.workflows._context import JobContext
from providers_kit import File

_FIRST_DELAY, _LONGEST_DELAY = 0.01, 1


class Reply(Value):
    """A prompt's stored result. It holds no passage and no user's reply, since those are erased in place."""

    response: PromptResponse | None = None
    """Without citations, and with `structured` as JSON."""
    is_whole: bool = False


def digest_of_request(request: PromptRequest, conversation: str | None, user: str | None) -> str:
    """The output type is left out. The stored answer is checked against it instead."""
    fields = {name: getattr(request, name) for name in request.model_fields_set - {"output_type"}}
    if request.attachments:
        fields["attachments"] = [
            hashlib.sha256(it.model_dump_json().encode()).hexdigest() if isinstance(it, File) else str(it)
            for it in request.attachments
        ]
    return digest_of([ANY.plain(fields), conversation, user])


class Prompting:
    def __init__(
        self, job: JobContext, request: PromptRequest, conversation: str | None, user: str | None
    ) -> None:
        self._job, self._runs, self._request = job, job.runs, request
        self._name, self._user = conversation, user
        self._conversations = JobConversations(job.runs.store, job.log.head)

    async def perform(self, step: Step) -> None:
        job = self._job
        lock = job.conversations.setdefault(self._name, asyncio.Lock()) if self._name else asyncio.Lock()
        await (job.activity.rest(lock.acquire()) if lock.locked() else lock.acquire())
        try:
            while not step.is_over:
                job.nudged.discard(step.id)
                await self._in_turn(step)
                if not step.is_over and step.id not in job.nudged:
                    await job.waits.rest(step)
        except asyncio.CancelledError:
            if not job.is_stopped and (run := run_of(step)):
                with suppress(KitError):  # The end of the job tries again.
                    await finish(abort_run(self._runs, job.log.address.workspace_id, run))
            raise
        finally:
            lock.release()

    async def response(self, step: Step) -> PromptResponse:
        job = self._job
        reply: Reply = await job.outcome(step, Reply.model_validate_json)
        response = reply.response
        if not reply.is_whole:
            response = (
                await job.while_busy(job.patience.until_done(lambda: self._read_again(step))) or response
            )
        if response is None:
            await job.block(
                f"The reply to {step.name!r} was erased with its conversation.", "Cancel the job."
            )
        if (shape := self._request.output_type) is None or response.stop_reason == "blocked":
            return response.model_copy(update={"structured": None})
        raw = response.structured
        return response.model_copy(
            update={"structured": await job.outcome(step, lambda _: conform(raw, shape))}
        )

    async def _in_turn(self, step: Step) -> None:
        """A job that a tool started does not queue, since that tool's run may hold the last turn."""
        activity = self._job.activity
        async with nullcontext() if is_in_run() else self._job.turns.prompts.get():
            await activity.begin_effect()
            try:
                await self._despite_faults(step)
            finally:
                activity.end_effect()

    async def _despite_faults(self, step: Step) -> None:
        """Neither a busy agent, nor its shutdown, nor a fault of its store is an outcome of the prompt."""
        job, store, lifecycle = self._job, self._runs.store.state, self._runs.lifecycle
        faults = 0
        for tries in count():
            known_faults = store.faults
            try:
                return await self._attempt(step)
            except BusyError:
                await asyncio.sleep(min(_FIRST_DELAY * 2 ** min(tries, 16), _LONGEST_DELAY) * random.random())
            except Exception as error:
                if lifecycle.sealed or (isinstance(error, ClosedError) and lifecycle.retiring.is_set()):
                    await job.activity.rest(asyncio.get_running_loop().create_future())
                elif isinstance(error, IntegrationError | OSError) and store.faults != known_faults:
                    await job.patience.after(error, faults := faults + 1)
                else:
                    await job.patience.until_done(lambda: self._shelve(step))
                    return job.fail(step, error)
        raise AssertionError

    async def _attempt(self, step: Step) -> None:
        if step.status == "waiting" and await self._is_undecided(step):
            return
        journal = await self._journal(step)
        request = self._request.model_copy(update={"idempotency_key": step.key})
        await self._let_other_job_finish(journal, step)
        response = await self._runs.prompt(journal, request)
        if response.status == "waiting":
            self._job.wait(step)
            return
        run = journal.state.run
        run = run if run and run.id == response.run_id else await journal.find_run(response.run_id)
        assert run
        is_private = journal.info.user is not None
        kept = None if is_private else _as_json(run).model_copy(update={"citations": []})
        reply = Reply(response=kept, is_whole=not is_private and not response.citations)
        self._job.complete(step, reply.model_dump_json())

    async def _journal(self, step: Step) -> Journal:
        """That of the step's run. The step is stored as started before the run can begin."""
        job, known = self._job, run_of(step)
        if known and step.status == "new" and not await self._can_go_on(step):  # The job was retried.
            known = None
        if step.status != "running":
            id, key = (known.conversation_id, step.key) if known else await self._new_place(step)
            job.write(StepStarted(at=job.time(), step=step.id, conversation_id=id, key=key, idempotent=True))
        await job.writer.flushed()
        run = run_of(step)
        assert run
        try:
            return await self._conversations.prepare(step.id, run, is_own=not self._name, user=self._user)
        except NotFoundError:
            raise OutcomeUnknownError(
                f"The conversation of {step.name!r} was deleted before its reply was stored.",
                "job.retry() sends the prompt again.",
            ) from None

    async def _new_place(self, step: Step) -> tuple[str, str]:
        store, key = self._runs.store, digest(self._job.id, str(step.id), str(step.attempts))
        if self._name is None:
            return new_id("conversation"), key
        return (await store.journal_named(self._job.log.address.workspace_id, self._name, self._user)).id, key

    async def _run(self, step: Step) -> RunState | None:
        known = run_of(step)
        return (await find_run(self._runs, self._job.log.address.workspace_id, known))[1] if known else None

    async def _is_undecided(self, step: Step) -> bool:
        run = await self._run(step)
        return run is not None and run.status == "waiting" and not run.is_decided

    async def _can_go_on(self, step: Step) -> bool:
        """Whether a retry can keep the run, and with it the tool calls that it has finished."""
        run = await self._run(step)
        return run is not None and (run.is_open or run.status == "completed")

    async def _let_other_job_finish(self, journal: Journal, step: Step) -> None:
        """A new prompt would close the interrupted run of another job that shares the conversation."""
        own, run = run_of(step), (await journal.refresh()).open_run if self._name else None
        if (
            run
            and own
            and run.id != own.id
            and run.status != "failed"
            and await journal.belongings.job_of(run.id)
        ):
            await move_on(self._runs, journal)

    async def _shelve(self, step: Step) -> None:
        if known := run_of(step):
            with suppress(NotFoundError, InvalidStateError):
                await self._conversations.shelve(known)

    async def _read_again(self, step: Step) -> PromptResponse | None:
        return _as_json(run) if (run := await self._run(step)) else None


async def find_run(
    runs: Runs, workspace_id: str, known: RunAddress
) -> tuple[Journal | None, RunState | None]:
    with suppress(NotFoundError, AbortedError, InvalidStateError):
        journal = await runs.store.journal(workspace_id, known.conversation_id)
        return journal, await journal.find_run(known.id)
    return None, None


async def abort_run(runs: Runs, workspace_id: str, known: RunAddress) -> None:
    journal, run = await find_run(runs, workspace_id, known)
    if journal and run and run.is_open:
        await runs.abort(journal)


def _as_json(run: RunState) -> PromptResponse:
    has_answer = run.start.settings.output_schema is not None and not run.is_blocked
    return response_of(run, json_output(run) if has_answer else None)
