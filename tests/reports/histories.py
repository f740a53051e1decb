"""An agent with a long and tangled past, and a store that counts what is read of it."""

import asyncio
import time
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar

from agents_kit import AgentBuilder, AgentConfig, AgentStorage, KitError, tool
from agents_kit.tools import delegate_tool
from providers_kit.testing import ScriptedModel, call

DAY = 86400
_COUNT = ContextVar("count", default=None)


class CountingStore:
    """A real store that notes what was read, and how many reads were under way together."""

    def __init__(self, store):
        self._store = store
        self.hold, self.release, self.is_held = store.hold, store.release, store.is_held
        self.commit, self.now, self.close = store.commit, store.now, store.close
        self.forget()

    def forget(self):
        """Count afresh what this task and those it starts read, without the agent's background work."""
        self.keys, self.calls, self._answered, self.most_at_once = [], 0, 0, 0
        _COUNT.set(self.keys)

    def records(self):
        return {key for key in self.keys if key.startswith("log/")}

    def journals(self):
        return {key.split("/")[1] for key in self.records()}

    async def get(self, key):
        return await self._counted(self._store.get(key), lambda entry: [entry] if entry else [])

    async def scan(self, prefix, **options):
        return await self._counted(self._store.scan(prefix, **options), list)

    async def _counted(self, read, entries_of):
        if _COUNT.get() is not self.keys:
            return await read
        self.calls += 1
        self.most_at_once = max(self.most_at_once, self.calls - self._answered)
        await asyncio.sleep(0)
        result = await read
        self._answered += 1
        self.keys += [entry.key for entry in entries_of(result)]
        return result


class Clock:
    """Dates what is stored. It starts in the past."""

    def __init__(self, monkeypatch, days_ago):
        self.time = time.time() - days_ago * DAY
        monkeypatch.setattr(time, "time", lambda: self.time)


@tool(approval=True)
def refund() -> str:
    """Refund an order."""
    return "Refunded."


def look_up() -> str:
    """Find an order."""
    return "Found."


def answer(request):
    last = request.messages[-1]
    if last.role == "user" and last.text in ("refund", "look_up"):
        return call(last.text)
    return call("helper", task="Help.") if last.role == "user" and last.text == "delegate" else "Done."


@asynccontextmanager
async def agent_on(store):
    builder = AgentBuilder.create(AgentConfig(), AgentStorage(store))
    builder.with_toolset([refund, look_up, delegate_tool("helper", instructions="Help.")])
    async with await builder.with_provider(ScriptedModel.from_function(answer)).build() as agent:
        yield agent


async def live_through(agent, clock, random, steps):
    """Prompts, forks, undo and deletions in three workspaces, by a clock that sometimes steps back."""
    desks = [await agent.workspace(name) for name in ("north", "south", "it's")]
    chats = []
    for step in range(steps):
        clock.time += random.choice([-600, 0.001, 5, 3 * 3600, DAY])
        actions = {"new": 3, "prompt": 8, "fork": 4, "undo": 2, "redo": 1, "delete": 2}
        [action] = random.choices(list(actions), list(actions.values())) if len(chats) > 2 else ["new"]
        if action == "new":
            desk = random.choice(desks)
            chats.append((desk, await desk.conversation(f"chat {step}")))
            await chats[-1][1].prompt("hello")
            continue
        desk, chat = random.choice(chats)
        with suppress(KitError):  # There is nothing to undo, or it waits for a decision.
            if action == "prompt":
                await chat.prompt(random.choice(["hello", "look_up", "look_up", "delegate"] * 3 + ["refund"]))
            elif action == "fork":
                chats += [(desk, await chat.fork(f"fork {step}{letter}")) for letter in "ab"]
            elif action == "delete":
                await desk.delete_conversation(chat.id)
                chats.remove((desk, chat))
            else:
                await getattr(chat, action)()
