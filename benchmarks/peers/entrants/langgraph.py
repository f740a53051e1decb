from contextlib import asynccontextmanager
from typing import Annotated

from langchain.agents import AgentState, create_agent
from langchain_openai import ChatOpenAI
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph.message import _messages_delta_reducer  # The name that its documentation gives.

from benchmarks.peers.entrants._client import http_client
from benchmarks.peers.job import LIMIT, MODEL


class DeltaState(AgentState):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


@asynccontextmanager
async def session(job, tool, *, delta):
    async with http_client(job) as client, AsyncSqliteSaver.from_conn_string(job.database) as saver:
        model = ChatOpenAI(model=MODEL, http_async_client=client)
        agent = create_agent(model, [tool], checkpointer=saver, state_schema=DeltaState if delta else None)

        async def ask(name, text):
            config = {"configurable": {"thread_id": name}, "recursion_limit": LIMIT}
            state = await agent.ainvoke({"messages": [("user", text)]}, config, durability="sync")
            return state["messages"][-1].content

        yield ask
