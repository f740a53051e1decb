import sqlite3
from contextlib import asynccontextmanager, closing

from anyio.to_thread import current_default_thread_limiter
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai_harness.step_persistence import SqliteStepStore, StepPersistence

from benchmarks.peers.entrants._client import http_client
from benchmarks.peers.job import LIMIT, MODEL


@asynccontextmanager
async def session(job, tool):
    # Given a path, the store would connect anew for each write. A lent connection is faster, but the store
    # does not keep its threads apart on it, so there must be only one.
    current_default_thread_limiter().total_tokens = 1
    with closing(sqlite3.connect(job.database, isolation_level=None, check_same_thread=False)) as database:
        database.execute("PRAGMA journal_mode=WAL")  # As the store sets on its own connections.
        store = SqliteStepStore(connection=database, max_snapshots_per_run=1)
        async with http_client(job) as client:
            model = OpenAIChatModel(MODEL, provider=OpenAIProvider(http_client=client))
            agent = Agent(model, name="benchmark", tools=[tool], capabilities=[StepPersistence(store=store)])
            limits = UsageLimits(request_limit=LIMIT)

            async def ask(name, text):
                return (await agent.run(text, conversation_id=name, usage_limits=limits)).output

            yield ask
