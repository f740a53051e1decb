"""Carrying each call of a reply to its one result. "Started" is stored before a tool runs."""

import asyncio
import copy
from collections.abc import Mapping
from itertools import takewhile

from agents_kit._calling.invoke import invoke
from agents_kit._calling.tool import Tool
from agents_kit._runs.decisions import Consultant
from agents_kit._runs.execution import Execution
from agents_kit._runs.gate import Gate
from agents_kit._runs.host import CallHost
from agents_kit._values.tool_results import (
    ToolResult,
    Unwind,
    error_result,
    result_message,
    result_of,
    unknown_outcome,
)
from agents_kit.config import CustomToolApproval
from agents_kit.journal._records import ToolFinished, ToolStarted
from agents_kit.journal._state import CallState
from agents_kit.journal._steps import first_group
from providers_kit import AssistantMessage, ToolCall, ToolMessage


class ToolCalls:
    def __init__(
        self, run: Execution, tools: Mapping[str, Tool], mode: CustomToolApproval, parallel: int
    ) -> None:
        self.sequential = {name for name, tool in tools.items() if tool.sequential}
        self.consultant = Consultant(run)
        self._run = run
        self._tools = tools
        self._gate = Gate(run, tools, mode)
        self._parallel = parallel
        self._slots = asyncio.Semaphore(parallel)

    def head_start(self, reply: AssistantMessage) -> list[ToolStarted]:
        """The starts that can share their reply's commit, which saves a sync in every plain step."""
        group = first_group([CallState(call) for call in reply.tool_calls], self.sequential)
        starts = (self._gate.clear_at_once(state.call) for state in group[: self._parallel])
        cleared = [start for start in takewhile(bool, starts) if start]
        self._run.unlaunched = {start.call_id for start in cleared}
        return cleared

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
            retried = state.started and call_id not in run.unlaunched
            if call_id not in run.unlaunched:
                records = [self._restart(state)] if state.started else await self._gate.clear(state)
                starts = isinstance(records[-1], ToolStarted)
                if starts and (state.unlaunched or state.suspended or not state.started):
                    run.unlaunched.add(call_id)
                await (run.finish_delegating if retried and not starts else run.commit)(*records)
                if not starts:
                    return
            run.unlaunched.discard(call_id)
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
        host = CallHost(run, state, self.consultant)
        try:
            result = await invoke(tool, copy.deepcopy(call.arguments), host.context())
        except Unwind as unwind:
            if unwind.error:
                raise unwind.error from unwind.error.__cause__
            return
        finally:
            host.close()
        run.root.notes += run.core.tool_health.note(tool.name, result)
        if run.core.config.hooks.after_tool:
            withheld = error_result(
                "The tool ran, but the run stopped before the after_tool hook saw its result."
            )
            run.unsaved[call.id] = ToolFinished(result=result_message(call, withheld))
            result = await self._after_tool(call, result)
        message = result_message(call, result, run.core.redact)
        finished = run.unsaved[call.id] = ToolFinished(result=message, end_run=result.end_run or None)
        # An earlier try may have left a child, even if this one failed before it got that far.
        await (run.finish_delegating if host.delegated or retried else run.commit)(finished)
        del run.unsaved[call.id]

    async def _after_tool(self, call: ToolCall, result: ToolResult) -> ToolResult:
        run = self._run
        hook = run.core.config.hooks.after_tool
        assert hook
        shown = result_message(call, result, run.core.redact)
        try:
            change = await run.core.threads.call(hook, run.setup.hook_context(run.state.id), call, shown)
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
