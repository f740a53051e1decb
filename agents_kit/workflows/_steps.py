"""Running a function as a step: its approval, its attempts and their ends."""

import asyncio
import copy
import json
import logging
from contextlib import nullcontext, suppress
from functools import partial

from _kit_core.errors import (
    ConflictError,
    DeadlineError,
    DeniedError,
    InvalidInputError,
    InvalidStateError,
    OutcomeUnknownError,
    StepTimeoutError,
)
from _kit_core.tasks import run_bounded
from _kit_core.values import check_json, digest, new_id
from agents_kit._calling.tool import needs_approval
from agents_kit._runs.gate import check_fit
from agents_kit._store.belongings import Approvals
from agents_kit._store.job_orders import JobOrders, grant_name
from agents_kit._telemetry import traced
from agents_kit._values.decisions import Allow, Approver, Deny, Interaction
from agents_kit.journal._job_records import StepStarted
from agents_kit.journal._job_state import Step
from agents_kit.workflows._callee import Call
from agents_kit.workflows._context import JobContext
from agents_kit.workflows._place import InStep, place

_LONGEST_RETRY_DELAY = 3600
_LONGEST_QUESTION = 1_000_000
CHECK_FIRST = "Find out whether it had its effect. job.retry() runs it again."

logger = logging.getLogger("agents_kit")


def step_key() -> str:
    """Within a step, a key that is the same at every attempt, for a service that drops repeated requests."""
    if not isinstance(here := place.get(), InStep):
        raise InvalidStateError(
            "step_key() was called outside a step.", "Call it in one that flow.step runs."
        )
    return digest(here.key)


async def perform_step(job: JobContext, call: Call, step: Step) -> None:
    options = call.callee.options
    if step.status == "running" and not (step.idempotent and options.idempotent):
        return job.fail(step, _unknown_after_a_crash(step))
    if options.approval or step.interaction or step.decision:
        await _approve(job, call, step)
    while not step.is_over:
        if step.until is not None:
            await job.waits.rest(step)
        async with nullcontext() if call.callee.is_async else job.turns.threads.get():
            await job.activity.begin_effect()
            try:
                await _attempt(job, call, step)
            finally:
                job.activity.end_effect()
    return None


def _unknown_after_a_crash(step: Step) -> OutcomeUnknownError:
    return OutcomeUnknownError(
        f"The step {step.name!r} (step {step.id} in job.info()) was cut short.",
        f"{CHECK_FIRST} A step that is safe to repeat can say so with @step(idempotent=True).",
    )


@traced("execute_step", lambda job, call, step: (job.id, step, call.plain, job.runs.env.secrets))
async def _attempt(job: JobContext, call: Call, step: Step) -> None:
    options = call.callee.options
    job.write(StepStarted(at=job.time(), step=step.id, idempotent=options.idempotent))
    try:
        await job.writer.flushed()
    except asyncio.CancelledError:
        job.wait(step)  # It has not run, so its outcome is not in doubt.
        raise
    body, name = _run_body(job, call, step), f"step {step.name}"
    if call.callee.is_async:
        is_in_time = await run_bounded(body, timeout=options.timeout, name=name) is not None
    else:
        job.bodies.add(task := asyncio.create_task(body, name=name))
        task.add_done_callback(job.bodies.discard)
        await asyncio.wait([task], timeout=options.timeout)
        is_in_time = not task.cancel()
    if step.status == "running":
        _cut_short(job, call, step, is_in_time)


async def _run_body(job: JobContext, call: Call, step: Step) -> None:
    """It stores its own end, since a plain function returns even after its call was cancelled."""
    callee, attempt = call.callee, step.attempts
    place.set(InStep(f"{job.id}/{step.id}", callee.core))
    may_repeat = step.failures < callee.options.retries
    args, kwargs = copy.deepcopy((call.args, call.kwargs)) if may_repeat else (call.args, call.kwargs)
    try:
        result = await job.runs.env.threads.call(partial(callee.function, *args, **kwargs), label=step.name)
        may_repeat = False  # It has had its effect, even if its result cannot be stored.
        outcome: str | BaseException = callee.dump_result(result)
    except (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        outcome = error
    if step.status != "running" or step.attempts != attempt:
        return
    if isinstance(outcome, str):
        job.complete(step, outcome)
    else:
        _fail_attempt(job, call, step, outcome, may_repeat)


def _cut_short(job: JobContext, call: Call, step: Step, is_in_time: bool) -> None:
    options = call.callee.options
    if is_in_time:
        error = OutcomeUnknownError(f"The step {step.name!r} was cancelled from within.", CHECK_FIRST)
        return job.fail(step, error)
    cause = f"The step {step.name!r} passed its timeout of {options.timeout:g} s."
    if options.idempotent:
        return _fail_attempt(job, call, step, DeadlineError(cause), step.failures < options.retries)
    return job.fail(step, StepTimeoutError(cause, CHECK_FIRST))


def _fail_attempt(job: JobContext, call: Call, step: Step, error: BaseException, may_repeat: bool) -> None:
    if not may_repeat:
        return job.fail(step, error)
    delay = min(call.callee.options.retry_delay * 2 ** min(step.failures, 64), _LONGEST_RETRY_DELAY)
    return job.wait(step, until=job.now() + delay, error=job.exceptions.describe(error))


async def _approve(job: JobContext, call: Call, step: Step) -> None:
    """Returns once the step may run, or has failed."""
    if not (step.interaction or step.decision):
        if step.status == "running" or step.failures or not await _must_ask(job, call):
            return
        _ask(job, call, step)
    if step.interaction and (approver := job.runs.env.config.approver):
        await job.writer.flushed()
        await _put_to_approver(job, step, approver)
    while step.interaction:
        await job.waits.rest(step)
    if step.decision and not isinstance(step.decision, Allow):
        reason = step.decision.reason if isinstance(step.decision, Deny) else None
        cause = f"The step {step.name!r} was denied and did not run" + (f": {reason}" if reason else ".")
        job.fail(step, DeniedError(cause))


async def _must_ask(job: JobContext, call: Call) -> bool:
    store, name = job.runs.store, call.callee.name
    if name in job.state.allowed:
        return False
    workspace = await job.patience.until_done(partial(store.workspaces.load, job.log.address.workspace_id))
    with suppress(Exception):  # If the user's function raises, a person decides.
        if not needs_approval(call.callee.options.approval, workspace, call.plain):
            return False
    return not await job.patience.until_done(
        partial(Approvals(store.state, workspace).allow, grant_name(name))
    )


def _ask(job: JobContext, call: Call, step: Step) -> None:
    try:
        check_json(call.plain, max_depth=100, max_values=100_000)
        interaction = Interaction(
            id=new_id("interaction"),
            kind="approval",
            title=f"Run {step.name}?",
            workspace_id=job.log.address.workspace_id,
            conversation_id=job.id,
            run_id=job.id,
            call_id=str(step.id),
            tool=step.name,
            arguments=json.loads(job.hidden(json.dumps(call.plain))),
        )
        if len(interaction.model_dump_json()) > _LONGEST_QUESTION:
            raise ValueError(f"they have over {_LONGEST_QUESTION:,} characters; pass a reference")
    except ValueError as error:
        return job.fail(step, InvalidInputError(f"The arguments of {step.name!r} cannot be shown: {error}."))
    return job.wait(step, interaction=interaction)


async def _put_to_approver(job: JobContext, step: Step, approver: Approver) -> None:
    """Its decision goes the way of any other, so that only one is used."""
    store = job.runs.store
    async with job.approver_turn:
        if not (asked := step.interaction):
            return
        try:
            if (decision := await job.runs.env.threads.call(approver, asked.model_copy(deep=True))) is None:
                return
            check_fit(asked, decision)
            orders = JobOrders(store.state, store.agent_id, await store.jobs.log(job.log.address))
            await orders.decide(asked.id, decision, "approver")
            job.hear_orders()
        except ConflictError:
            return  # Someone else was quicker, and their decision stands.
        except Exception as error:
            logger.warning("The approver raised %s, so %s stays pending.", type(error).__name__, asked.id)
