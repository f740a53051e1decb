"""Carrying out a tool call in a child conversation. Everything about the child goes through its parent."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress

from _kit_core.errors import (
    AbortedError,
    ClosedError,
    ConflictError,
    DeadlineError,
    KitError,
    LimitError,
    NotFoundError,
)
from agents_kit._runs.admission import Admission
from agents_kit._runs.decisions import decide
from agents_kit._runs.execution import Execution, Parent, aborted, interrupted
from agents_kit._runs.host import CallHost
from agents_kit._runs.run import Run
from agents_kit._store.creating import add_conversation
from agents_kit._store.journal import Journal
from agents_kit._values.conversations import ConversationInfo
from agents_kit._values.decisions import Allow
from agents_kit._values.prompts import PromptRequest
from agents_kit._values.runs import PromptResponse
from agents_kit._values.workspaces import Defaults
from agents_kit.events import Delegated
from agents_kit.journal._records import Record
from agents_kit.tools._invoke import Unwind
from agents_kit.tools._selection import ToolSelection
from agents_kit.tools._tool import Tool, ToolError
from storage_kit import Batch

_MIRRORED = {"kind", "title", "tool", "arguments", "response_schema"}


def depth_of(run: Execution) -> int:
    return depth_of(run.parent.run) + 1 if run.parent else 0


async def delegate(host: CallHost, task: str, defaults: Defaults, tools: Mapping[str, Tool]) -> str:
    """Run a task to its answer. Called again after a crash or a wait, it finds the same child and goes on."""
    parent = host.run
    try:
        child = await _child_of(host, defaults)
        child.observer = lambda event: parent.emit(Delegated, call_id=host.call.call.id, event=event)
        try:
            while (response := await _run_child(host, child, task, tools)).status == "waiting":
                await _relay_decisions(host, child, response)
        finally:
            child.observer = None
            if run := child.state.run:
                host.usage, host.unknown_outcomes = run.usage, tuple(run.unknown_outcomes)
    except (AbortedError, DeadlineError, LimitError) as error:
        raise ToolError(f"The delegated task did not finish: {error}") from None
    except KitError as error:  # The parent stops too, and resuming it resumes the child.
        raise Unwind(error) from None
    return response.output


async def _child_of(host: CallHost, defaults: Defaults) -> Journal:
    parent = host.run
    id, settings = parent.state.child_of(host.call.call.id), parent.setup.settings
    with suppress(NotFoundError):
        return await parent.core.open_journal(parent.setup.workspace.id, id)
    inherited = Defaults(
        model=settings.model,
        reasoning_effort=settings.reasoning_effort,
        knowledge_policy=settings.knowledge_policy,
        tool_selection=ToolSelection.AUTO,
    )
    info = ConversationInfo(
        id=id,
        workspace_id=parent.setup.workspace.id,
        name=id,
        title=host.call.call.name,
        defaults=defaults._over(inherited),
        created_at=time.time(),
        delegated_by=parent.journal.id,
    )

    async def plan(batch: Batch) -> list[Record]:
        add_conversation(batch, info)
        return []

    await parent.transact(plan)
    return await parent.core.open_journal(info.workspace_id, id)


async def _run_child(host: CallHost, child: Journal, task: str, tools: Mapping[str, Tool]) -> PromptResponse:
    parent, settings = host.run, host.run.setup.settings
    budget = settings.token_budget and max(1, settings.token_budget - parent.state.usage.total_tokens)
    request = PromptRequest(
        text=task,
        idempotency_key="task",
        context=settings.context,
        token_budget=budget,
        request_options=settings.request_options,
    )
    admission = Admission(parent.core, child, parent=Parent(parent, host.call.call.id), tools=tools)
    try:
        await admission.start(request)
        assert admission.run_id
        return await Run(parent.core, child, admission.run_id, execution=admission.execution).wait()
    except asyncio.CancelledError:
        if execution := admission.execution:
            resumable = isinstance(parent.error, ClosedError | ConflictError)
            execution.stop(interrupted() if resumable else aborted())
            await execution.done.wait()
        raise


async def _relay_decisions(host: CallHost, child: Journal, response: PromptResponse) -> None:
    """Ask what the child asks in the parent's name, and hand the decisions down."""
    decisions = await host.interact(
        {item.id: item.model_dump(include=_MIRRORED) for item in response.pending}
    )
    for id, decision in decisions.items():
        with suppress(ConflictError):  # It was handed down before a crash.
            await decide(
                host.run.core, child, id, Allow() if isinstance(decision, Allow) else decision, "parent"
            )
