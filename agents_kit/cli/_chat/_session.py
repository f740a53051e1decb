"""The loop of `chat`: read a line, act on it, and outlive whatever goes wrong with it."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from _kit_core.errors import BusyError, ConflictError, InvalidInputError, KitError
from _kit_core.tasks import cancel_and_wait
from agents_kit.cli._chat._parsing import Command, LeaveError, parse, show_help
from agents_kit.cli._chat._talk import Talk
from agents_kit.cli._choosing import numbered_conversation
from agents_kit.cli._exits import report
from agents_kit.cli._output import line, notice, shortened


class Session:
    def __init__(self, talk: Talk) -> None:
        self._talk = talk
        self._keyboard = talk.keyboard
        self._work: asyncio.Task[None] | None = None
        self._code = 0
        self._keyboard.on_interrupt = self._interrupt

    async def run(self) -> int:
        """The exit code. A script gets that of the first error; a person has seen them all."""
        with suppress(LeaveError):
            await self._attempt(self._pick_up())
            while True:
                await self._attempt(self._act_on(await self._keyboard.read()))
        if await self._talk.chat.pending():
            waits = "The run waits for a decision. Chat again, or see agents-kit pending."
            if self._keyboard.is_person:
                notice(waits)
            else:
                self._fail(BusyError(waits))
        return 0 if self._keyboard.is_person else self._code

    async def _attempt(self, work: Coroutine[Any, Any, None]) -> None:
        self._work = task = asyncio.create_task(work)
        try:
            await asyncio.wait([task])
        finally:
            await cancel_and_wait(task)
        if task.cancelled():
            notice("Aborted.", style="yellow")
        elif isinstance(error := task.exception(), KitError):
            self._fail(error)
        elif error:
            raise error
        else:
            return
        self._leave_gap()

    def _leave_gap(self) -> None:
        if self._keyboard.is_person:
            line()

    def _interrupt(self) -> bool:
        if not self._work or self._work.done():
            return False
        if not self._work.cancelling():
            self._work.cancel()
        return True

    def _fail(self, error: KitError) -> None:
        code = report(error)
        self._code = self._code or code

    async def _pick_up(self) -> None:
        runs = await self._talk.chat.list_runs()
        match runs[-1].status if runs else None:
            case "interrupted" | "waiting":
                notice("Going on with the unfinished run.")
                await self._talk.resume()
                self._leave_gap()
            case "failed":
                notice("The last run failed. /resume tries it again.", style="yellow")
            case "running":
                notice("Another process is running this conversation. /resume follows it.", style="yellow")

    async def _act_on(self, typed: str | None) -> None:
        meant = parse(typed, self._talk.prompts)
        if isinstance(meant, Command):
            await self._obey(*meant)
        elif meant:
            await self._talk.say(meant)
        if meant:
            self._leave_gap()

    async def _obey(self, name: str, argument: str) -> None:
        talk = self._talk
        match name:
            case "undo" | "redo":
                await self._move(name, argument)
            case "compact":
                await self._compact(argument)
            case "model":
                await self._choose_model(argument)
            case "resume":
                await talk.resume()
                notice("No run is unfinished now.")
            case "abort":
                await talk.abort()
                notice("No run is unfinished now.")
            case "new":
                model = await talk.model()
                await talk.chat.close()
                talk.chat = await numbered_conversation(talk.workspace, "chat", new=True)
                notice(f"Started {(await talk.chat.configure(model=model)).name}.")
            case "help":
                show_help(talk.prompts)

    async def _move(self, name: str, argument: str) -> None:
        if argument not in ("", "chat"):
            raise InvalidInputError(f"/{name} does not take {argument!r}. Type /{name} or /{name} chat.")
        chat = self._talk.chat
        before = await chat.list_runs()
        try:
            await (chat.undo if name == "undo" else chat.redo)(files=not argument)
        except ConflictError as error:
            cause = str(error).rpartition(". ")[0] or error
            raise ConflictError(f"{cause}. To leave the files as they are, type /{name} chat.") from None
        runs = before if name == "undo" else await chat.list_runs()
        done = "Undone" if name == "undo" else "Redone"
        notice(f'{done}: "{shortened(runs[-1].prompt, 60)}"' if runs else f"{done}.")

    async def _compact(self, focus: str) -> None:
        with self._keyboard.status("Summarising the conversation so far"):
            result = await self._talk.chat.compact(focus or None)
        if result.compacted_turns == result.original_turns and not result.tokens_saved:
            notice("There is nothing to compact yet.")
        else:
            notice(f"Compacted. Each request is about {result.tokens_saved:,} tokens shorter.")

    async def _choose_model(self, model: str) -> None:
        if model:
            with self._keyboard.status(f"Looking for {model}"):
                await self._talk.provider.model_info(model)  # Refuses a name that no provider takes.
            await self._talk.chat.configure(model=model)
        notice(f"The model is {await self._talk.model()}.")
