"""The agent that `crashes.py` kills. What it does, and what it is told is stored, goes to a ledger file."""

import asyncio
import json
import multiprocessing
import os
import random
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agents_kit import (
    Agent,
    AgentBuilder,
    AgentConfig,
    AgentStorage,
    Allow,
    BusyError,
    ClosedError,
    ConflictError,
    Conversation,
    ToolContext,
    tool,
)
from agents_kit.events import Event, ToolEnd
from agents_kit.tools import Tool
from providers_kit import ModelRequest
from providers_kit.testing import ScriptedModel, call
from storage_kit import LanceStateStoreConfig, PostgresStateStoreConfig, SqliteStateStoreConfig, StateStore

CONTESTED = 3
"""The conversations that the workers compete for at any time."""


@dataclass(frozen=True)
class Site:
    """A store, and the ledger beside it."""

    store: str
    folder: Path

    def note(self, kind: str, **facts: Any) -> None:
        """One unbuffered append, which a kill cannot take back."""
        with (self.folder / "ledger").open("ab", buffering=0) as ledger:
            ledger.write(json.dumps({"kind": kind, **facts}).encode() + b"\n")

    def notes(self, kind: str) -> list[dict[str, Any]]:
        lines = (self.folder / "ledger").read_text().splitlines()
        return [note for note in map(json.loads, lines) if note["kind"] == kind]

    async def connect(self) -> StateStore:
        if self.store == "sqlite":
            return await StateStore.connect(SqliteStateStoreConfig(path=self.folder / "store"))
        if self.store == "lance":
            return await StateStore.connect(LanceStateStoreConfig.directory(self.folder / "store"))
        return await StateStore.connect(PostgresStateStoreConfig(url=self.store))

    @asynccontextmanager
    async def agent(self, **settings: Any) -> AsyncIterator[Agent]:
        def observe(event: Event) -> None:
            if isinstance(event, ToolEnd):
                self.note("result", call=event.result.call_id, text=event.result.text)

        # No run is given up, however often it is hit, so that every one has to reach its answer.
        config = AgentConfig(name=self.folder.name, observers=[observe], max_recoveries=10_000, **settings)
        async with await self.connect() as store:
            storage = AgentStorage(store)
            known = [info.id for info in await storage.list_agents() if info.name == config.name]
            builder = (
                AgentBuilder.reopen(config, storage, *known)
                if known
                else AgentBuilder.create(config, storage)
            )
            model = ScriptedModel.from_function(self._answer)
            async with await builder.with_provider(model).with_toolset(self._tools()).build() as agent:
                yield agent

    async def _answer(self, request: ModelRequest) -> Any:
        """Three calls side by side, and then an answer. The scripted model has checked the request."""
        self.note("request")
        await asyncio.sleep(random.uniform(0, 0.01))
        order = next(message.text for message in reversed(request.messages) if message.role == "user")
        if request.messages[-1].role == "user":
            return [call(name, order=order) for name in ("charge", "reserve", "refund")]
        return f"{order} is settled"

    def _tools(self) -> list[Tool]:
        def declare(name: str, **traits: bool) -> Tool:
            def act(order: str, context: ToolContext) -> str:
                time.sleep(random.uniform(0, 0.01))
                self.note("effect", tool=name, order=order, call=context.call_id, key=context.idempotency_key)
                time.sleep(random.uniform(0, 0.01))
                return f"{name} done"

            return tool(act, name=name, description=f"{name} an order.", **traits)

        return [declare("charge"), declare("reserve", idempotent=True), declare("refund", approval=True)]


async def advance(site: Site, chat: Conversation, *, begin: bool = True) -> None:
    """Approve what is pending, then go on with the open run, or else begin one."""
    for interaction in await chat.pending():
        await chat.resolve_notification(interaction.id, Allow())
        site.note("decision", call=interaction.call_id)
    response = await chat.resume()
    if response is None and begin:
        run = await chat.start(f"order {secrets.token_hex(6)}")
        site.note("prompt", run=run.id)
        response = await run.wait()
    if response and response.status == "completed":
        site.note("answer", run=response.run_id, text=response.output)


async def compete(site: Site, round: int, ready: Any) -> None:
    """Work on the conversations of a round until killed, or until the benchmark is."""
    async with site.agent() as agent:
        workspace = await agent.workspace("shop")
        chats = [await workspace.conversation(f"{round}-{number}") for number in range(CONTESTED)]
        ready.send(True)
        driver = multiprocessing.parent_process()
        while driver and driver.is_alive():
            try:
                await advance(site, random.choice(chats))
            except (BusyError, ClosedError, ConflictError):  # Another has the run, or had it and was killed.
                await asyncio.sleep(0.005)
            except Exception as error:
                site.note("error", error=repr(error), invalid=isinstance(error.__cause__, AssertionError))


async def own_one_run(site: Site, name: str, lease_timeout: float, ready: Any) -> None:
    """See one run through, or lose it to a takeover."""
    async with site.agent(lease_timeout=lease_timeout, approver=lambda _: Allow()) as agent:
        chat = await (await agent.workspace("shop")).conversation(name)
        run = await chat.start(f"order {secrets.token_hex(6)}")
        site.note("prompt", run=run.id)
        ready.send(True)
        with suppress(ConflictError):
            await run.wait()


def play(role: Any, *arguments: Any) -> None:
    """The main function of a worker process."""
    random.seed(os.getpid())
    asyncio.run(role(*arguments))
