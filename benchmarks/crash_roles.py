"""What the processes of `crashes.py` do. Whatever a call acknowledges goes to the ledger after it returns."""

import asyncio
import multiprocessing
import os
import random
import secrets
from contextlib import suppress
from typing import Any

from crash_workload import Site

from agents_kit import (
    AbortedError,
    Allow,
    BusyError,
    ClosedError,
    ConflictError,
    Conversation,
    InvalidStateError,
    NotFoundError,
    PromptResponse,
    Run,
    Workspace,
)

CONTESTED = 3
"""The conversations that the workers compete for at any time."""
_LOST_RACE = (AbortedError, BusyError, ClosedError, ConflictError, NotFoundError)
"""Another process has the run, had it and was killed, aborted it, or deleted its conversation."""


async def place_order(site: Site, chat: Conversation, depth: int) -> Run:
    """Start a run whose calls are made `depth` delegations down."""
    run = await chat.start("delegate " * depth + f"order {secrets.token_hex(6)}", context=chat.id)
    site.note("prompt", chat=chat.id, run=run.id)
    return run


async def go_on(site: Site, chat: Conversation) -> PromptResponse | None:
    """Approve what is pending, and go on with the open run."""
    for interaction in await chat.pending():
        await chat.resolve_notification(interaction.id, Allow())
        site.note("decision", chat=chat.id, call=interaction.call_id)
    return _noted(site, chat, await chat.resume())


def _noted(site: Site, chat: Conversation, response: PromptResponse | None) -> PromptResponse | None:
    if response and response.status == "completed":
        site.note("answer", chat=chat.id, run=response.run_id, text=response.output)
    return response


class Clerk:
    """The operations that a worker chooses from."""

    def __init__(self, site: Site, workspace: Workspace) -> None:
        self._site = site
        self._workspace = workspace

    async def do_something(self, chat: Conversation) -> None:
        weights = {
            self.advance: 75,
            self.order: 10,
            self.undo: 5,
            self.compact: 4,
            self.fork: 2,
            self.abort: 1,
            self.delete: 0.3,
        }
        await random.choices(list(weights), list(weights.values()))[0](chat)

    async def advance(self, chat: Conversation) -> None:
        if await go_on(self._site, chat) is None:
            await self.order(chat)

    async def order(self, chat: Conversation) -> None:
        """This closes a run that was left unfinished."""
        run = await place_order(self._site, chat, random.choice([0, 0, 1, 2]))
        _noted(self._site, chat, await run.wait())

    async def undo(self, chat: Conversation) -> None:
        try:
            await chat.undo()
        except InvalidStateError as error:
            if "nothing to undo" not in str(error):
                raise
        else:
            self._site.note("undo", chat=chat.id)

    async def compact(self, chat: Conversation) -> None:
        if (result := await chat.compact()).compacted_turns < result.original_turns:
            self._site.note("compaction")

    async def fork(self, chat: Conversation) -> None:
        fork = await chat.fork()
        self._site.note("fork", chat=fork.id, history=[message.text for message in await fork.history()])
        await self.order(fork)
        if random.random() < 0.5:
            await go_on(self._site, fork)
            await self.delete(fork)

    async def abort(self, chat: Conversation) -> None:
        await chat.abort()

    async def delete(self, chat: Conversation) -> None:
        self._site.note("deleting", chat=chat.id)
        await self._workspace.delete_conversation(chat.id)
        self._site.note("deletion", chat=chat.id)


async def compete(site: Site, round: int, ready: Any) -> None:
    """Work on the conversations of a round until killed, or until the benchmark is."""
    async with site.agent() as agent:
        workspace = await agent.workspace("shop")
        clerk, chats = Clerk(site, workspace), dict[str, Conversation]()
        ready.send(True)
        driver = multiprocessing.parent_process()
        while driver and driver.is_alive():
            name = f"{round}-{random.randrange(CONTESTED)}"
            try:
                chats[name] = await workspace.conversation(name)  # Held, so that its journal stays folded.
                await clerk.do_something(chats[name])
            except _LOST_RACE:
                await asyncio.sleep(0.01)
            except Exception as error:
                site.note("error", error=repr(error))


async def own_one_run(site: Site, name: str, lease_timeout: float, ready: Any) -> None:
    """See one run through, or lose it to a takeover."""
    async with site.agent(lease_timeout=lease_timeout, approver=lambda _: Allow()) as agent:
        chat = await (await agent.workspace("shop")).conversation(name)
        run = await place_order(site, chat, depth=0)
        ready.send(True)
        with suppress(ConflictError):
            await run.wait()


def play(role: Any, *arguments: Any) -> None:
    """The main function of a worker process."""
    random.seed(os.getpid())
    asyncio.run(role(*arguments))
