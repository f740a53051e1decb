import asyncio
import json
import os
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from agents_kit import open_agent
from tests.service import shop
from tests.service.helpers import TOKEN, Desk, client_for, hosted, obedient_model


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
def location(request, tmp_path):
    kind = getattr(request, "param", "sqlite")
    return tmp_path / "store" if kind == "sqlite" else request.getfixturevalue(f"{kind}_url")


@pytest.fixture
def new_agent(stack, desk, location):
    """Opens agents on the test's one store."""

    async def new_agent(**settings):
        settings = {"tools": desk.tools, "provider": obedient_model(), "lifecycle_timeout": 0.05, **settings}
        return await stack.enter_async_context(open_agent(location, embedder=None, **settings))

    return new_agent


@pytest.fixture
def mount(stack):
    """Mounts an agent's app in another, with no lifespan and no worker, and gives a client for it."""
    from starlette.applications import Starlette
    from starlette.routing import Mount

    from agents_kit.service import create_app

    async def mount(agent, **options):
        host = Starlette(routes=[Mount("/agent", create_app(agent, token=TOKEN, **options))])
        url = await stack.enter_async_context(hosted(host))
        return await stack.enter_async_context(client_for(f"{url}/agent"))

    return mount


@pytest.fixture
async def agent(new_agent):
    return await new_agent()


@pytest.fixture
async def client(agent, mount):
    return await mount(agent)


@pytest.fixture
def shop_folder(tmp_path, location, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHOP_STORE", str(location))


@pytest.fixture
def serve_shop(stack, shop_folder):
    """Serves the shop in this process with no worker, and gives its `agent`, `app` and `url`."""
    from agents_kit.service import create_app

    async def serve_shop(*protocols, settings=None, **options):
        agent = await shop.make(**settings or {})
        app = create_app(agent, **{"protocols": protocols, "auth": shop.auth, **options})
        url = await stack.enter_async_context(hosted(app))
        await stack.enter_async_context(agent)  # It closes first, which ends the open streams.
        return SimpleNamespace(agent=agent, app=app, url=url)

    return serve_shop


@pytest.fixture
def launch_shop(stack, shop_folder):
    """Starts `agents-kit serve` for the shop, and gives its `url`, `process` and `kill()`."""

    async def launch_shop(*protocols, port=0):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "agents_kit", "serve", "tests.service.shop:make", "--port", str(port)),
            *("--auth", "tests.service.shop:auth", *(f"--protocol={name}" for name in protocols)),
            env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])},
            stderr=asyncio.subprocess.PIPE,
        )

        async def kill():
            if process.returncode is None:
                process.kill()
            assert b"Traceback" not in (await process.communicate())[1]

        stack.push_async_callback(kill)
        async for line in process.stderr:
            if b"Serving on" in line:
                return SimpleNamespace(url=line.decode().split()[-1], process=process, kill=kill)
        raise AssertionError("The server did not start.")

    return launch_shop


@pytest.fixture
async def js():
    """Evaluates JavaScript in one Node process, which finds `ai` and `@ag-ui/client` by NODE_PATH."""
    pipe = asyncio.subprocess.PIPE
    script = Path(__file__).with_name("clients.cjs")
    node = await asyncio.create_subprocess_exec("node", script, stdin=pipe, stdout=pipe, limit=2**24)

    async def js(code):
        node.stdin.write(f"{json.dumps(code)}\n".encode())
        outcome = json.loads(await node.stdout.readline())
        if "error" in outcome:
            raise RuntimeError(outcome["error"])
        return outcome["value"]

    yield js
    node.stdin.close()
    await node.communicate()
