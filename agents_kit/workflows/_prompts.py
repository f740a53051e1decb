"""A prompt as a step. Its run has an idempotency key, so every later attempt rejoins it."""

import asyncio
import hashlib
import logging
import random
from contextlib import nullcontext, suppress
from functools import partial
from itertools import count

from _kit_core.errors import (
    BusyError,
    ClosedError,
    ConflictError,
    DeadlineError,
    IntegrationError,
    InvalidConfigError,
    InvalidInputError,
    KitError,
    NotFoundError,
    OutcomeUnknownError,
    UnsupportedError,
)
from _kit_core.tasks import finish
from _kit_core.values import Value, digest, new_id
from agents_kit._runs.runs import Caller
from agents_kit._runs.slots import is_in_run
from agents_kit._store.job_prompts import JobConversations, shelve
from agents_kit._store.job_views import SHORT_WAIT
from agents_kit._store.journal import Journal
from agents_kit._values.prompts import PromptRequest
from agents_kit._values.runs import PromptResponse, error_of
from agents_kit._values.schemas import conform
from agents_kit.journal._job_records import RunGivenUp, StepStarted
from agents_kit.journal._job_state import Step, run_of
from agents_kit.journal._state import RunState, json_output, response_of
from agents_kit.workflows._codec import ANY, digest_of
from agents_kit.workflows._context import JobContext
from agents_kit.workflows._prompt_runs import close_run, fail_with_run, find_run, given_up
from providers_kit import File

_FIRST_DELAY, _LONGEST_REST = 0.01, 60
_QUICK_TRIES = 7
"""After so many, which take about a second, a prompt that is held up lets its job rest."""

logger = logging.getLogger("agents_kit")


class Reply(Value):
    """A prompt's stored result. It holds no passage and no user's reply, since those are erased in place."""

    response: PromptResponse | None = None
    """Without citations, and with `structured` as JSON."""
    is_whole: bool = False


def digest_of_request(request: PromptRequest, conversation: str | None, user: str | None) -> str:
    """The timeout may change. So may the output type, against which the stored answer is checked."""
    fields = {name: getattr(request, name) for name in request.model_fields_set - {"output_type", "timeout"}}
    if request.attachments:
        fields["attachments"] = [
            hashlib.sha256(it.model_dump_json().encode()).hexdigest() if isinstance(it, File) else str(it)
            for it in request.attachments
        ]
    return digest_of([ANY.plain(fields), conversation, user])


class _UnfitError(Exception):
    """This agent cannot go on with the run, but another may."""


class Prompting:
    def __init__(
        self, job: JobContext, request: PromptRequest, conversation: str | None, user: str | None
    ) -> None:
        self._job, self._runs, self._request = job, job.runs, request
        self._name, self._user = conversation, user
        self._conversations = JobConversations(job.runs.store, job.log.head)
        self._caller = Caller(request.output_type, is_job=True)

    async def perform(self, step: Step) -> None:
        job = self._job
        lock = job.conversations.setdefault(self._name, asyncio.Lock()) if self._name else asyncio.Lock()
        await (job.activity.rest(lock.acquire()) if lock.locked() else lock.acquire())
        try:
            await self._until_over(step)
            if self._name is None and step.conversation_id:  # No prompt follows, so they would pile up.
                await self._runs.env.resources.close_or_log(step.conversation_id)
        except _UnfitError as unfit:
            await job.block(
                f"The prompt {step.name!r} cannot go on here. {unfit}", "Then start the job again."
            )
        except asyncio.CancelledError:
            if not job.is_stopped:
                with suppress(KitError):  # The end of the job tries again.
                    await finish(close_run(job, step))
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
        load = partial(_conformed, response.structured, shape, is_private=reply.response is None)
        return response.model_copy(update={"structured": await job.outcome(step, lambda _: load())})

    async def _until_over(self, step: Step) -> None:
        job, tries = self._job, 0 if step.until is None else _QUICK_TRIES
        while not step.is_over:
            job.nudged.discard(step.id)
            if not await self._despite_faults(step):
                await self._hold_back(step, tries := tries + 1)
            elif not step.is_over and step.id not in job.nudged:
                tries = 0
                await job.waits.rest(step)

    async def _hold_back(self, step: Step, tries: int) -> None:
        """Until the next try, which comes the later the longer the prompt has waited."""
        job = self._job
        if tries <= _QUICK_TRIES and not self._runs.lifecycle.retiring.is_set():
            return await asyncio.sleep(_FIRST_DELAY * 2**tries * random.random())
        now, timeout = job.now(), self._request.timeout
        if step.until is None or step.until <= now:
            delay = min(max((now - step.attempted_at) / 4, 2 * SHORT_WAIT), _LONGEST_REST)
            until = now + delay * random.uniform(0.6, 1)
            is_cut_short = timeout and now < step.attempted_at + timeout < until
            job.wait(step, until=step.attempted_at + (timeout or 0) if is_cut_short else until)
        return await job.waits.rest(step)

    async def _despite_faults(self, step: Step) -> bool:
        """Says whether the step has ended or waits for a decision. If not, it is to be tried again later.

        Neither a busy agent, nor its shutdown, nor a fault of its store is an outcome of the prompt.
        """
        job, store, lifecycle = self._job, self._runs.store.state, self._runs.lifecycle
        for faults in count(1):
            known_faults, self._caller.run = store.faults, None
            try:
                return await self._attempt(step)
            except Exception as error:
                if lifecycle.sealed or (isinstance(error, ClosedError) and lifecycle.retiring.is_set()):
                    await job.activity.rest(asyncio.get_running_loop().create_future())
                elif isinstance(error, BusyError) and not self._caller.run:
                    return False
                elif isinstance(error, IntegrationError | OSError) and store.faults != known_faults:
                    await job.patience.after(error, faults)
                else:
                    await job.patience.until_done(partial(self._fail_unless_going_on, step, error))
                    return step.is_over
        raise AssertionError

    async def _attempt(self, step: Step) -> bool:
        job = self._job
        if step.status == "waiting" and await self._is_undecided(step):
            if step.until is not None:
                job.wait(step)
            return True
        if self._name and not await self._has_its_turn(step):
            return False
        # A job that a tool started does not queue, since that tool's run may hold the last turn.
        async with nullcontext() if is_in_run() else job.turns.prompts.get():
            await job.activity.begin_effect()
            try:
                await self._send(step)
            finally:
                job.activity.end_effect()
        return True

    async def _has_its_turn(self, step: Step) -> bool:
        """Only spares a try that is bound to fail. The commit that starts the run checks again."""
        journal, timeout = await self._journal(step), self._request.timeout
        run, own = (await journal.refresh()).open_run, run_of(step)
        if not run or (own and await journal.belongings.first_position_of(own.id)):
            return True
        if await self._runs.supervisor.is_free_for_job(journal):
            return True
        if timeout and self._job.now() >= step.attempted_at + timeout:
            raise DeadlineError(
                f"The prompt {step.name!r} was not sent: the conversation {self._name!r} stayed busy for "
                f"{timeout:g} s.",
                "See its pending(), or give the prompt a longer timeout.",
            )
        await self._help_along(journal, run)
        return False

    async def _help_along(self, journal: Journal, run: RunState) -> None:
        """The job whose run is in the way may have lost its process, and there may be no worker."""
        runs = self._runs
        rests = not (
            run.pending or self._job.activity.is_closing or await runs.supervisor.is_live(journal, run)
        )
        if rests and await journal.belongings.job_of(run.id):
            with suppress(KitError):
                await runs.advance(journal, unattended=True, only_if=lambda: journal.state.open_run is run)

    async def _send(self, step: Step) -> None:
        if step.status == "waiting" and step.key:
            self._start(step, step.conversation_id, step.key)
        journal = await self._journal(step)
        request = self._request.model_copy(update={"idempotency_key": step.key})
        response = await self._runs.prompt(journal, request, self._caller)
        if response.status == "waiting":
            await self._on_pending(step, journal, response)
            return
        run = journal.state.run
        run = run if run and run.id == response.run_id else await journal.find_run(response.run_id)
        assert run
        is_private = journal.info.user is not None
        kept = None if is_private else _as_json(run).model_copy(update={"citations": []})
        reply = Reply(response=kept, is_whole=not is_private and not response.citations)
        self._job.complete(step, reply.model_dump_json())

    async def _on_pending(self, step: Step, journal: Journal, response: PromptResponse) -> None:
        self._job.wait(step)

    async def _journal(self, step: Step) -> Journal:
        """That of the step's run. The step is stored as started before the run can begin."""
        if step.key is None or (step.status == "new" and await self._ended_without_effect(step)):
            self._start(step, *await self._new_place(step))
        elif step.status == "new":  # The job was retried.
            self._start(step, step.conversation_id, step.key)
        await self._job.writer.flushed()
        run = run_of(step)
        assert run
        return await self._conversations.prepare(step.id, run, is_own=not self._name, user=self._user)

    def _start(self, step: Step, conversation_id: str | None, key: str) -> None:
        at = self._job.time()
        self._job.write(
            StepStarted(at=at, step=step.id, conversation_id=conversation_id, key=key, idempotent=True)
        )

    async def _new_place(self, step: Step) -> tuple[str, str]:
        store, key = self._runs.store, digest(self._job.id, str(step.id), str(step.attempts))
        if self._name is None:
            return new_id("conversation"), key
        return (await store.journal_named(self._job.log.address.workspace_id, self._name, self._user)).id, key

    async def _is_undecided(self, step: Step) -> bool:
        _, run = await find_run(self._job, step)
        return run is not None and run.status == "waiting" and not run.is_decided

    async def _ended_without_effect(self, step: Step) -> bool:
        """Whether its run was closed after the step had failed, and nobody needs to be told."""
        record = await given_up(self._job, step, (await find_run(self._job, step))[1])
        return record is not None and not record.effects

    async def _fail_unless_going_on(self, step: Step, error: Exception) -> None:
        """An error is the step's outcome only once its run cannot go on by itself."""
        job = self._job
        journal, run = await find_run(job, step)
        if not (journal and run):
            return self._fail_without_run(step, error, is_deleted=bool(step.key) and not journal)
        if run.is_open and not self._caller.run and isinstance(error, InvalidConfigError | UnsupportedError):
            raise _UnfitError(error)
        stopped_by, is_shelved = run.error, run.is_open and await shelve(journal, run.id)
        if stopped_by and isinstance(error, ConflictError):  # It stopped in the process that took it over.
            error = error_of(stopped_by)
        is_unusable = isinstance(error, InvalidInputError) if run.status == "completed" else not run.is_open
        if is_shelved or is_unusable:
            return await fail_with_run(job, step, journal, run, error)
        cause = type(error).__name__ if self._caller.run else error  # That of a run may quote a prompt.
        logger.warning("The prompt %r of %s will be tried again: %s", step.name, job.id, cause)
        return None

    def _fail_without_run(self, step: Step, error: Exception, *, is_deleted: bool) -> None:
        if is_deleted and (self._caller.run or isinstance(error, NotFoundError)):
            self._job.write(RunGivenUp(at=self._job.time(), step=step.id, effects=()))
            error = OutcomeUnknownError(
                f"The conversation of {step.name!r} was deleted before its reply was stored.",
                "job.retry() sends the prompt anew, which may repeat any tool that it had run.",
            )
        self._job.fail(step, error)

    async def _read_again(self, step: Step) -> PromptResponse | None:
        _, run = await find_run(self._job, step)
        return _as_json(run) if run else None


def _conformed(answer: object, shape: object, *, is_private: bool) -> object:
    try:
        return conform(answer, shape)
    except Exception:
        if is_private:  # The job stores why it is blocked.
            raise ValueError("it is a user's reply, so the details are left out") from None
        raise


def _as_json(run: RunState) -> PromptResponse:
    has_answer = run.start.settings.output_schema is not None and not run.is_blocked
    return response_of(run, json_output(run) if has_answer else None)
