"""The least that a loop can do: no validation, no events and no recovery."""

import inspect
import json
import os
import sqlite3
from contextlib import asynccontextmanager, contextmanager

import httpx

from benchmarks.peers.job import MODEL

PARAMETERS = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}


@contextmanager
def saver(path):
    database = sqlite3.connect(path, isolation_level=None)
    database.execute("PRAGMA journal_mode=WAL")
    database.execute("PRAGMA synchronous=FULL")
    database.execute("CREATE TABLE messages (conversation TEXT, message TEXT)")
    yield lambda name, message: database.execute(
        "INSERT INTO messages VALUES (?, ?)", (name, json.dumps(message))
    )
    database.close()


@contextmanager
def no_saver(path):
    yield lambda name, message: None


@asynccontextmanager
async def session(job, tool, *, saves):
    function = {"name": tool.__name__, "description": tool.__doc__, "parameters": PARAMETERS}
    request = {"model": MODEL, "tools": [{"type": "function", "function": function}]}
    async with httpx.AsyncClient(base_url=os.environ["OPENAI_BASE_URL"], timeout=None) as client:
        with (saver if saves else no_saver)(job.database) as save:

            async def ask(name, text):
                messages = [{"role": "user", "content": text}]
                while True:
                    save(name, messages[-1])
                    response = await client.post("/chat/completions", json={**request, "messages": messages})
                    reply = response.json()["choices"][0]["message"]
                    save(name, reply)
                    if not reply.get("tool_calls"):
                        return reply["content"]
                    [call] = reply["tool_calls"]
                    result = tool(**json.loads(call["function"]["arguments"]))
                    result = await result if inspect.isawaitable(result) else result
                    messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": result}]

            yield ask
