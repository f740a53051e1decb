from contextlib import asynccontextmanager

from agents_kit import open_agent
from agents_kit.config import CustomLoopLimits
from benchmarks.peers.job import LIMIT, MODEL


def open_kit(folder, tool):
    limits = CustomLoopLimits(max_model_turns=LIMIT, max_tool_actions=LIMIT)
    return open_agent(folder, model=f"openai/{MODEL}", tools=[tool], loop_limits=limits, prompt_limit=LIMIT)


@asynccontextmanager
async def session(job, tool):
    async with open_kit(job.folder, tool) as agent:
        workspace = await agent.workspace("benchmark")

        async def ask(name, text):
            conversation = await workspace.conversation(name)
            return (await conversation.prompt(text)).output

        yield ask
