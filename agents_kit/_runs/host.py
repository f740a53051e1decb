"""The run's side of one tool call."""

import asyncio
import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from _kit_core.errors import KitError
from _kit_core.threads import Threads
from _kit_core.values import StrPath, well_formed
from agents_kit._calling.context import R, ToolContext, answer_of
from agents_kit._files.reach import Reach
from agents_kit._runs.decisions import Consultant, new_interaction
from agents_kit._runs.execution import Execution
from agents_kit._store import keys
from agents_kit._values.conversations import NoticeKind
from agents_kit._values.decisions import Decision
from agents_kit._values.ids import digest
from agents_kit._values.schemas import schema_of
from agents_kit._values.tool_results import ToolError, Unwind
from agents_kit.events import ToolUpdate
from agents_kit.journal._records import Asked, FileChanged, Notified, Record
from agents_kit.journal._state import SUSPENDS, CallState
from storage_kit import Batch

if TYPE_CHECKING:
    from agents_kit._api.conversation import Conversation
    from agents_kit._api.workspace import Workspace


_PROGRESS_INTERVAL = 0.25
_MAX_NOTES_PER_COMMIT = 20
_MAX_NOTE_CHARACTERS = 100_000


class CallHost:
    """Notifications, file changes and resources go to the root conversation, also from a delegated run."""

    def __init__(self, run: Execution, call: CallState, consultant: Consultant) -> None:
        self.run = run
        self.call = call
        self.delegated = False
        """Whether this try of the call has handed it to a child conversation."""
        self._consultant = consultant
        self._loop = asyncio.get_running_loop()
        self._questions_asked = 0
        self._flush: asyncio.TimerHandle | None = None
        self._closed = False

    def context(self) -> ToolContext:
        run = self.run
        return ToolContext(
            call_id=self.call.call.id,
            run_id=run.state.id,
            conversation_id=run.journal.id,
            idempotency_key=run.state.key_of(self.call.call.id),
            workspace=run.setup.workspace,
            context=run.setup.context,
            _host=self,
        )

    def close(self) -> None:
        self._closed = True
        if self._flush:
            self._flush.cancel()

    @property
    def workspace(self) -> "Workspace":
        from agents_kit._api.workspace import Workspace

        return Workspace(self.run.core, self.run.setup.workspace.id)

    @property
    def conversation(self) -> "Conversation":
        return self.workspace._handle(self.run.journal)

    @property
    def private_paths(self) -> tuple[Path, ...]:
        return self.run.core.private_paths

    @property
    def threads(self) -> Threads:
        return self.run.core.threads

    def redact(self, text: str) -> str:
        return self.run.core.redact(text)

    def resource(self, kind: Callable[[], R]) -> R:
        return self.run.core.resources.get(self.run.setup.workspace.id, self.run.root.journal.id, kind)

    def progress(self, text: str) -> None:
        with suppress(RuntimeError):  # A thread may outlive the loop.
            self._loop.call_soon_threadsafe(self._note_progress, str(text))

    def _note_progress(self, text: str) -> None:
        if self._closed:
            return
        note = self._note("progress", text, {"tool": self.call.call.name, "call_id": self.call.call.id})
        self.run.emit(ToolUpdate, call_id=self.call.call.id, text=note.text)
        self.run.root.notes[_MAX_NOTES_PER_COMMIT - 1 :] = [note]  # In a flood, the latest replaces the last.
        if self._flush is None:
            self._flush = self._loop.call_later(
                _PROGRESS_INTERVAL, lambda: self.run.core.runs.spawn(self._store_progress(), "progress")
            )

    async def _store_progress(self) -> None:
        self._flush = None
        with suppress(KitError):  # The run's next commit meets the same fault, and reports it.
            await self.run.root.commit()

    def _note(self, kind: NoticeKind, text: str, data: dict[str, Any]) -> Notified:
        return Notified(kind=kind, text=well_formed(self.redact(text)[:_MAX_NOTE_CHARACTERS]), data=data)

    async def notify(self, kind: NoticeKind, text: str, data: dict[str, Any]) -> None:
        root, note = self.run.root, self._note(kind, text, data)
        await asyncio.sleep(0)  # Progress that was reported first is stored first.

        async def plan(batch: Batch) -> list[Record]:
            return [note]

        # A background process outlives its call, and the lease.
        await (root.journal.append(plan) if self._closed else root.transact(plan))

    async def record_change(self, path: StrPath, before: bytes | None, after: bytes) -> None:
        root, context = self.run.root, self.run.setup.workspace.context
        path = await asyncio.to_thread(
            lambda: Reach(context, self.private_paths).resolve(Path(path), write=True)
        )
        old, new = await asyncio.to_thread(
            lambda: (None if before is None else _sha256(before), _sha256(after))
        )

        async def plan(batch: Batch) -> list[Record]:
            batch.puts[keys.blob(root.journal.id, new)] = after
            if old and before is not None:
                batch.puts[keys.blob(root.journal.id, old)] = before
            return [FileChanged(path=str(path), before=old, after=new)]

        await root.transact(plan)

    async def ask(self, question: str, schema: Any) -> Any:
        call = self.call.call
        self._questions_asked += 1
        key = digest(str(self._questions_asked), question)
        fields = {"kind": "question", "title": question, "tool": call.name, "arguments": call.arguments}
        decision = (await self.interact({key: {**fields, "response_schema": schema_of(schema)}}))[key]
        return answer_of(question, schema, decision)

    async def interact(self, wanted: Mapping[str, dict[str, Any]]) -> dict[str, Decision]:
        """The decisions on some interactions, by key. Until all are made, the tool unwinds to wait."""
        run, asks = self.run, self.call.questions
        if not self.call.idempotent and (run.parent or not run.core.config.approver):
            raise self._cannot_wait()
        await run.commit(*(self._asked(key, fields) for key, fields in wanted.items() if key not in asks))
        try:
            await self._consultant.consult()
        except Exception as error:
            raise Unwind(error) from None
        decisions = {key: decision for key in wanted if (decision := asks[key].decision)}
        if len(decisions) < len(wanted):
            raise Unwind if self.call.idempotent else self._cannot_wait()
        return decisions

    async def suspend(self, wanted: Mapping[str, dict[str, Any]]) -> NoReturn:
        await self.run.commit(*(self._asked(SUSPENDS + key, fields) for key, fields in wanted.items()))
        raise Unwind

    @property
    def resumed_with(self) -> dict[str, Decision]:
        return {
            key.removeprefix(SUSPENDS): ask.decision
            for key, ask in self.call.questions.items()
            if key.startswith(SUSPENDS) and ask.decision
        }

    def _asked(self, key: str, fields: dict[str, Any]) -> Asked:
        interaction = new_interaction(self.run, call_id=self.call.call.id, **fields)
        return Asked(interaction=interaction, by="tool", key=key)

    def _cannot_wait(self) -> ToolError:
        return ToolError(
            f"{self.call.call.name} stopped at a question, and what it did before stands. "
            "To wait for an answer it would have to run again: "
            "declare it @tool(idempotent=True), or let an approver answer inline."
        )


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
