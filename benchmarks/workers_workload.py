"""The worker that `workers.py` kills. Its effects go to a ledger file, outside the store.

Usage: python benchmarks/workers_workload.py URL LEDGER
"""

import asyncio
import random
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agents_kit import Agent, IntegrationError, open_agent
from providers_kit import ModelRequest
from providers_kit.testing import ScriptedModel, call

SLOTS = 8


async def answer(request: ModelRequest) -> Any:
    await asyncio.sleep(random.uniform(0, 0.2))
    last = request.messages[-1]
    return call("charge", order=last.text) if last.role == "user" and last.text != "tick" else "done"


async def open_when_up(url: str, charge: Callable[..., Any]) -> Agent:
    """Opening fails at once while the server is away. In production, a supervisor starts the worker again."""
    while True:
        model = ScriptedModel.from_function(answer)
        try:
            return await open_agent(url, provider=model, tools=[charge], prompt_limit=SLOTS)
        except IntegrationError:
            await asyncio.sleep(0.2)


async def work(url: str, ledger: Path) -> None:
    async def charge(order: str) -> str:
        """Charge an order. Doing so twice is the fault that the benchmark looks for."""
        await asyncio.sleep(random.uniform(0, 0.2))
        with ledger.open("ab", buffering=0) as file:
            file.write(f"{order}\n".encode())
        await asyncio.sleep(random.uniform(0, 0.2))
        return "charged"

    async with await open_when_up(url, charge) as agent:
        working = asyncio.create_task(agent.work())
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, working.cancel)
        await asyncio.wait([working])


if __name__ == "__main__":
    asyncio.run(work(sys.argv[1], Path(sys.argv[2])))
