from contextlib import asynccontextmanager

from dbos import DBOS, SetWorkflowID
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.peers.entrants._client import http_client
from benchmarks.peers.job import LIMIT, MODEL


@asynccontextmanager
async def session(job, tool):
    DBOS(
        config={"name": "benchmark", "system_database_url": f"sqlite:///{job.database}", "log_level": "ERROR"}
    )
    async with http_client(job) as client:
        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(http_client=client))
        # DBOS saves the result of a function tool only if the tool is a step.
        agent = Agent(model, name="benchmark", tools=[DBOS.step()(tool)], capabilities=[DBOSDurability()])

        @DBOS.workflow()
        async def run(text):
            return (await agent.run(text, usage_limits=UsageLimits(request_limit=LIMIT))).output

        async def ask(name, text):
            with SetWorkflowID(name):
                return await run(text)

        DBOS.launch()
        try:
            yield ask
        finally:
            DBOS.destroy()
