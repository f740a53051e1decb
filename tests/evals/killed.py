"""An evaluation that can kill its own process. Each model call and tool call leaves a line in a file."""

import asyncio
import os
import sys
from pathlib import Path

from agents_kit import open_agent
from agents_kit.evals import Case, Judge, evaluate
from providers_kit.testing import ScriptedModel, call


async def main(folder, fatal=None):
    def note(line):
        if line == fatal:
            os.kill(os.getpid(), 9)
        with (folder / "calls").open("a") as calls:
            calls.write(f"{line}\n")

    def lookup(order: str) -> str:
        """Look an order up."""
        note(f"tool {order}")
        return f"shipped {order}"

    async def answer(request):
        first, last = request.messages[0], request.messages[-1]
        if request.output_schema:
            await asyncio.to_thread(note, f"judge {last.text.split('shipped ')[1][0]}")
            return '{"reason": "Fine.", "passed": true}'
        await asyncio.to_thread(note, f"{last.role} {first.text}")
        return last.text if last.role == "tool" else call("lookup", order=first.text)

    cases = [Case(prompt=str(number), expected={"shipped", str(number)}) for number in range(3)]
    scorers = [lambda case, reply: set(reply.output.split()) == case.expected, Judge("It is right.")]
    model = ScriptedModel.from_function(answer)
    async with open_agent(folder / "store", provider=model, tools=[lookup], embedder=None) as agent:
        return await evaluate(agent, cases, scorers=scorers, name="orders", concurrency=1)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2]))
