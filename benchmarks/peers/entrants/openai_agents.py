from contextlib import asynccontextmanager, closing

from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool
from openai import AsyncOpenAI

from benchmarks.peers.entrants._client import http_client
from benchmarks.peers.job import LIMIT, MODEL


@asynccontextmanager
async def session(job, tool):
    async with AsyncOpenAI(http_client=http_client(job)) as client:
        agent = Agent(
            "benchmark", model=OpenAIChatCompletionsModel(MODEL, client), tools=[function_tool(tool)]
        )

        async def ask(name, text):
            with closing(SQLiteSession(name, job.database)) as memory:
                return (await Runner.run(agent, text, session=memory, max_turns=LIMIT)).final_output

        yield ask
