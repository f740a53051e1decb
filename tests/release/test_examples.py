"""The examples, as real servers, with a stand-in for Ollama."""

import asyncio
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from agents_kit.events import parse_event
from providers_kit import AssistantMessage, ToolCall
from tests.providers.vendors import says
from tests.release.examples import serving
from tests.support.systems import needs_fork
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_the_examples_folder(example_ollama, monkeypatch):
    """A reader runs them there, so what one of them stores must not collide with another's source."""
    left_by_runs = shutil.ignore_patterns("*-store", "*.sqlite3", "queue")
    shutil.copytree(ROOT / "examples", Path.cwd(), ignore=left_by_runs, dirs_exist_ok=True)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


async def python(*arguments):
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments, stdout=asyncio.subprocess.PIPE)
    try:
        output, _ = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    assert process.returncode == 0
    return output.decode().strip()


async def test_the_django_view_answers_with_a_tool_that_uses_the_orm(example_ollama, monkeypatch):
    look_up = ToolCall(id="1", name="order_status", arguments={"order_id": 1009})
    example_ollama.steps += [AssistantMessage(content=(look_up,)), says("It is on its way.")]
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "django_shop.settings")
    await python("-m", "django", "migrate", "--run-syncdb")
    await python("-m", "django", "loaddata", "orders")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    async def post(message):
        with suppress(httpx.ConnectError):
            return await client.post(f"http://{address}/tickets/42", data={"message": message})

    client = httpx.AsyncClient(trust_env=False, timeout=60)
    async with client, serving("-m", "django", "runserver", "--noreload", address):
        assert (await until(lambda: post(""))).status_code == 400
        assert (await post("Where is order 1009?")).json() == {"answer": "It is on its way."}
    assert example_ollama.bodies[-1]["messages"][-1]["content"] == "Shipped on Monday."


@needs_fork
async def test_the_celery_task_answers_in_forked_workers_and_once_for_each_id(example_ollama):
    example_ollama.steps += [says("It is on its way."), says("On Friday.")]
    twice = (
        "from celery_task import answer\n"
        "for _ in range(2):\n"
        "    result = answer.apply_async((42, 'When?'), task_id='same')\n"
        "    print(result.get(interval=0.05))\n"
        "    result.forget()\n"
    )
    worker = ["-m", "celery", "-A", "celery_task", "worker", "--pool=prefork", "--concurrency=2"]
    async with serving(*worker, "--max-tasks-per-child=1"):
        assert await python("celery_task.py", "42", "Where is it?") == "It is on its way."
        assert await python("-c", twice) == "On Friday.\nOn Friday."
    asked = [
        message["content"] for message in example_ollama.bodies[-1]["messages"] if message["role"] == "user"
    ]
    assert (asked, len(example_ollama.bodies)) == (["Where is it?", "When?"], 2)


async def test_the_support_backend_keeps_customers_apart_and_guards_a_refund(example_ollama):
    refund = ToolCall(id="1", name="refund", arguments={"order": 1009, "cents": 12000})
    example_ollama.steps += [AssistantMessage(content=(refund,)), says("It is refunded.")]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    client = httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)

    async def ask(token, path, body=None, method=None, **headers):
        with suppress(httpx.ConnectError):
            headers["Authorization"] = f"Bearer {token}"
            return await client.request(
                method or ("POST" if body else "GET"), path, json=body, headers=headers
            )

    async def events(run_id, **headers):
        lines = (await ask("ann", f"/tickets/42/runs/{run_id}/events", **headers)).text.splitlines()
        return [parse_event(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]

    async def send(text):
        return (await ask("ann", "/tickets/42/messages", {"text": text})).json()["run_id"]

    async with (
        client,
        serving("-m", "uvicorn", "support.app:app", "--port", str(port), "--log-level=warning"),
    ):
        assert (await until(lambda: ask("nobody", "/spend"))).status_code == 401
        run_id = await send("Refund 1009 to 4242 4242 4242 4242.")
        waiting = (await events(run_id))[-1]
        [asked] = waiting.response.pending
        refused = [
            await ask("bob", f"/tickets/42/runs/{run_id}/events"),
            await ask("ann", f"/approvals/{asked.id}", {"allow": True}),
            await ask("zenith-staff", f"/approvals/{asked.id}", {"allow": True}),
        ]
        assert [response.status_code for response in refused] == [409, 403, 404]
        assert (await ask("acme-staff", f"/approvals/{asked.id}", {"allow": True})).status_code == 204
        rest = await events(run_id, **{"Last-Event-ID": str(waiting.position)})
        assert rest[-1].response.output == "It is refunded."
        assert (await events(await send("My password is hunter2.")))[-1].response.stop_reason == "blocked"
        assert float((await ask("acme-staff", "/spend?user=ann")).json()["usd"]) == 0
        assert (await ask("ann", "/me", method="DELETE")).json() == {"left": {}}
        assert (await ask("ann", f"/tickets/42/runs/{run_id}/events")).status_code == 404
    system, question, _, result = (message["content"] for message in example_ollama.bodies[-1]["messages"])
    assert system.endswith("not made.\n\nSign as the Acme team.")
    assert (question, result) == ("Refund 1009 to [card number].", "Refunded 12000 cents.")
