"""Starting, resuming, steering and stopping the runs of a conversation."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine
from contextlib import suppress
from typing import Any, Literal, Unpack, overload

from _kit_core.errors import ClosedError, InvalidInputError, KitError, LimitError, NotFoundError
from _kit_core.tasks import Deadline, cancel_and_wait, finish
from agents_kit._api.base import ConversationHandle, request_of
from agents_kit._runs.admission import Admission, is_known, mark_keyed, run_id_of, screened
from agents_kit._runs.execution import aborted
from agents_kit._runs.run import Run, find_run
from agents_kit._store.workers import has_worker
from agents_kit._values.ids import new_id
from agents_kit._values.prompts import PromptFields, PromptRequest, QueuedMessage, message_of, settings_of
from agents_kit._values.runs import PromptResponse, T
from agents_kit.events import Event, RunEnd
from agents_kit.journal._records import Queued, Record, Withdrawn
from storage_kit import Batch

Prompt = str | PromptRequest
_ABORT_DEADLINE = 5
"""Seconds after which `abort` no longer waits for a silent store."""


class Prompting(ConversationHandle):
    @overload
    async def prompt(
        self, text: Prompt, *, output_type: type[T], **fields: Unpack[PromptFields]
    ) -> "PromptResponse[T]": ...
    @overload
    async def prompt(
        self, text: Prompt, *, output_type: object = None, **fields: Unpack[PromptFields]
    ) -> PromptResponse: ...
    async def prompt(self, text: Prompt, **fields: Any) -> PromptResponse:
        """Run a prompt until it completes or waits for a decision.

        Cancelling this call aborts the run. With an `idempotency_key` it only interrupts it, and a repeat of
        the key goes on.
        """
        admission, request = self._admission(), request_of(PromptRequest, text, fields, "text")
        response = await self._see_through(admission, admission.start(request))
        assert response
        return response

    async def prompt_stream(
        self, text: Prompt, *, output_type: Any = None, **fields: Unpack[PromptFields]
    ) -> AsyncGenerator[Event, None]:
        """Run a prompt and yield its events, ending with `RunEnd` or raising what `prompt` would.

        Cancelling the wait for an event stops the run as it does for `prompt`. Leaving the stream does not.
        """
        admission, request = self._admission(), _request(text, output_type, fields)
        subscription, waiters = self._journal.subscribe(), []
        try:
            await admission.start(request)
            run = self._run_of(admission)
            assert run
            waiter = self._core.runs.spawn(self._quiet_outcome(admission), "stream")
            waiters.append(waiter)
            waiter.add_done_callback(lambda _: subscription.close())
            while event := await subscription.get():
                if event.run_id == run.id and not isinstance(event, RunEnd):
                    yield event
            outcome = waiter.result() if not waiter.cancelled() else await run.wait()
            if isinstance(outcome, KitError):
                raise outcome
            yield RunEnd(conversation_id=self.id, run_id=run.id, response=outcome)
        except asyncio.CancelledError:
            await finish(_stop_own(admission, *waiters))
            raise
        finally:
            subscription.close()
            for waiter in waiters:  # Left behind, it would take the run over for a caller who has gone.
                with suppress(RuntimeError):  # It may be on another loop, which has closed.
                    waiter.get_loop().call_soon_threadsafe(waiter.cancel)

    @overload
    async def start(
        self, text: Prompt, *, output_type: type[T], **fields: Unpack[PromptFields]
    ) -> Run[T]: ...
    @overload
    async def start(
        self, text: Prompt, *, output_type: object = None, **fields: Unpack[PromptFields]
    ) -> Run: ...
    async def start(self, text: Prompt, **fields: Any) -> Run:
        """Store a prompt and return its run, which the agent carries on with."""
        admission, request = self._admission(), request_of(PromptRequest, text, fields, "text")
        await admission.start(request)
        run = self._run_of(admission)
        assert run
        return run

    @overload
    async def get_run(self, id: str, *, output_type: type[T]) -> Run[T]: ...
    @overload
    async def get_run(self, id: str) -> Run: ...
    async def get_run(self, id: str, *, output_type: Any = None) -> Run:
        """Attach to a run or a queued prompt, in any process. This starts nothing."""
        self._require_open()
        run = await find_run(self._core, self._journal, id)
        if run is None or run.is_open:
            self._core.runs.output_types.remember(id, output_type)
        return Run(self._core, self._journal, id, output_type)

    # `| Any` stands for None, as in typeshed: a caller who has just decided knows that there is a run.
    @overload
    async def resume(self, *, output_type: type[T]) -> "PromptResponse[T] | Any": ...
    @overload
    async def resume(self) -> PromptResponse | Any: ...
    async def resume(self, *, output_type: Any = None) -> PromptResponse | None:
        """Go on with the unfinished run, or else the next queued prompt. `None` if there is neither.

        After `resolve_notification` this gives the outcome of the decided run, even if a worker was quicker.
        """
        decided = self._core.runs.decided.get(self._journal)
        admission = self._admission(output_type)
        if decided and await has_worker(self._core.store, self._core.id):
            return await self._see_through(admission, admission.rejoin(decided))
        return await self._see_through(admission, admission.resume())

    async def abort(self) -> None:
        """End the unfinished run, in whichever process it is, and withdraw what is pending."""
        self._core.runs.decided.pop(self._journal, None)
        self._require_open()
        try:
            with Deadline(_ABORT_DEADLINE):
                # A run of this process is stopped before the store is asked, which may not answer.
                is_here = self.id in self._core.runs.active
                if run := (is_here and self._journal.state.open_run) or (await self._state()).open_run:
                    await self._core.runs.abort(self._journal, run.id)
        finally:
            await self._core.resources.close(self.id)

    async def steer(self, text: str) -> str:
        """Queue a message for after the current tools, before the next model call. Returns its id."""
        return await self._queue_message("steer", text)

    async def follow_up(self, text: str) -> str:
        """Queue a message for when the run would stop. Returns its id."""
        return await self._queue_message("follow_up", text)

    async def enqueue(self, text: Prompt, *, output_type: Any = None, **fields: Unpack[PromptFields]) -> str:
        """Queue a prompt for a run of its own, and return that run's id. This only records.

        It is started by the agent that ends the run before it, by `resume`, or by a worker.
        """
        self._admit_message()
        request = _request(text, output_type, fields)
        id = run_id_of(self._journal, request)
        request = await screened(self._core, self._journal, id, request)
        item = QueuedMessage(id=id, kind="prompt", message=message_of(request), settings=settings_of(request))
        self._core.runs.output_types.remember(id, request.output_type)
        return await self._queue(item, keyed=request.idempotency_key is not None)

    async def queued(self) -> list[QueuedMessage]:
        """The messages that wait for their turn, oldest first."""
        return list((await self._state()).queue.values())

    async def withdraw(self, id: str) -> None:
        """Take back a queued message. One that was already delivered raises `NotFoundError`."""

        async def plan(batch: Batch) -> list[Record]:
            if id not in self._journal.state.queue:
                raise NotFoundError(
                    f"No queued message has the id {id!r:.80}; it may have been delivered. See queued()."
                )
            return [Withdrawn(queued_id=id)]

        self._require_open()
        await self._journal.append(plan)
        self._core.runs.output_types.forget(id)

    def _admission(self, output_type: Any = None) -> Admission:
        self._require_open()
        self._core.runs.decided.pop(self._journal, None)
        return Admission(self._core, self._journal, output_type)

    def _run_of(self, admission: Admission) -> Run | None:
        if admission.run_id is None:
            return None
        return Run(self._core, self._journal, admission.run_id, admission.output_type, admission.execution)

    async def _see_through(
        self, admission: Admission, attempt: Coroutine[Any, Any, None]
    ) -> PromptResponse | None:
        try:
            await attempt
            return await self._outcome(admission) if admission.run_id else None
        except asyncio.CancelledError:
            await finish(_stop_own(admission))
            raise

    async def _outcome(self, admission: Admission) -> PromptResponse:
        """Wait for the run. A repeat of a key takes it over from a caller that is cancelled or dies."""
        while True:
            run = self._run_of(admission)
            assert run
            try:
                return await run.wait()
            except ClosedError:
                if admission.execution or not admission.keyed or not self._core.lifecycle.accepting:
                    raise
            await admission.rejoin(run.id)

    async def _quiet_outcome(self, admission: Admission) -> PromptResponse | KitError:
        try:
            return await self._outcome(admission)
        except KitError as error:
            return error

    def _admit_message(self) -> None:
        self._require_open()
        self._core.lifecycle.admit()
        if self._journal.info.delegated_by:
            raise InvalidInputError(
                f"This conversation works for {self._journal.info.delegated_by}. Talk to that one."
            )

    async def _queue_message(self, kind: Literal["steer", "follow_up"], text: str) -> str:
        self._core.runtime.require(kind)
        self._admit_message()
        return await self._queue(
            QueuedMessage(id=new_id("run"), kind=kind, message=message_of(PromptRequest(text=text)))
        )

    async def _queue(self, item: QueuedMessage, *, keyed: bool = False) -> str:
        async def plan(batch: Batch) -> list[Record]:
            state, limit = self._journal.state, self._core.config.queue_limit
            if await is_known(self._core, self._journal, item.id):
                return []
            if len(state.queue) >= limit:
                raise LimitError(
                    f"This conversation has {limit} queued messages. Withdraw some, or raise queue_limit."
                )
            if keyed:
                mark_keyed(batch, self._journal, item.id)
            return [
                Queued(
                    item=item.model_copy(update={"starts_run": item.kind == "prompt" or not state.open_run})
                )
            ]

        await self._journal.append(plan)
        return item.id


def _request(text: Prompt, output_type: Any, fields: PromptFields) -> PromptRequest:
    typed = {} if output_type is None else {"output_type": output_type}
    return request_of(PromptRequest, text, {**fields, **typed}, "text")


async def _stop_own(admission: Admission, *waiters: asyncio.Task[Any]) -> None:
    """Stop the run if this caller started it. One that it only attached to goes on."""
    await cancel_and_wait(*waiters)
    if (execution := admission.execution) and admission.keyed:
        execution.stop(
            ClosedError("The caller was cancelled before the run ended. Repeat its key, or call resume().")
        )
        await execution.done.wait()
    elif execution:
        execution.stop(aborted())
        await execution.done.wait()
        with suppress(Exception):  # The caller is owed its cancellation, not another error.
            if execution.state.status == "waiting":  # It came to rest just as the caller gave up.
                await admission.core.runs.abort(admission.journal, execution.state.id)
            await admission.core.resources.close(admission.journal.id)
