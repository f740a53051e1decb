"""Carrying each call of a reply to its one result. "Started" is stored before a tool runs."""

import asyncio
import copy
import hashlib
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, NoReturn

from _kit_core.errors import InvalidInputError, KitError
from _kit_core.threads import Threads, in_thread
from _kit_core.values import StrPath, digest, well_formed
from agents_kit._calling.context import Knowledge, R, ToolContext, answer_of
from agents_kit._calling.invoke import invoke
from agents_kit._calling.tool import Tool
from agents_kit._calling.tracebacks import traceback_of
from agents_kit._runs.env import scoped_knowledge
from agents_kit._runs.execution import Execution
from agents_kit._runs.gate import Gate, InlineApprover, new_interaction
from agents_kit._values.conversations import NoticeKind
from agents_kit._values.copies import copy_of_call
from agents_kit._values.decisions import Decision
from agents_kit._values.schemas import schema_of
from agents_kit._values.tool_results import (
    ToolError,
    ToolFault,
    ToolResult,
    Unwind,
    error_result,
    result_message,
    result_of,
    unknown_outcome,
)
from agents_kit.config import CustomToolApproval
from agents_kit.events import ToolUpdate
from agents_kit.journal._records import Asked, FileChanged, Notified, Record, ToolFinished, ToolStarted
from agents_kit.journal._state import SUSPENDS, CallState
from agents_kit.journal._steps import first_group
from providers_kit import AssistantMessage, ToolCall, ToolMessage
from storage_kit import Batch

_PROGRESS_INTERVAL = 0.25
_MAX_NOTE_CHARACTERS = 100_000


class CallHost:
    """The run's side of one call. Notifications, file changes and resources go to the root conversation."""

    def __init__(self, run: Execution, call: CallState, approver: InlineApprover | None) -> None:
        self.run = run
        self.call = call
        self.delegated = False
        """Whether this try of the call has handed it to a child conversation."""
        self.hands_to: str | None = None
        """Set by a hand-off, which is stored with the call's result."""
        self._approver = approver
        self._loop = asyncio.get_running_loop()
        self._questions_asked = 0
        self._changes: list[FileChanged] = []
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
            user=run.setup.user,
            deps=run.setup.deps,
            _host=self,
        )

    def close(self) -> None:
        self._closed = True
        if self._flush:
            self._flush.cancel()

    @property
    def knowledge(self) -> Knowledge:
        run = above = self.run
        delegators = []
        while above.parent:
            above = above.parent.run
            delegators.append(above.journal.id)
        return scoped_knowledge(run.env, run.store, run.lifecycle, run.journal.info, delegators)

    @property
    def private_paths(self) -> tuple[Path, ...]:
        return self.run.env.private_paths

    @property
    def threads(self) -> Threads:
        return self.run.env.threads

    def redact(self, text: str) -> str:
        return self.run.env.redact(text)

    def resource(self, kind: Callable[[], R]) -> R:
        return self.run.env.resources.get(self.run.setup.workspace.id, self.run.root.journal.id, kind)

    def progress(self, text: str) -> None:
        with suppress(RuntimeError):  # A thread may outlive the loop.
            self._loop.call_soon_threadsafe(self._note_progress, str(text))

    def _note_progress(self, text: str) -> None:
        if self._closed:
            return
        note = self._note("progress", text, {"tool": self.call.call.name, "call_id": self.call.call.id})
        self.run.emit(ToolUpdate, call_id=self.call.call.id, text=note.text)
        self.run.root.note_progress(note)
        if self._flush is None:
            self._flush = self._loop.call_later(
                _PROGRESS_INTERVAL, lambda: self.run.lifecycle.spawn(self._store_progress(), "progress")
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
        if not isinstance(before, bytes | None) or not isinstance(after, bytes):
            raise InvalidInputError(
                "A file's contents must be bytes.", "Encode text; a deletion cannot be recorded."
            )
        root, context = self.run.root, self.run.setup.workspace.context

        def describe() -> FileChanged:
            from agents_kit._files.confined import sha256_of
            from agents_kit._files.reach import Reach

            target = Reach(context, self.private_paths).resolve(Path(path), write=True)
            if not Path(path).is_absolute() or target.is_dir():
                raise InvalidInputError(
                    f"{os.fspath(path)!r} is not the absolute path of a file.",
                    "Join its name to context.workspace.context.cwd.",
                )
            return FileChanged(
                path=str(target), before=sha256_of(before), after=hashlib.sha256(after).hexdigest()
            )

        change = await asyncio.to_thread(describe)

        async def plan(batch: Batch) -> list[Record]:
            root.journal.belongings.put_file(batch, change.after, after)
            if change.before and before is not None:
                root.journal.belongings.put_file(batch, change.before, before)
            return [change]

        await root.transact(plan)
        self._changes.append(change)

    async def drop_unmade_changes(self) -> None:
        """Once the tool has ended, keep a redo from making the changes that it recorded and did not make."""
        if self._changes and (unmade := await asyncio.to_thread(_unmade, self._changes)):
            await self.run.root.commit(*unmade)

    async def ask(self, question: str, schema: Any) -> Any:
        call = copy_of_call(self.call.call)
        self._questions_asked += 1
        key = digest(str(self._questions_asked), question)
        fields = {"kind": "question", "title": question, "tool": call.name, "arguments": call.arguments}
        decision = (await self.interact({key: {**fields, "response_schema": schema_of(schema)}}))[key]
        return answer_of(question, schema, decision)

    async def interact(self, wanted: Mapping[str, dict[str, Any]]) -> dict[str, Decision]:
        """The decisions on some interactions, by key. Until all are made, the tool unwinds to wait."""
        run, asks = self.run, self.call.questions
        if not self.call.idempotent and not self._approver:
            raise self._cannot_wait()
        await run.commit(*(self._asked(key, fields) for key, fields in wanted.items() if key not in asks))
        try:
            if self._approver:
                await self._approver.ask()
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


def _unmade(changes: list[FileChanged]) -> list[FileChanged]:
    """Latest first. Those before a file's last real change can stay, since that one decides its content."""
    from agents_kit._files.confined import is_known_to_hold

    unmade, changed = [], set()
    for change in reversed(changes):
        if change.path not in changed and is_known_to_hold(Path(change.path), change.before):
            unmade.append(
                FileChanged(path=change.path, before=change.before, after=change.after, unmade=True)
            )
        else:
            changed.add(change.path)
    return unmade


class ToolCalls:
    def __init__(
        self, run: Execution, tools: Mapping[str, Tool], mode: CustomToolApproval, parallel: int
    ) -> None:
        self.sequential = {name for name, tool in tools.items() if tool.sequential}
        # A delegated run's interactions are put to the approver by its parent.
        approver = None if run.parent else run.env.config.approver
        self.approver = InlineApprover(run, approver) if approver else None
        self._run = run
        self._tools = tools
        self._gate = Gate(run, tools, mode)
        self._parallel = parallel
        self._slots = asyncio.Semaphore(parallel)

    def head_start(self, reply: AssistantMessage) -> list[ToolStarted]:
        """The starts that can share their reply's commit, which saves a sync in every plain step."""
        group = first_group([CallState(call) for call in reply.tool_calls], self.sequential)
        starts = (self._gate.clear_at_once(state.call) for state in group[: self._parallel])
        return [start for start in takewhile(bool, starts) if start]

    async def settle(self, calls: list[CallState]) -> None:
        """Take calls side by side as far as they go. One that fails does not cut the others short."""
        if len(calls) == 1:
            await self._settle(calls[0])
            return
        for outcome in await asyncio.gather(*map(self._settle, calls), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    async def _settle(self, state: CallState) -> None:
        run, call_id = self._run, state.call.id
        async with self._slots:
            is_cleared = run.is_unlaunched(call_id)
            retried = state.started and not is_cleared
            if not is_cleared:
                records = [self._restart(state)] if state.started else await self._gate.clear(state)
                if not isinstance(records[-1], ToolStarted):
                    await (run.commit_with_children if retried else run.commit)(*records)
                    return
                await run.commit_start(state, records)
            run.mark_launched(call_id)
            await self._execute(self._tools[state.call.name], state, retried=retried)

    def _restart(self, state: CallState) -> ToolStarted | ToolFinished:
        """A call that ran and has no result runs again only if it was, and is, declared idempotent."""
        tool = self._tools.get(state.call.name)
        if tool and (state.unlaunched or state.suspended):
            return ToolStarted(call_id=state.call.id, idempotent=tool.idempotent)
        if state.idempotent and tool and tool.idempotent:
            return ToolStarted(call_id=state.call.id, idempotent=True)
        result = unknown_outcome("the run was interrupted after the tool had started")
        return ToolFinished(result=result_message(state.call, result))

    async def _execute(self, tool: Tool, state: CallState, *, retried: bool) -> None:
        run, call = self._run, state.call
        host = CallHost(run, state, self.approver)
        try:
            result = await invoke(tool, copy.deepcopy(call.arguments), host.context())
        except Unwind as unwind:
            if unwind.error:
                raise unwind.error from unwind.error.__cause__
            await host.drop_unmade_changes()
            return
        finally:
            host.close()
        run.root.note(*run.tool_health.note(tool.name, result))
        finished = await self._checked_by_hooks(call, result, host.hands_to)
        run.keep_result(finished)
        if isinstance(result, ToolFault) and result.error is not None:
            exception, stored = result_message(call, result, run.env.redact).text, finished.result
            if stored.is_error and exception in stored.text:  # A hook may have put words around it.
                run.keep_result(finished := finished.model_copy(update={"raised": True}))
            await self._keep_traceback(call, result, is_changed=stored.text != exception)
        if not result.outcome_unknown:  # Otherwise the tool may yet write.
            await host.drop_unmade_changes()
        # An earlier try may have left a child, even if this one failed before it got that far.
        await run.commit_result(finished, may_have_child=host.delegated or retried)

    async def _checked_by_hooks(
        self, call: ToolCall, result: ToolResult, hands_to: str | None
    ) -> ToolFinished:
        run = self._run
        if run.env.config.hooks.after_tool:
            self._withhold(call, "after_tool")
            result = await self._after_tool(call, result)
        finished = ToolFinished(
            result=result_message(call, result, run.env.redact),
            end_run=result.end_run or None,
            hands_to=None if result.is_error else hands_to,
        )
        if result.end_run and run.env.config.hooks.check_output:
            self._withhold(call, "check_output")
            return await run.guardrails.last_result(finished)
        return finished

    async def _keep_traceback(self, call: ToolCall, fault: ToolFault, *, is_changed: bool) -> None:
        """What a hook took out of the result must not be stored by way of the traceback."""
        redact = self._run.env.redact
        text = await in_thread(
            "agents-kit-traceback", lambda: traceback_of(fault.error, redact, frames_only=is_changed)
        )
        self._run.journal.requests.keep_traceback(call.id, text)

    def _withhold(self, call: ToolCall, hook: str) -> None:
        withheld = error_result(f"The tool ran, but the run stopped before the {hook} hook saw its result.")
        self._run.keep_result(ToolFinished(result=result_message(call, withheld)))

    async def _after_tool(self, call: ToolCall, result: ToolResult) -> ToolResult:
        run = self._run
        hook = run.env.config.hooks.after_tool
        assert hook
        shown = result_message(call, result, run.env.redact)
        try:
            change = await run.call_hook(hook, copy_of_call(call), shown)
        except Exception as error:
            change = error_result(f"The tool ran, but the after_tool hook raised {type(error).__name__}.")
        if change is None:
            return result
        if isinstance(change, ToolResult):
            return change.model_copy(
                update={"outcome_unknown": change.outcome_unknown or result.outcome_unknown}
            )
        content = change.content if isinstance(change, ToolMessage) else result_of(change).content
        return result.model_copy(update={"content": content})
