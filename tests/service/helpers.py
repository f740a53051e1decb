import asyncio
import json
from contextlib import asynccontextmanager

import httpx
import pytest
import uvicorn

from agents_kit import ToolContext, tool
from providers_kit import ToolMessage
from providers_kit.testing import ScriptedModel, call
from tests.support.postgres import SERVED

on_every_store = pytest.mark.parametrize(
    "location", ["sqlite", *(pytest.param(kind, marks=pytest.mark.live) for kind in SERVED)], indirect=True
)

TOKEN = "open-sesame-token"
STALLED_REQUEST = (
    f"POST /messages HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 9\r\n\r\n{{"
).encode()


def obedient_model():
    """`use NAME ARGUMENT` calls a tool and repeats its result, `fail` fails, and other text is echoed."""

    def answer(request):
        last = request.messages[-1]
        if isinstance(last, ToolMessage):
            return last.text
        if last.text.startswith("use "):
            _, name, task = last.text.split(" ", 2)
            return call(name, task=task)
        return RuntimeError("the model is down") if last.text == "fail" else f"echo {last.text}"

    return ScriptedModel.from_function(answer)


class Desk:
    """Tools that record their effects, and one that lasts until it is released."""

    def __init__(self):
        self.effects, self.holding, self.release = [], asyncio.Event(), asyncio.Event()

        async def hold(task: str) -> str:
            self.effects.append(task)
            self.holding.set()
            await self.release.wait()
            return f"held {task}"

        @tool(approval=True)
        async def refund(task: str) -> str:
            self.effects.append(task)
            return f"refunded {task}"

        async def whoami(task: str, context: ToolContext):
            return context.context

        self.tools = [hold, refund, whoami]


def client_for(url, token=TOKEN):
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.AsyncClient(base_url=url, headers=headers, timeout=60, trust_env=False, verify=False)


@asynccontextmanager
async def hosted(app):
    """Serve an ASGI app on loopback, and give its URL."""
    config = uvicorn.Config(app, port=0, lifespan="off", ws="none", log_config=None)
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup()  # `serve` would take the signals, and a fifth of a second to stop.
    [listener] = server.servers
    try:
        yield f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    finally:
        listener.close()
        await asyncio.gather(*server.server_state.tasks)


async def send(client, text, *, wait=30, key=None, **fields):
    headers = {"Idempotency-Key": key} if key else {}
    body = {"user": "ada", "text": text, **fields}
    return await client.post("/messages", params={"wait": wait}, json=body, headers=headers)


async def say(client, text, **options):
    return (await send(client, text, **options)).raise_for_status().json()


def path_of(report):
    return f"/conversations/{report['conversation_id']}"


async def outcome(client, report):
    response = await client.get(f"{path_of(report)}/runs/{report['run_id']}", params={"wait": 30})
    return response.raise_for_status().json()


async def events_of(response):
    """Each server-sent event as its id and its data."""
    fields = {}
    async for line in response.aiter_lines():
        name, _, value = line.partition(": ")
        fields[name] = value
        if not line and "data" in fields:
            yield fields.get("id"), json.loads(fields["data"])
            fields = {}
