"""A process that `postgres.py` measures. It says when it is ready, and starts when it reads a line.

Usage: python benchmarks/postgres_workload.py URL CONVERSATIONS PROMPTS STEPS
"""

import asyncio
import json
import sys
import time
from typing import Any

from agents_kit import Conversation, open_agent
from providers_kit import ModelRequest
from providers_kit.testing import ScriptedModel, call


async def work(url: str, conversations: int, prompts: int, steps: int) -> None:
    made = 0

    async def count_down(left: int) -> str:
        """Take one step."""
        nonlocal made
        made += 1
        return str(left - 1)

    def answer(request: ModelRequest) -> Any:
        model.requests.clear()
        last = request.messages[-1]
        left = int(last.text)
        return call("count_down", left=left) if left else "Done."

    async def talk(chat: Conversation) -> None:
        for _ in range(prompts):
            await chat.prompt(str(steps))

    model = ScriptedModel.from_function(answer)
    options: dict[str, Any] = {"embedder": None, "prompt_limit": conversations}
    async with open_agent(url, provider=model, tools=[count_down], **options) as agent:
        workspace = await agent.workspace("shop")
        warm_up, *chats = await asyncio.gather(
            *(workspace.new_conversation() for _ in range(conversations + 1))
        )
        await warm_up.prompt("1")
        print("{}", flush=True)
        await asyncio.to_thread(input)
        made, began, used = 0, time.monotonic(), time.process_time()
        await asyncio.gather(*map(talk, chats))
        figures = {"seconds": time.monotonic() - began, "core_seconds": time.process_time() - used}
        print(json.dumps({"steps": made, **figures}), flush=True)
        await asyncio.to_thread(sys.stdin.read)  # Shutting down would slow the others.


if __name__ == "__main__":
    asyncio.run(work(sys.argv[1], *map(int, sys.argv[2:])))
