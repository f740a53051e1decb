import asyncio
import os
import sys

import pytest

from _kit_core.tasks import cancel_and_wait
from agents_kit.tools import mxp_tool
from providers_kit.testing import ScriptedModel, call
from tests.mxp.wire import CALL, Relay, says
from tests.support.systems import OWN_CONSOLE, ask_to_stop
from tests.support.waiting import until

APP = '''
import asyncio, os
from agents_kit import open_agent, tool
from agents_kit.tools import mxp_tool
from providers_kit.testing import ScriptedModel, call

@tool
async def charge(hang: bool) -> str:
    """Charge the card."""
    with open("charges", "a") as file:
        file.write("x")
    await asyncio.sleep(100 * hang)
    return "charged"

def answer(request):
    last = request.messages[-1]
    if last.role == "user":
        return call("charge", hang=last.text == "Hang.")
    return call("ask_shop", task="Who is it?") if last.text == "charged" else f"Billed: {last.text}"

def make():
    ask = mxp_tool("ask_shop", registry=os.environ["REGISTRY"], capability="shop", resend=True)
    return open_agent("store", provider=ScriptedModel.from_function(answer), tools=[charge, ask])
'''


@pytest.fixture
def launch(tmp_path, stack):
    """Gives a process of `agents-kit serve`, and its MXP address."""
    (tmp_path / "app.py").write_text(APP)

    async def end(process):
        if process.returncode is None:
            process.kill()
        await process.communicate()

    async def launch(registry, *options):
        process = await asyncio.create_subprocess_exec(
            *(
                sys.executable,
                "-P",
                "-m",
                "agents_kit",
                "serve",
                "app:make",
                "--port=0",
                "--mxp=:0",
                *options,
            ),
            cwd=tmp_path,
            env={**os.environ, "AGENTS_KIT_TOKEN": "a-token-of-some-length", "REGISTRY": registry},
            stderr=asyncio.subprocess.PIPE,
            **OWN_CONSOLE,
        )
        stack.push_async_callback(end, process)
        async for line in process.stderr:
            if b"Listening for MXP on" in line:
                return process, line.split()[-1].decode()
        raise AssertionError("The server did not start.")

    return launch


async def test_two_agents_find_and_call_each_other_over_a_bad_network(
    serve, launch, open_socket, stack, tmp_path
):
    to_shop, to_billing = relays = [Relay(await open_socket(), open_socket) for _ in range(2)]
    stack.push_async_callback(cancel_and_wait, *(asyncio.create_task(relay.run()) for relay in relays))
    ask = mxp_tool("ask_billing", registry=to_shop.address, capability="billing", resend=True)
    model = ScriptedModel(
        call("ask_billing", task="Charge."), "Ann", lambda request: request.messages[-1].text
    )
    listen = {"capabilities": ["shop"], "address": to_shop.address}
    shop, to_shop.target = await serve(model, tools=[ask], listen=listen)
    options = (
        "--capability=billing",
        f"--mxp-registry={to_shop.address}",
        f"--mxp-address={to_billing.address}",
    )
    billing, to_billing.target = await launch(to_shop.address, *options)
    await until(lambda: shop.discover(capability="billing"))

    chat = await (await shop.workspace("w")).conversation("c")
    assert (await chat.prompt("Bill the order.")).output == "Billed: Ann"
    model.assert_done()
    assert (tmp_path / "charges").read_text() == "x"
    assert all(relay.lost and relay.doubled for relay in relays)

    ask_to_stop(billing)
    assert await billing.wait() == 0
    assert await shop.discover() == []


async def test_a_repeat_after_kill_9_runs_nothing_twice(launch, client, tmp_path):
    process, address = await launch(client.address)
    client.send(address, CALL, says("Hang."), 1)
    await until(lambda: (tmp_path / "charges").exists() and (tmp_path / "charges").read_text())
    process.kill()
    await process.wait()

    _, address = await launch(client.address)
    answer = await client.ask(address, CALL, says("Hang."), 1)
    assert (answer["status"], answer["unknown_outcomes"]) == ("completed", ["charge"])
    assert (tmp_path / "charges").read_text() == "x"
