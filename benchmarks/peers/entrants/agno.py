from contextlib import asynccontextmanager, closing

from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat

from benchmarks.peers.entrants._client import http_client
from benchmarks.peers.job import MODEL


@asynccontextmanager
async def session(job, tool, *, checkpoint):
    async with http_client(job) as client:
        with closing(SqliteDb(db_file=job.database)) as database:
            agent = Agent(
                model=OpenAIChat(id=MODEL, http_client=client),
                tools=[tool],
                db=database,
                checkpoint=checkpoint,
                add_history_to_context=True,
                telemetry=False,
            )

            async def ask(name, text):
                return (await agent.arun(text, session_id=name)).content

            yield ask
