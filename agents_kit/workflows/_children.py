"""Child workflows and maps. Both are branches of their job, in its log and under its lease."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from typing import Any

from _kit_core.progress import Progress, is_watched, progress_bar
from agents_kit._telemetry import traced
from agents_kit.journal._job_records import StepEnded
from agents_kit.journal._job_state import Step
from agents_kit.workflows._branch import Branch, Perform, carry_out
from agents_kit.workflows._callee import Call
from agents_kit.workflows._context import JobContext
from agents_kit.workflows._replay import Signature
from agents_kit.workflows._steps import perform_step

ITEMS_PER_TURN = 512
"""So many items are handled before other tasks get the event loop."""
_FIGURES = "{n} of {total}{postfix}, {elapsed}"


def signature_of(call: Call) -> Signature:
    return Signature("workflow" if call.callee.is_workflow else "step", call.callee.name, call.digest)


def performer(job: JobContext, flow: object, call: Call) -> Perform:
    if call.callee.is_workflow:
        return partial(_perform_child, job, flow, call)
    return partial(perform_step, job, call)


@traced("execute_step", lambda job, flow, call, step: (job.id, step, call.plain, job.runs.env.secrets))
async def _perform_child(job: JobContext, flow: object, call: Call, step: Step) -> None:
    work = partial(call.callee.function, flow, *call.args, **call.kwargs)
    outcome: str | Exception
    try:
        outcome = call.callee.dump_result(await job.activity.rest(Branch(job, step.id).run(work)))
    except Exception as error:
        outcome = error
    if job.is_stopped:  # What a workflow makes of its own cancellation is no outcome.
        raise asyncio.CancelledError
    if isinstance(outcome, str):
        job.complete(step, outcome)
    else:
        job.fail(step, outcome)


class Map:
    def __init__(self, job: JobContext, flow: object, calls: Sequence[Call], *, goes_on: bool) -> None:
        self._job, self._flow, self._calls, self._goes_on = job, flow, calls, goes_on
        self._items: dict[int, Step] = {}
        self._failures = 0

    async def perform(self, concurrency: int, shows_progress: bool, step: Step) -> None:
        job = self._job
        self._find_items(step)
        left = [at for at in range(len(self._calls)) if at not in self._items or not self._items[at].is_over]
        async with self._progress(step, shows_progress) as progress:
            progress.done, progress.total = len(self._calls) - len(left), len(self._calls)
            work = partial(self._work, step, iter(left), progress)
            tasks = [asyncio.create_task(work()) for _ in range(min(concurrency, len(left)))]
            job.activity.tasks.update(tasks)
            for outcome in await job.activity.rest(asyncio.gather(*tasks, return_exceptions=True)):
                if outcome is not None:
                    raise outcome
        first = None if self._goes_on else min(self._failed(), key=lambda item: item.turn, default=None)
        job.write(StepEnded(at=job.time(), step=step.id, error=first.error if first else None))

    async def results(self, step: Step, load: Callable[[str], Any]) -> list[Any]:
        job, results = self._job, []
        if step.error:
            raise job.exceptions.rebuild(step.error, step.id)
        self._find_items(step)
        for index in range(len(self._calls)):
            if (error := (item := self._items[index]).error) and not self._goes_on:
                raise job.exceptions.rebuild(error, step.id)
            results.append(job.exceptions.rebuild(error, step.id) if error else await job.outcome(item, load))
            if (index + 1) % ITEMS_PER_TURN == 0:
                await job.give_way()
        return results

    async def _work(self, step: Step, indexes: Iterator[int], progress: Progress) -> None:
        job = self._job
        job.activity.enter()
        try:
            for index in indexes:
                call, item = self._calls[index], self._items.get(index)
                if job.is_stopped:
                    raise asyncio.CancelledError
                if item is None:
                    await job.replay.unless_moved(signature := signature_of(call))
                    if self._failures and not self._goes_on:
                        continue
                    item = self._items[index] = job.open(signature, step.id, index)
                job.replay.claim(item)
                await carry_out(job, item, performer(job, self._flow, call))
                self._failures += item.error is not None
                progress.done += 1
                progress.note = f"{self._failures} failed" if self._failures else ""
        finally:
            job.activity.leave()

    def _find_items(self, step: Step) -> None:
        self._items = {item.turn: item for item in self._job.state.children[step.id]}
        self._failures = len(self._failed())

    def _failed(self) -> list[Step]:
        return [item for item in self._items.values() if item.status == "failed"]

    def _progress(self, step: Step, is_wanted: bool) -> AbstractAsyncContextManager[Progress]:
        if is_wanted and is_watched():
            return progress_bar(step.name, _FIGURES, delay=0.2)
        return nullcontext(Progress())
