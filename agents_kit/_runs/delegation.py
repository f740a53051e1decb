"""Carrying out a tool call in a child conversation. Everything about the child goes through its parent."""

import time
from collections.abc import Mapping
from contextlib import suppress

from _kit_core.errors import AbortedError, ConflictError, DeadlineError, KitError, LimitError, NotFoundError
from agents_kit._calling.tool import Tool
from agents_kit._runs.calls import CallHost
from agents_kit._runs.execution import Execution, Parent
from agents_kit._runs.gate import BY_PARENT, decide
from agents_kit._store.children import task_of
from agents_kit._store.journal import Journal
from agents_kit._store.lineage import add_conversation
from agents_kit._values.conversations import ConversationInfo
from agents_kit._values.decisions import Allow
from agents_kit._values.prompts import PromptRequest
from agents_kit._values.runs import PromptResponse
from agents_kit._values.tool_results import ToolError, ToolResult, Unwind, unknown_outcome
from agents_kit._values.workspaces import Defaults, ToolSelection, laid_over
from agents_kit.events import Delegated
from agents_kit.journal._records import Record
from storage_kit import Batch

_MIRRORED = {"kind", "title", "tool", "arguments", "response_schema", "approvers"}


def depth_of(run: Execution) -> int:
    return depth_of(run.parent.run) + 1 if run.parent else 0


async def delegate(
    host: CallHost, task: str, defaults: Defaults, tools: Mapping[str, Tool]
) -> str | ToolResult:
    """Run a task to its answer. Called again after a crash or a wait, it finds the same child and goes on."""
    parent, child = host.run, None
    host.delegated = True
    try:
        child = await _child_of(host, defaults)
        child.observer = lambda event: parent.emit(Delegated, call_id=host.call.call.id, event=event)
        try:
            while (response := await _run_child(host, child, task, tools)).status == "waiting":
                await _relay_decisions(host, child, response)
        finally:
            child.observer = None
    except (AbortedError, DeadlineError, LimitError) as error:
        raise _unfinished(error) from None
    except KitError as error:
        with suppress(KitError):  # The store may be what failed.
            if isinstance(error, NotFoundError) and await _is_gone(host):
                return unknown_outcome("the conversation that carried out the task was deleted")
            if child and (run := await task_of(parent.store.state, child.id)) and run.status == "abandoned":
                raise _unfinished(error) from None
        raise Unwind(error) from None  # The parent stops too, and resuming it resumes the child.
    return response.output


def _unfinished(cause: KitError) -> ToolError:
    return ToolError(f"The delegated task did not finish: {cause}")


async def _is_gone(host: CallHost) -> bool:
    parent, child_id = host.run, host.run.state.child_of(host.call.call.id)
    return not await parent.store.has_conversation(parent.setup.workspace.id, child_id)


async def _child_of(host: CallHost, defaults: Defaults) -> Journal:
    """The call's child, which is created only once. If it was deleted since, this raises `NotFoundError`."""
    parent = host.run
    id, settings = parent.state.child_of(host.call.call.id), parent.setup.settings
    if await parent.journal.belongings.has_child(id):
        return await parent.store.journal(parent.setup.workspace.id, id)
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
        defaults=laid_over(inherited, defaults),
        created_at=time.time(),
        delegated_by=parent.journal.id,
        user=parent.setup.user,
    )

    async def plan(batch: Batch) -> list[Record]:
        add_conversation(batch, info)
        return []

    await parent.transact(plan)
    return await parent.store.journal(info.workspace_id, id)


async def _run_child(host: CallHost, child: Journal, task: str, tools: Mapping[str, Tool]) -> PromptResponse:
    parent, settings = host.run, host.run.setup.settings
    budget = settings.token_budget and max(1, settings.token_budget - parent.state.usage.total_tokens)
    request = PromptRequest(
        text=task,
        idempotency_key="task",
        context=parent.setup.context,
        token_budget=budget,
        request_options=settings.request_options,
    )
    return await parent.run_child(child, request, Parent(parent, tools))


async def _relay_decisions(host: CallHost, child: Journal, response: PromptResponse) -> None:
    """Ask what the child asks in the parent's name, and hand the decisions down."""
    decisions = await host.interact(
        {item.id: item.model_dump(include=_MIRRORED) for item in response.pending}
    )
    for id, decision in decisions.items():
        with suppress(ConflictError):  # It was handed down before a crash.
            await decide(child, id, Allow() if isinstance(decision, Allow) else decision, BY_PARENT)
