"""What one caller reaches. Every route gets its handles here, so no id from a client goes unchecked."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from _kit_core.errors import NotFoundError
from _kit_core.tasks import finish
from agents_kit._api.agent import Agent
from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import journal_of, runs_of
from agents_kit._api.workspace import Workspace
from agents_kit._runs.unattended import move_on, unfinished
from agents_kit._values.decisions import Allow, Decision, Interaction, may_decide
from agents_kit.service._conversations import in_turn
from agents_kit.service._refusals import forbidden
from agents_kit.service._values import Caller

ACCESS = "agents_kit.access"
"""Where the guard leaves it in a request's ASGI scope."""


@dataclass(frozen=True)
class Access:
    agent: Agent
    caller: Caller
    has_token: bool = False

    async def workspace(self) -> Workspace:
        """For what is the caller's own in it. Anything else goes through `whole_workspace`."""
        return await self.agent.workspace(self.caller.workspace)

    async def whole_workspace(self) -> Workspace:
        if self.caller.user is not None:
            raise forbidden("Jobs and events belong to the workspace, and a user does not reach them.")
        return await self.workspace()

    async def conversation(self, id: str) -> Conversation:
        """Another user's is refused in the same words as one that does not exist."""
        with suppress(NotFoundError):
            conversation = await (await self.workspace()).get_conversation(id)
            if self._reaches(journal_of(conversation).info.user):
                return conversation
        raise NotFoundError(f"There is no conversation {id!r:.80}; it may have been deleted.")

    async def pending(self) -> list[Interaction]:
        id, user, runs = (await self.workspace()).id, self.caller.user, runs_of(self.agent)
        if user is None:
            return [it for it in await self.agent.pending() if it.workspace_id == id]

        async def of_runs() -> list[Interaction]:
            return [it async for _, run in unfinished(runs.store, id) for it in run.pending]

        return [it for it in await runs.lifecycle.in_turn(of_runs) if user in (it.user, *it.approvers)]

    async def conversation_that_asks(self, id: str, interaction_id: str) -> Conversation:
        """Only to decide that interaction in, since a rule's approvers need not reach the conversation."""
        with suppress(NotFoundError):
            conversation = await (await self.workspace()).get_conversation(id)
            if any(
                it.id == interaction_id and self.caller.user in it.approvers
                for it in await conversation.pending()
            ):
                return conversation
        return await self.conversation(id)

    def may_decide(self, interaction: Interaction) -> bool:
        return may_decide(self.caller.user or "user", interaction)

    async def decide(
        self, conversation: Conversation, interaction_id: str, decision: Decision, by: str = "user"
    ) -> None:
        """Record a decision, and let the run go on. A user always decides in their own name."""
        user = self.caller.user
        if user is not None and isinstance(decision, Allow) and decision.remember == "workspace":
            raise forbidden("A user cannot approve for the whole workspace.", 'Use remember="user".')
        for asked in await conversation.pending():
            if asked.id == interaction_id and not may_decide(user or by, asked):
                raise forbidden("This approval is left to the approvers that its rule names.")

        async def decide() -> None:
            await conversation.resolve_notification(interaction_id, decision, by=user or by)
            await in_turn(conversation, move_on)

        await finish(decide())

    def _reaches(self, owner: str | None) -> bool:
        return self.caller.user in (None, owner)


async def _access_of(request: Request) -> Access:
    access: Access = request.scope[ACCESS]
    return access


TheAccess = Annotated[Access, Depends(_access_of)]
