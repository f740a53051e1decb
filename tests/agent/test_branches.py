import pytest

from agents_kit import BusyError, ConflictError, IntegrationError, InvalidStateError, NotFoundError
from providers_kit.testing import ScriptedModel, call
from storage_kit import SqliteStateStoreConfig, StateStore
from tests.agent.helpers import ledger_tool, texts


def echo():
    return ScriptedModel.from_function(lambda request: request.messages[-1].text.upper()[:20])


async def said(chat):
    return "".join(texts(await chat.history()))


async def stored_bytes(tmp_path):
    async with await StateStore.connect(SqliteStateStoreConfig(path=tmp_path / "store")) as store:
        return b"".join(entry.value for entry in await store.scan(""))


async def test_undo_and_redo_survive_restarts(bench):
    first = await bench(provider=echo())
    with pytest.raises(InvalidStateError, match="nothing to undo"):
        await first.chat.undo()
    for text in "abc":
        await first.chat.prompt(text)
    await first.chat.undo()
    await first.chat.undo()
    second = await bench(provider=echo())
    assert await said(second.chat) == "aA"
    await second.chat.redo()
    await first.chat.prompt("d")
    assert "".join(first.sent()) == "aAbBd"
    with pytest.raises(InvalidStateError, match="nothing to redo"):
        await second.chat.redo()


async def test_a_checkpoint_can_be_restored_from_any_branch_and_across_a_compaction(bench):
    b = await bench(provider=echo())
    await b.chat.prompt("a")
    early = await b.chat.checkpoint("early")
    for text in "bc":
        await b.chat.prompt(text)
    await b.chat.compact()
    late = await b.chat.checkpoint()
    await b.chat.restore("early")
    await b.chat.prompt("x")
    assert "".join(b.sent()) == "aAx"
    chat = (await bench()).chat
    assert await chat.list_checkpoints() == [early, late]
    await chat.restore(late.id)
    assert await said(chat) == "aAbBcC"
    await chat.redo()
    assert await said(chat) == "aAxX"
    with pytest.raises(NotFoundError):
        await chat.restore("never")


async def test_undo_closes_a_failed_run_keeps_the_queue_and_refuses_a_waiting_run(bench):
    b = await bench(IntegrationError("down"), call("pay", to="a"), tools=[ledger_tool([], approval=True)])
    with pytest.raises(IntegrationError):
        await b.chat.prompt("a")
    await b.chat.follow_up("later")
    await b.chat.undo()
    assert (await said(b.chat), await b.chat.resume(), len(await b.chat.queued())) == ("", None, 1)
    await b.chat.redo()
    await b.chat.prompt("b")
    with pytest.raises(BusyError):
        await b.chat.undo()
    fork = await b.chat.fork()
    assert (await said(fork), await fork.pending(), await fork.queued()) == ("a", [], [])


async def test_a_fork_shares_history_without_copying_it_and_then_goes_its_own_way(bench, tmp_path):
    b = await bench(provider=echo())
    await b.chat.prompt("a")
    mark = await b.chat.checkpoint()
    await b.chat.prompt("unrepeated")
    fork, early = await b.chat.fork("fork"), await b.chat.fork(at=mark)
    await fork.prompt("f")
    await b.chat.prompt("p")
    assert [await said(chat) for chat in (b.chat, fork, early)] == [
        "aAunrepeatedUNREPEATEDpP",
        "aAunrepeatedUNREPEATEDfF",
        "aA",
    ]
    assert (await stored_bytes(tmp_path)).count(b"unrepeated") == 1
    await fork.undo()
    await fork.undo()
    assert (await said(fork), (await fork.info()).forked_from) == ("aA", b.chat.id)
    with pytest.raises(ConflictError):
        await b.chat.fork("fork")


async def test_text_is_erased_once_no_fork_needs_it(bench, tmp_path):
    b = await bench(provider=echo())
    await b.chat.prompt("shared")
    child = await b.chat.fork()
    grandchild = await child.fork("last")
    await b.chat.prompt("private")
    for chat in (b.chat, child):
        await b.workspace.delete_conversation(chat.id)
    assert b"private" not in await stored_bytes(tmp_path)
    reopened = await (await bench(provider=echo())).workspace.conversation("last")
    await reopened.prompt("more")
    assert await said(reopened) == "sharedSHAREDmoreMORE"
    await b.workspace.delete_conversation(grandchild.id)
    assert b"shared" not in await stored_bytes(tmp_path)


async def test_a_fork_can_start_after_any_run_of_the_history(bench):
    b = await bench("a", "b", call("pay", to="x"), tools=[ledger_tool([], approval=True)])
    first, _, waiting = [await b.chat.prompt(text) for text in "123"]
    with pytest.raises(BusyError):
        await b.chat.fork(at=waiting)
    fork = await b.chat.fork()
    await b.chat.abort()
    await b.workspace.delete_conversation(b.chat.id)
    forks = [await fork.fork(at=at) for at in (first, first.run_id, (await fork.list_runs())[0])]
    with pytest.raises(NotFoundError):
        await fork.fork(at=waiting)
    await b.workspace.delete_conversation(fork.id)
    assert [texts(await each.history()) for each in forks] == [["1", "a"]] * 3
