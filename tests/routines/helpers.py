import asyncio
import time
from typing import NamedTuple

from agents_kit import Agent, IntegrationError, Workspace
from providers_kit.testing import ScriptedModel, call
from storage_kit import StateStoreBackend
from tests.support.waiting import until


class VirtualStore:
    """A real store with a clock that the test sets, a count of reads, and a switch that makes it fail."""

    def __init__(self, store: StateStoreBackend):
        self.time = round(time.time())
        self.reads = []
        self.down = False
        self.refused = 0
        self._store = store
        self.hold, self.release, self.is_held, self.close = (
            store.hold,
            store.release,
            store.is_held,
            store.close,
        )

    async def now(self):
        return self.time

    async def get(self, key):
        self._check()
        self.reads.append(key)
        return await self._store.get(key)

    async def scan(self, prefix, **options):
        self._check()
        self.reads.append(prefix)
        return await self._store.scan(prefix, **options)

    async def commit(self, batch):
        self._check()
        await self._store.commit(batch)

    def _check(self):
        if self.down:
            self.refused += 1
            raise IntegrationError("The store is away.")

    async def rounds(self, index, count=3):
        """Wait until workers have looked at an index a few more times."""
        start = len(self.reads)
        await until(lambda: sum(key.startswith(index) for key in self.reads[start:]) >= count)


class Node(NamedTuple):
    agent: Agent
    shop: Workspace
    model: ScriptedModel
    working: asyncio.Task | None

    async def statuses(self, routine):
        """Oldest first."""
        return [run.status for run in await self.shop.list_routine_runs(routine)][::-1]

    async def reaches(self, routine, *statuses):
        async def has_reached():
            return await self.statuses(routine) == list(statuses)

        await until(has_reached)

    async def notices(self, conversation):
        chat = await self.shop.conversation(conversation)
        return [notice async for notice in chat.notification_stream(follow=False)]


async def runs_reach(chat, *statuses):
    async def has_reached():
        return [run.status for run in await chat.list_runs()] == list(statuses)

    await until(has_reached)


def calls_what_it_is_told(request):
    """The prompt "call NAME" calls that tool, and the answer is its result."""
    last = request.messages[-1]
    return (
        call(last.text[5:]) if last.role == "user" and last.text.startswith("call ") else f"Re: {last.text}"
    )
