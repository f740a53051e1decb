"""A turn in progress, with what ties it to the journal. It outlasts an execution that ends by waiting."""

from dataclasses import dataclass

from _kit_core.errors import KitError
from agents_kit._runs.calls import CallHost
from agents_kit._runs.gate import denied
from agents_kit._values.decisions import Allow, Deny, Interaction
from agents_kit._values.tool_results import ToolResult, error_result, result_message, unknown_outcome
from agents_kit.runtimes.native._handover import Binding
from agents_kit.runtimes.native._turn import Call, Turn


@dataclass
class Session:
    turn: Turn
    binding: Binding
    seen: int
    """The position of the last message that the thread holds."""
    current: Call | None = None
    call_id: str = ""
    """The call that the journal has reached, and its id there."""
    grant: Interaction | None = None
    """An approval whose request was lost with its turn. It is good for one equal request in this turn."""

    def spend_grant(self, step: Call) -> None:
        grant, call = self.grant, step.call
        if (
            grant
            and step.request is not None
            and (grant.tool, grant.arguments) == (call.name, call.arguments)
        ):
            self.grant, step.allowed_by = None, f"approval {grant.id}"

    async def outcome(self, host: CallHost) -> ToolResult:
        """Let the current call run if it asked to, and wait for its result."""
        turn, call = self.turn, self.current
        assert call
        try:
            if call.request is not None:
                await turn.allow(call)
            while (result := await turn.outcome(call)) is None:
                await self._decide_ahead(host)
        except KitError as error:
            turn.fail(error)  # The next step raises it, once this result is stored.
            return unknown_outcome("its program failed after the tool had started")
        return result

    async def _decide_ahead(self, host: CallHost) -> None:
        """Ask about later calls on behalf of the current one, whose result they hold back."""
        undecided: dict[str, Call] = {}
        for step in self.turn.blocking_calls:
            if await host.run.root.journal.approvals.allow(step.call.name):
                await self._allow(step, "remembered approval")
            else:
                undecided[step.key] = step
        wanted = {
            key: {
                "kind": "approval",
                "title": f"Run {call.name}?",
                "tool": call.name,
                "arguments": call.arguments,
            }
            for key, call in ((key, step.call) for key, step in undecided.items())
        }
        for key, decision in (await host.interact(wanted)).items():
            if (step := undecided[key]).request is None:
                continue  # The program withdrew it meanwhile.
            if isinstance(decision, Allow):
                await self._allow(step, f"approval {host.call.questions[key].interaction.id}")
            else:
                reason = decision.reason if isinstance(decision, Deny) else None
                step.refusal = error_result(denied("the user", reason))
                await self.turn.reply(step, result_message(step.call, step.refusal))

    async def _allow(self, step: Call, by: str) -> None:
        step.allowed_by = by
        await self.turn.allow(step)
