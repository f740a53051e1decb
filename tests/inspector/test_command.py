"""`agents-kit inspect`."""

import asyncio
import socket
from contextlib import asynccontextmanager

import aiohttp

from agents_kit import sync
from providers_kit.testing import call
from tests.cli.helpers import COMMAND, assert_error, run
from tests.inspector.helpers import Api, entries_of, path_of, refund, rested, sign_off
from tests.support.systems import OWN_CONSOLE, ask_to_stop


@asynccontextmanager
async def inspecting(*arguments):
    process = await asyncio.create_subprocess_exec(
        *COMMAND, "inspect", *arguments, stdout=asyncio.subprocess.PIPE, **OWN_CONSOLE
    )
    try:
        async with aiohttp.ClientSession() as session:
            yield Api(session, (await process.stdout.readline()).decode().strip())
    finally:
        ask_to_stop(process)
        await process.communicate()
    assert process.returncode == 0


def test_wrong_arguments_are_refused_and_create_nothing(tmp_path):
    assert_error(run("inspect", "--store", tmp_path / "mistyped"), 3, "mistyped")
    for store in ("./some/store", "postgresql://127.0.0.1/support"):
        assert_error(run("inspect", store), 2, "put --store before it")
    assert list(tmp_path.iterdir()) == []
    assert_error(run("inspect", "app:make_agent", "--store", tmp_path), 2, "Leave out --store")
    sync.open_agent(tmp_path, embedder=None).shutdown()
    assert_error(run("inspect", "--store", tmp_path, "--agent", "other"), 3, "other")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert_error(run("inspect", "--store", tmp_path, "--port", taken.getsockname()[1]), 2, "in use")


async def test_read_only_shows_every_agent_and_leaves_each_entry_of_the_store_as_it_was(program, tmp_path):
    agent = await program(*["Yes."] * 70, call("refund", cents=5), tools=[refund], workflows=[sign_off])
    workspace = await agent.workspace("shop")
    chat = await workspace.conversation("one")
    for _ in range(71):  # So many charges that `spend()` would file them.
        reply = await chat.prompt("Well?")
    job = await rested(await workspace.start_workflow(sign_off))
    paths = [await path_of(chat), await path_of(chat, reply.run_id), f"jobs/{workspace.id}/{job.id}"]
    await agent.shutdown()
    before = entries_of(tmp_path / "store")
    async with inspecting("--store", tmp_path / "store", "--read-only") as api:
        for path in (*paths, "conversations", "jobs", "decisions", "spend", "knowledge", "workspaces"):
            await api.get(path)
        await api.post(f"decisions/{reply.pending[0].id}", 403, type="allow")
        assert entries_of(tmp_path / "store") == before

        late = await program(name="late")
        await (await late.workspace("other")).conversation("two")
        assert [it["name"] for it in (await api.get("session"))["agents"]] == ["default", "late"]
        await api.lists("conversations", ["two"], agent=late.id)
        await api.get(paths[0], 404, agent=late.id)
