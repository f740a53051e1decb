"""A short version of the crash benchmark, and the proof that its audit sees each kind of fault."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest

from agents_kit import Allow
from providers_kit import ModelRequest, ToolMessage
from storage_kit import Batch
from tests.durability.shop import on_stores

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "crashes.py"


@pytest.mark.live
@pytest.mark.timeout(300)
@on_stores("sqlite", "postgres", "pooled")
async def test_random_kills_and_pauses_lose_nothing_and_repeat_nothing(shop):
    store = shop.kind if shop.kind == "sqlite" else shop.location
    command = [sys.executable, BENCHMARK, store, "--kills", "20", "--trials", "3"]
    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    figures = dict(line.split(": ") for line in done.stdout.splitlines())
    assert int(figures["acknowledged records"]) > 0
    assert int(figures["effects"]) > 0


async def cut_journal(store, chat, kind):
    """Lose the last record of a kind, and all after it."""
    entries = await store.scan(f"log/{chat.id}/")
    start = max(index for index, entry in enumerate(entries) if f'"type":"{kind}"'.encode() in entry.value)
    await store.commit(Batch(deletes={entry.key for entry in entries[start:]}))


async def do_no_harm(site, store, chats):
    pass


async def lose_an_undo(site, store, chats):
    await cut_journal(store, chats["undone"], "branched")


async def lose_a_reply(site, store, chats):
    """The model is asked again, and its calls are made again."""
    await store.commit(Batch(deletes={e.key for e in (await store.scan(f"log/{chats['plain'].id}/"))[1:]}))
    async with site.agent(approver=lambda _: Allow()) as agent:
        await (await (await agent.workspace("shop")).conversation("plain")).resume()


async def lose_the_end_of_a_child(site, store, chats):
    await cut_journal(store, chats["child"], "run_ended")


async def send_a_result_without_its_call(site, store, chats):
    model = importlib.import_module("crash_workload").Model(site)
    orphan = ToolMessage(call_id="call_1", name="charge", content=())
    with pytest.raises(AssertionError):
        await anext(model.stream(ModelRequest(model="scripted", messages=[orphan])))


HARMS = {
    do_no_harm: None,
    lose_an_undo: "acknowledged records lost",
    lose_a_reply: "silent repeats",
    lose_the_end_of_a_child: "runs left open",
    send_a_result_without_its_call: "invalid requests",
}


@pytest.mark.parametrize("harm", HARMS)
async def test_the_audit_counts_a_fault_that_is_planted(tmp_path, monkeypatch, harm):
    monkeypatch.syspath_prepend(BENCHMARK.parent)
    roles, audit = importlib.import_module("crash_roles"), importlib.import_module("crash_audit").audit
    site = roles.Site("sqlite", tmp_path)
    async with site.agent(approver=lambda _: Allow()) as agent:
        workspace, chats = await agent.workspace("shop"), {}
        for name, depth in (("plain", 0), ("undone", 0), ("parent", 1)):
            chats[name] = await workspace.conversation(name)
            await (await roles.place_order(site, chats[name], depth)).wait()
        await roles.Clerk(site, workspace).undo(chats["undone"])
        [chats["child"]] = [info for info in await workspace.list_conversations() if info.delegated_by]
    async with await site.connect() as store:
        await harm(site, store, chats)

    async with site.agent() as agent:
        _, faults = await audit(site, agent)
    assert faults[HARMS[harm]] > 0 if HARMS[harm] else not any(faults.values())
