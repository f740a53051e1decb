"""The agent that `crashes.py` kills. What it does, and what it is told is stored, goes to a ledger file."""

import asyncio
import json
import random
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agents_kit import Agent, AgentBuilder, AgentConfig, AgentStorage, ToolContext, tool
from agents_kit.events import Delegated, Event, ToolEnd
from agents_kit.tools import Tool, delegate_tool
from providers_kit import ModelRequest, StreamEvent
from providers_kit.testing import ScriptedModel, call, check_request
from storage_kit import LanceStateStoreConfig, PostgresStateStoreConfig, SqliteStateStoreConfig, StateStore

EFFECTS = ("charge", "reserve", "refund")
IDEMPOTENT = ("reserve", "book")
"""A tool, and a step of the workflow."""


@dataclass(frozen=True)
class Site:
    """A store, and the ledger beside it."""

    store: str
    folder: Path

    def note(self, kind: str, **facts: Any) -> None:
        """One unbuffered append, which a kill cannot take back."""
        with (self.folder / "ledger").open("ab", buffering=0) as ledger:
            ledger.write(json.dumps({"kind": kind, **facts}).encode() + b"\n")

    def notes(self) -> defaultdict[str, list[dict[str, Any]]]:
        """The ledger, by kind. Each note has its `line`."""
        notes = defaultdict(list)
        for line, note in enumerate(map(json.loads, (self.folder / "ledger").read_text().splitlines())):
            notes[note["kind"]].append(note | {"line": line})
        return notes

    async def connect(self) -> StateStore:
        if self.store == "sqlite":
            return await StateStore.connect(SqliteStateStoreConfig(path=self.folder / "store"))
        if self.store == "lance":
            return await StateStore.connect(LanceStateStoreConfig.directory(self.folder / "store"))
        return await StateStore.connect(PostgresStateStoreConfig(url=self.store))

    @asynccontextmanager
    async def agent(self, **settings: Any) -> AsyncIterator[Agent]:
        def observe(event: Event) -> None:
            chat = event.conversation_id
            while isinstance(event, Delegated):
                event = event.event
            if isinstance(event, ToolEnd):
                self.note("result", chat=chat, call=event.result.call_id, text=event.result.text)

        # No run is given up, however often it is hit, so that each is taken up after every kill.
        config = AgentConfig(name=self.folder.name, observers=[observe], max_recoveries=10_000, **settings)
        async with await self.connect() as store:
            storage = AgentStorage(store)
            known = [info.id for info in await storage.list_agents() if info.name == config.name]
            builder = (
                AgentBuilder.reopen(config, storage, *known)
                if known
                else AgentBuilder.create(config, storage)
            )
            async with await builder.with_provider(Model(self)).with_toolset(self._tools()).build() as agent:
                yield agent

    def _tools(self) -> list[Tool]:
        def declare(name: str, **traits: bool) -> Tool:
            def act(order: str, context: ToolContext) -> str:
                time.sleep(random.uniform(0, 0.01))
                ids = {"chat": context.context, "call": context.call_id, "key": context.idempotency_key}
                self.note("effect", tool=name, order=order, **ids)
                time.sleep(random.uniform(0, 0.01))
                return f"{name} done"

            return tool(act, name=name, description=f"{name} an order.", **traits)

        helper = delegate_tool(instructions="Settle the order.", tools=[*EFFECTS, "delegate"])
        return [
            declare("charge"),
            declare("reserve", idempotent=True),
            declare("refund", approval=True),
            helper,
        ]


class Model(ScriptedModel):
    """Notes every request as it arrives, so that no kill can hide an invalid one."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self._site = site

    async def stream(self, request: ModelRequest) -> AsyncGenerator[StreamEvent, None]:
        try:
            check_request(request)
        except AssertionError as fault:
            self._site.note("invalid request", error=str(fault))
            raise
        self._site.note("request", order=_prompt_of(request).removeprefix("order "))
        await asyncio.sleep(random.uniform(0, 0.01))
        async for event in ScriptedModel(_answer).stream(request):
            yield event


def _prompt_of(request: ModelRequest) -> str:
    return next(message.text for message in reversed(request.messages) if message.role == "user")


def _answer(request: ModelRequest) -> Any:
    """Hand the order on, or make three calls side by side. Then answer."""
    if not request.tools:
        return "Some orders were placed."
    text = _prompt_of(request)
    if request.messages[-1].role != "user":
        return f"{text} is settled"
    if text.startswith("delegate "):
        return call("delegate", task=text.removeprefix("delegate "))
    return [call(name, order=text.removeprefix("order ")) for name in EFFECTS]
