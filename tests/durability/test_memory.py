"""An agent that stays open keeps nothing of the runs that are over, however they ended."""

import asyncio
import gc
from collections import Counter
from types import BuiltinFunctionType

import pytest

from agents_kit import ToolContext
from agents_kit.tools import delegate_tool
from providers_kit import TextDelta
from providers_kit.testing import ScriptedModel, call

ROUNDS = 30


class Visitor:
    """The ways to use a new conversation once."""

    def __init__(self):
        self._hanging = asyncio.Event()
        self.model = ScriptedModel.from_function(self._answer)
        self.tools = [self.add, self.hang, delegate_tool(instructions="Help.", tools=[self.hang])]

    def add(self) -> int:
        """Run on a thread."""
        return 2

    async def hang(self, context: ToolContext) -> str:
        """Never return."""
        context.progress("Hanging.")
        self._hanging.set()
        await asyncio.Event().wait()

    async def _stall(self):
        yield TextDelta("Half")
        self._hanging.set()
        await asyncio.Event().wait()

    def _answer(self, request):
        self.model.requests.clear()
        last = request.messages[-1]
        if last.role != "user":
            return "2"
        steps = {"stall": lambda _: self._stall(), "delegate": call("delegate", task="hang")}
        return steps.get(last.text, call(last.text))

    async def finish(self, chat):
        await chat.prompt("add", output_type=int)

    async def cancel(self, chat):
        for text, key in (("hang", None), ("stall", None), ("delegate", None), ("hang", "job")):
            self._hanging.clear()
            caller = asyncio.create_task(chat.prompt(text, idempotency_key=key, timeout=600))
            await self._hanging.wait()
            caller.cancel()
            await asyncio.wait([caller])

    async def abandon_streams(self, chat):
        started = await anext(chat.prompt_stream("add"))
        await (await chat.get_run(started.run_id)).wait()
        self._hanging.clear()
        await anext(chat.prompt_stream("hang"))
        await anext(chat.events(after=0))
        await self._hanging.wait()
        await chat.abort()


async def live_objects(agent):
    for _ in range(3):  # A dropped stream is closed by a task of its own.
        gc.collect()
        await agent.list_workspaces()
    # SQLite clears the references to its dead cursors in lots, and asyncio its cancelled timers.
    ignored = {"ReferenceType", "TimerHandle", "Context", "hamt", "hamt_bitmap_node", "Deadline"}
    # `isinstance` keeps a reference with this callback in each abstract class that it has asked, and earlier
    # tests leave many such classes. A class that leaked would still be counted itself.
    ignored.add("ReferenceType._destroy")
    return Counter(name for name in map(kind_of, gc.get_objects()) if name not in ignored)


def kind_of(thing):
    return thing.__qualname__ if type(thing) is BuiltinFunctionType else type(thing).__name__


@pytest.mark.parametrize("visit", ["finish", "cancel", "abandon_streams"])
async def test_live_objects_do_not_grow_with_runs(shop, visit):
    visitor, counts = Visitor(), []
    agent = await shop.agent(model=visitor.model, tools=visitor.tools)
    workspace = await agent.workspace("shop")
    for rounds in (5, ROUNDS):
        for _ in range(rounds):
            await getattr(visitor, visit)(await workspace.new_conversation())
        counts.append(await live_objects(agent))

    assert {name: more for name, more in (counts[1] - counts[0]).items() if more >= ROUNDS} == {}
