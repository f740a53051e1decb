"""Whether a tool call may run, by its arguments, the hook, policy and approval; and the decisions on it."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from _kit_core.errors import ConflictError, InvalidInputError, NotFoundError
from _kit_core.values import checked_id, new_id
from agents_kit._calling.invoke import checked_arguments, cleared, tool_for
from agents_kit._calling.tool import BY_DEFAULT, Permissions, Tool
from agents_kit._runs.execution import Execution
from agents_kit._store.journal import Journal
from agents_kit._values.decisions import (
    Allow,
    Approver,
    Decision,
    Deny,
    Dismiss,
    Interaction,
    RememberedApproval,
    Submit,
    may_decide,
)
from agents_kit._values.policy import Verdict
from agents_kit._values.schemas import MismatchError, conform
from agents_kit._values.tool_results import ToolError, error_result, result_message
from agents_kit.config import CustomToolApproval
from agents_kit.journal._records import Asked, Decided, Record, Ruled, ToolFinished, ToolStarted
from agents_kit.journal._state import CallState
from providers_kit import ToolCall
from storage_kit import Batch

_BY_HOOK = "hook"
_BY_APPROVER = "approver"
BY_PARENT = "parent"


class Gate:
    def __init__(self, run: Execution, tools: Mapping[str, Tool], mode: CustomToolApproval) -> None:
        self._run = run
        self._tools = tools
        self._permissions = Permissions(
            run.setup.workspace, lambda: run.setup.context, run.env.config.policy, mode, run.setup.user
        )
        self._health = run.tool_health

    def clear_at_once(self, call: ToolCall) -> ToolStarted | None:
        """The start of a call that needs no hook and no decision, which can be stored with its reply."""
        if self._run.env.config.hooks.before_tool or self._health.withholds(call.name):
            return None
        try:
            return _start(call, *cleared(self._tools, call, self._permissions))
        except ToolError:
            return None

    async def clear(self, state: CallState) -> list[Record]:
        """The records that start a call, ask about it, or refuse it."""
        call = state.call
        try:
            tool = self._tools.get(call.name) or tool_for(self._run.setup.tools, call)
            if state.approval:
                return self._follow_decision(tool, state)
            self._health.require(tool.name)
            arguments = checked_arguments(tool, call)
            change = await self._ask_hook(call, arguments)
            if isinstance(change, Deny):
                return self._denial(call, arguments, Verdict("deny", _BY_HOOK, change.reason))
            if change is not None:
                arguments = checked_arguments(tool, call.model_copy(update={"arguments": change}))
        except ToolError as error:
            return [self._refusal(call, str(error))]
        return await self._follow_policy(tool, call, arguments)

    async def _ask_hook(self, call: ToolCall, arguments: dict[str, Any]) -> Deny | dict[str, Any] | None:
        run = self._run
        if not (hook := run.env.config.hooks.before_tool):
            return None
        shown = call.model_copy(update={"arguments": arguments}).model_copy(deep=True)
        try:
            change = await run.call_hook(hook, shown)
        except Exception as error:
            return Deny(reason=f"the before_tool hook raised {type(error).__name__}")
        if change is None or isinstance(change, Deny | dict):
            return change
        return Deny(reason="the before_tool hook must return None, Deny(...) or the new arguments")

    async def _follow_policy(self, tool: Tool, call: ToolCall, arguments: dict[str, Any]) -> list[Record]:
        verdict = self._permissions.verdict(tool, arguments)
        remembered = self._run.root.journal.approvals
        if verdict == Verdict("escalate", BY_DEFAULT) and await remembered.allow(tool.name):
            verdict = Verdict("allow", "remembered approval")
        if verdict.effect == "allow":
            return [_start(call, tool, arguments, verdict.by)]
        if verdict.effect == "deny":
            return self._denial(call, arguments, verdict)
        title = f"Run {tool.name}?" + (f" {verdict.reason}" if verdict.reason else "")
        interaction = new_interaction(
            self._run,
            kind="approval",
            title=title,
            call_id=call.id,
            tool=tool.name,
            arguments=arguments,
            approvers=verdict.approvers,
        )
        return [Asked(interaction=interaction, by=verdict.by)]

    def _follow_decision(self, tool: Tool, state: CallState) -> list[Record]:
        assert state.approval
        decision, arguments = state.approval.decision, state.approval.interaction.arguments
        if not isinstance(decision, Allow):
            reason = decision.reason if isinstance(decision, Deny) else None
            return [self._refusal(state.call, denied("the user", reason))]
        verdict = self._permissions.verdict(tool, arguments)  # Policy may have changed since.
        if verdict.effect == "deny":
            return self._denial(state.call, arguments, verdict)
        return [_start(state.call, tool, arguments, None)]

    def _denial(self, call: ToolCall, arguments: dict[str, Any], verdict: Verdict) -> list[Record]:
        ruling = Ruled(
            subject=call.name,
            call_id=call.id,
            arguments=arguments,
            effect="deny",
            by=verdict.by,
            reason=verdict.reason,
        )
        return [ruling, self._refusal(call, denied("policy", verdict.reason))]

    def _refusal(self, call: ToolCall, message: str) -> ToolFinished:
        return ToolFinished(result=result_message(call, error_result(message), self._run.env.redact))


def _start(call: ToolCall, tool: Tool, arguments: dict[str, Any], allowed_by: str | None) -> ToolStarted:
    changed = None if repr(arguments) == repr(call.arguments) else arguments  # 1 == 1.0 == True
    return ToolStarted(call_id=call.id, idempotent=tool.idempotent, arguments=changed, allowed_by=allowed_by)


def denied(by: str, reason: str | None) -> str:
    return f"The call was denied by {by} and did not run" + (f": {reason}" if reason else ".")


def new_interaction(run: Execution, **fields: Any) -> Interaction:
    return Interaction(
        id=new_id("interaction"),
        workspace_id=run.setup.workspace.id,
        conversation_id=run.journal.id,
        run_id=run.state.id,
        user=run.setup.user,
        **fields,
    )


async def decide(journal: Journal, interaction_id: str, decision: Decision, by: str) -> Interaction:
    """Record a decision. Of any number that race, one lands and the others get `ConflictError`."""
    checked_id("interaction", interaction_id)
    interaction = None

    async def plan(batch: Batch) -> list[Record]:
        nonlocal interaction
        pending = journal.state.run.pending if journal.state.run else []
        interaction = next((item for item in pending if item.id == interaction_id), None)
        if interaction is None:
            if await journal.belongings.position_of("asked", interaction_id):
                raise ConflictError(f"{interaction_id} was already decided or withdrawn.", "See pending().")
            raise NotFoundError(f"This conversation has no interaction {interaction_id}.", "See pending().")
        # A delegate's approval was put to its approvers in the parent's conversation.
        if not (may_decide(by, interaction) or (journal.info.delegated_by and by == BY_PARENT)):
            raise InvalidInputError(
                f"{by!r:.80} may not decide this approval.",
                f"Its rule leaves it to: {', '.join(interaction.approvers)}. "
                "Give the name as by=, or as --by on the command line.",
            )
        check_fit(interaction, decision)
        if isinstance(decision, Allow) and decision.remember and interaction.tool:
            grant = RememberedApproval(tool=interaction.tool, scope=decision.remember, by=by, at=time.time())
            journal.approvals.put(batch, grant)
        return [Decided(interaction_id=interaction_id, decision=decision, by=by)]

    await journal.append(plan)
    assert interaction
    return interaction


def check_fit(interaction: Interaction, decision: object) -> None:
    fitting = Allow if interaction.kind == "approval" else Submit
    if not isinstance(decision, fitting | Deny | Dismiss):
        raise InvalidInputError(
            f"{decision!r:.80} does not settle this {interaction.kind}.",
            f"Give {fitting.__name__}(...), Deny(...) or Dismiss().",
        )
    if isinstance(decision, Submit) and interaction.response_schema:
        try:
            conform(decision.content, interaction.response_schema)
        except MismatchError as error:
            raise InvalidInputError(
                f"The answer does not meet the schema: {error}.", "Submit another."
            ) from None


class InlineApprover:
    """Puts each interaction of a run to the agent's `approver`, once."""

    def __init__(self, run: Execution, approver: Approver) -> None:
        self._run = run
        self._approver = approver
        self._seen: set[str] = set()
        self._one_at_a_time = asyncio.Lock()

    async def ask(self) -> None:
        run = self._run
        async with self._one_at_a_time:
            while interaction := next((it for it in run.state.pending if it.id not in self._seen), None):
                self._seen.add(interaction.id)
                if not may_decide(_BY_APPROVER, interaction):
                    continue
                decision = await run.env.threads.call(self._approver, interaction.model_copy(deep=True))
                if decision is not None:
                    decision = await run.guardrails.decision(decision)
                    with suppress(ConflictError):  # Someone else was quicker, and their decision stands.
                        await decide(run.journal, interaction.id, decision, _BY_APPROVER)
