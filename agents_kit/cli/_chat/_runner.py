"""One conversation, as `chat` drives it: a run is shown, steered and decided on until it rests."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from _kit_core.errors import BusyError, ConflictError, InvalidInputError, NotFoundError
from _kit_core.tasks import cancel_and_wait, finish
from agents_kit import Allow, Conversation, Decision, Deny, Interaction, PromptResponse, Workspace
from agents_kit._api.handle import journal_of
from agents_kit._store.observing import Subscription
from agents_kit._values.decisions import may_decide
from agents_kit._values.workspaces import ToolSelection
from agents_kit.cli._chat._commands import LeaveError, Prompts, parse, show_help
from agents_kit.cli._chat._keyboard import Keyboard
from agents_kit.cli._exits import report
from agents_kit.cli._messages import ReplyView, answer_to, details_of
from agents_kit.cli._options import LOCAL_BUDGET
from agents_kit.cli._output import notice
from providers_kit import ProviderBackend

_Work = Callable[[], Awaitable[PromptResponse | None]]
_PROMPTS = {"approval": "Allow? [y/a/n] ", "question": "Answer: "}
_ANSWERS: dict[str, Decision] = {
    **dict.fromkeys(("y", "yes"), Allow()),
    **dict.fromkeys(("a", "always"), Allow(remember="conversation")),
    **dict.fromkeys(("n", "no"), Deny()),
}


@dataclass
class Runner:
    workspace: Workspace
    chat: Conversation
    provider: ProviderBackend
    keyboard: Keyboard
    prompts: Prompts
    _toolless: set[str] = field(default_factory=set)
    _steered: bool = False

    async def model(self) -> str:
        return (
            (await self.chat.info()).defaults.model or (await self.workspace.info()).defaults.model or "local"
        )

    async def say(self, text: str) -> None:
        tools, budget = await self._tool_selection(), LOCAL_BUDGET if await self.model() == "local" else None
        await self._run_until_settled(
            partial(self.chat.prompt, text, tool_selection=tools, knowledge_budget=budget)
        )

    async def resume(self) -> None:
        await self._run_until_settled(self._resumed)

    async def abort(self) -> None:
        await self.chat.abort()
        await self._withdraw_steering()

    async def _withdraw_steering(self) -> None:
        """What an aborted run never got would otherwise join the next one."""
        for item in await self.chat.queued():
            if item.kind == "steer":
                with suppress(NotFoundError):
                    await self.chat.withdraw(item.id)
                    notice(f"Not sent: {item.text}", style="yellow")

    async def _tool_selection(self) -> ToolSelection | None:
        if not (await self.workspace.info()).context.cwd or not await self.workspace.list_tools():
            return ToolSelection.NONE
        model = await self.model()
        with self.keyboard.status("Waiting for the model"):
            if (await self.provider.model_info(model)).supports_tools is not False:
                return None
        if model not in self._toolless:
            self._toolless.add(model)
            notice(f"{model} cannot call tools, so it can only talk.", style="yellow")
        return ToolSelection.NONE

    async def _resumed(self) -> PromptResponse | None:
        try:
            return await self.chat.resume()
        except BusyError:  # A worker was quicker.
            return await (await self.chat.get_run((await self.chat.list_runs())[-1].id)).wait()

    async def _run_until_settled(self, work: _Work) -> None:
        try:
            while response := await self._run_and_show(work):
                if response.status == "waiting":
                    while pending := await self.chat.pending():
                        await self._decide(pending[0])
                elif not self._steered:  # A line may have come just too late for the run.
                    return
                work = self._resumed
        except asyncio.CancelledError:
            await finish(self.abort())
            raise
        except LeaveError:
            if not await self.chat.pending():
                await self._withdraw_steering()
            raise

    async def _run_and_show(self, work: _Work) -> PromptResponse | None:
        """`resume` has no stream of its own, so both kinds of work are followed through the journal."""
        self._steered = False
        events = journal_of(self.chat).subscribe()
        with self.keyboard.status("Working"):
            showing = asyncio.create_task(self._show(events))
            working = asyncio.ensure_future(work())
            listening = [asyncio.create_task(self._listen())] if self.keyboard.is_person else []
            try:
                done, _ = await asyncio.wait([showing, working, *listening], return_when="FIRST_COMPLETED")
                for task in done:
                    task.result()
                return working.result()
            finally:
                await finish(cancel_and_wait(*listening, working))
                events.close()
                await finish(showing)

    async def _show(self, events: Subscription) -> None:
        with ReplyView(self.keyboard.status) as view:
            while event := await events.get():
                view.show(event)

    async def _listen(self) -> None:
        while True:
            await finish(self._steer(await self.keyboard.read("")))

    async def _steer(self, typed: str | None) -> None:
        try:
            if text := self._text_for_run(typed):
                await self.chat.steer(text)
                self._steered = True
        except InvalidInputError as error:
            report(error, "chat")

    def _text_for_run(self, typed: str | None) -> str:
        """What a line that is typed before the run has ended says to it."""
        meant = parse(typed, self.prompts)
        if isinstance(meant, str):
            return meant
        if meant.name == "abort":
            self.keyboard.on_interrupt()
        elif meant.name == "help":
            show_help(self.prompts)
        else:
            raise InvalidInputError(
                f"/{meant.name} must wait until the run ends.", "Ctrl-C or /abort ends it."
            )
        return ""

    async def _decide(self, item: Interaction) -> None:
        notice(item.title, style="bold yellow")
        for detail in details_of(item):
            notice(detail, style=None)
        if item.kind == "approval":
            notice("y: yes. a: always in this conversation. n: no. Or type what to do instead.")
        while True:
            try:
                if text := self._text_for_run(await self.keyboard.read(_PROMPTS[item.kind])):
                    decision, by = _decision(item, text), await self._who_decides(item)
                    return await self.chat.resolve_notification(item.id, decision, by=by)
            except InvalidInputError as error:
                report(error, "chat")
            except ConflictError:
                return notice("It was decided elsewhere meanwhile, and that decision stands.", style="yellow")

    async def _who_decides(self, item: Interaction) -> str:
        if may_decide("user", item):
            return "user"
        return self._text_for_run(await self.keyboard.read("In whose name? ")).strip()


def _decision(item: Interaction, text: str) -> Decision:
    if item.kind == "question":
        return answer_to(item, text)
    return _ANSWERS.get(text.strip().lower()) or Deny(reason=text)
