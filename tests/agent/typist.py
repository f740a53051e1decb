"""A process that owns a run, and whose model writes what comes in on stdin: `python -m ... STORE`."""

import asyncio
import sys

from agents_kit import open_agent
from providers_kit import ArgumentsDelta, AssistantMessage, Completed, Retrying, Text, TextDelta
from providers_kit.testing import ScriptedModel, call
from tests.agent.helpers import add


def typing(next_line):
    """A step that plays each line as a delta, up to `END`, or to `CALL` for a reply that calls `add`."""

    async def step(request):
        text, calls = "", ()
        while (line := await next_line()) != "END":
            if line == "RETRY":
                text = ""
                yield Retrying(1, 0, "overloaded")
            elif line == "CALL":
                calls = (call("add", a=1, b=2),)
                yield ArgumentsDelta(0, "", "add", '{"a":1,')
            else:
                text += line
                yield TextDelta(line)
        yield Completed(AssistantMessage(content=(Text(text=text), *calls)))

    return step


class Keyboard:
    """A model step that writes what the test types."""

    def __init__(self, *lines):
        self._lines = asyncio.Queue()
        self.step = typing(self._lines.get)
        self.type(*lines)

    def type(self, *lines):
        for line in lines:
            self._lines.put_nowait(line)


async def main(store):
    async def next_line():
        return (await asyncio.to_thread(sys.stdin.readline)).removesuffix("\n") or "END"

    model = ScriptedModel(*[typing(next_line)] * 3)
    async with open_agent(store, provider=model, tools=[add], embedder=None) as agent:
        run = await (await (await agent.workspace("main")).conversation("chat")).start("go")
        print(run.id, flush=True)
        await run.wait()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
