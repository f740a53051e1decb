"""What users send to a conversation: checking it, and keeping it in the queue until its turn."""

from contextlib import AbstractAsyncContextManager
from typing import Any, Literal

from _kit_core.errors import LimitError, NotFoundError
from _kit_core.values import new_id
from agents_kit._runs.env import RunEnv
from agents_kit._runs.guardrails import Guardrails, at_the_door
from agents_kit._store.attachments import put_files
from agents_kit._store.journal import Journal, Plan
from agents_kit._values.decisions import Decision, Deny, Submit
from agents_kit._values.policy import RunContext
from agents_kit._values.prompts import PromptRequest, QueuedMessage, message_of, queued_prompt
from agents_kit.journal._records import Queued, Record, Withdrawn
from storage_kit import Batch


class Inbox:
    def __init__(self, env: RunEnv, journal: Journal) -> None:
        self._env, self._journal, self._hooks = env, journal, env.config.hooks

    async def prompt(self, run_id: str, request: PromptRequest) -> QueuedMessage:
        """A prompt as it is stored: with its files read, and after the hooks that see it first."""
        if not (self._hooks.check_input or self._hooks.before_run or request.attachments):
            return queued_prompt(run_id, request)
        async with await self._guardrails(run_id, request.context) as guardrails:
            return await guardrails.prompt(run_id, request)

    async def message(self, kind: Literal["steer", "follow_up"], text: str) -> QueuedMessage:
        item = QueuedMessage(id=new_id("run"), kind=kind, message=message_of(PromptRequest(text=text)))
        if not self._hooks.check_input:
            return item
        async with await self._guardrails_of_open_run() as guardrails:
            return await guardrails.message(item)

    async def decision(self, decision: Decision) -> Decision:
        if not (self._hooks.check_input and isinstance(decision, Submit | Deny)):
            return decision
        async with await self._guardrails_of_open_run() as guardrails:
            return await guardrails.decision(decision)

    async def passes(self, text: str) -> bool:
        """Whether `check_input` leaves a text as it is. This is for one that cannot be replaced."""
        if not self._hooks.check_input:
            return True
        async with await self._guardrails(None, None) as guardrails:
            return await guardrails.text(text) == text

    async def put(self, item: QueuedMessage, *, keyed: bool = False, rewind: Plan | None = None) -> None:
        """`rewind` takes back the run that this message replaces. Both land in one commit."""
        journal, limit = self._journal, self._env.config.queue_limit

        async def plan(batch: Batch) -> list[Record]:
            if await journal.belongings.first_position_of(item.id):
                return []
            if len(journal.state.queue) >= limit:
                raise LimitError(
                    f"This conversation has {limit} queued messages.", "Withdraw some, or raise queue_limit."
                )
            if keyed:
                journal.belongings.mark_keyed(batch, item.id)
            closing = await (rewind or journal.make_way)(batch)
            starts_run = item.starts_run or bool(closing) or not journal.state.open_run
            stored = {"starts_run": starts_run, "message": put_files(batch, item.message)}
            return [*closing, Queued(item=item.model_copy(update=stored))]

        await journal.append(plan)

    async def withdraw(self, id: str) -> None:
        async def plan(batch: Batch) -> list[Record]:
            if id not in self._journal.state.queue:
                raise NotFoundError(
                    f"No queued message has the id {id!r:.80}; it may have been delivered.", "See queued()."
                )
            return [Withdrawn(queued_id=id)]

        await self._journal.append(plan)

    async def clear(self) -> list[QueuedMessage]:
        cleared: list[QueuedMessage] = []

        async def plan(batch: Batch) -> list[Record]:
            cleared[:] = self._journal.state.queue.values()
            return [Withdrawn(queued_id=item.id) for item in cleared]

        await self._journal.append(plan)
        return cleared

    async def _guardrails_of_open_run(self) -> AbstractAsyncContextManager[Guardrails]:
        run = (await self._journal.refresh()).open_run
        return await self._guardrails(run.id if run else None, run.start.settings.context if run else None)

    async def _guardrails(self, run_id: str | None, context: Any) -> AbstractAsyncContextManager[Guardrails]:
        journal = self._journal
        known = RunContext(
            run_id=run_id,
            conversation_id=journal.id,
            workspace=(await journal.workspace()).value,
            context=context,
            user=journal.info.user,
        )
        return at_the_door(self._env, known)
