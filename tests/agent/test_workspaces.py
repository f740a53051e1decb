import asyncio

import pytest

from agents_kit import (
    BusyError,
    ConflictError,
    Defaults,
    InvalidInputError,
    KnowledgeSource,
    NewWorkspace,
    NotFoundError,
    UpdateWorkspaceRequest,
    WorkspaceContext,
    WorkspaceRoot,
)
from providers_kit.testing import call
from tests.agent.helpers import Door, ledger_tool


async def test_get_or_create_writes_nothing_and_refuses_a_difference(bench, tmp_path):
    agent = (await bench()).agent
    made = await agent.workspace("docs", root=tmp_path, network=True)
    again = await agent.workspace("docs", root=f"{tmp_path}/./")
    assert (again.id, (await again.info()).revision) == (made.id, 1)
    for different in ({"root": tmp_path / "other"}, {"network": False}, {"sandbox": "read_only"}):
        with pytest.raises(ConflictError, match=next(iter(different))):
            await agent.workspace("docs", **different)
    with pytest.raises(ConflictError):
        await agent.new_workspace("docs")


async def test_racing_creators_get_one_workspace_and_one_conversation(bench):
    agent = (await bench()).agent
    spaces = await asyncio.gather(*(agent.workspace("it's / 名前\0") for _ in range(6)))
    chats = await asyncio.gather(*(space.conversation("a/b") for space in spaces))
    assert len({space.id for space in spaces}) == len({chat.id for chat in chats}) == 1


async def test_an_update_changes_what_is_given_and_open_handles_see_it(bench, tmp_path):
    agent = (await bench()).agent
    roots = [tmp_path / "code", WorkspaceRoot(path=tmp_path / "docs", access="read_only")]
    request = NewWorkspace(
        name="old", context=WorkspaceContext(roots=roots), defaults=Defaults(model="m", instructions="i")
    )
    workspace = await agent.new_workspace(request)
    before = await workspace.info()
    after = await agent.update_workspace(
        id=workspace.id, expected_revision=1, name="new", network=True, model=None
    )
    assert after == await workspace.info()
    assert (after.name, after.revision, after.context.network) == ("new", 2, True)
    assert (after.context.roots, after.defaults) == (before.context.roots, Defaults(instructions="i"))
    assert (await agent.workspace("new")).id == workspace.id != (await agent.workspace("old")).id


async def test_a_stale_revision_is_refused_with_the_current_one(bench):
    agent, workspace, *_ = await bench()
    stale = UpdateWorkspaceRequest(id=workspace.id, expected_revision=1, instructions="x")
    assert await agent.check_workspace_update(stale) == "ready"
    await agent.update_workspace(stale)
    for attempt in (agent.update_workspace, agent.check_workspace_update):
        with pytest.raises(ConflictError) as caught:
            await attempt(stale)
        assert caught.value.current_revision == 2
    with pytest.raises(ConflictError):
        await agent.delete_workspace(id=workspace.id, expected_revision=1)
    await agent.workspace("taken")
    with pytest.raises(ConflictError, match="already named"):
        await agent.update_workspace(id=workspace.id, expected_revision=2, name="taken")


async def test_a_run_in_any_agent_makes_a_workspace_busy(bench):
    door = Door()
    runner, other = await bench(call("hold"), "done", tools=[door.tool]), await bench()
    run = await runner.chat.start("go")
    await door.entered.wait()
    target = {"id": other.workspace.id, "expected_revision": 1}
    assert await other.agent.check_workspace_update(**target) == "busy"
    for change in (other.agent.update_workspace, other.agent.delete_workspace):
        with pytest.raises(BusyError, match="running a prompt"):
            await change(**target)
    with pytest.raises(BusyError):
        await other.workspace.delete_conversation(other.chat.id)
    door.opened.set()
    await run.wait()
    assert (await other.agent.update_workspace(**target)).revision == 2


async def test_a_waiting_run_blocks_only_what_would_change_its_approval(bench):
    agent, workspace, chat, _ = await bench(call("pay", to="a"), tools=[ledger_tool([], approval=True)])
    await chat.prompt("go")
    assert await agent.check_workspace_update(workspace.id, expected_revision=1, network=True) == "busy"
    with pytest.raises(BusyError, match="waits for a decision"):
        await agent.delete_workspace(workspace.id, expected_revision=1)
    assert (await agent.update_workspace(workspace.id, expected_revision=1, instructions="new")).revision == 2


async def test_deleting_a_workspace_erases_its_text(bench, tmp_path):
    agent, workspace, chat, _ = await bench("quetzalcoatlus")
    await workspace.ingest_knowledge([KnowledgeSource(source_id="a", text="pachycephalosaurus")])
    await chat.prompt("micropachycephalo")
    await agent.delete_workspace(id=workspace.id, expected_revision=1)
    assert await agent.list_workspaces() == []
    for use in (workspace.info(), chat.history(), chat.prompt("hello"), workspace.conversation("new")):
        with pytest.raises(NotFoundError):
            await use
    await agent.shutdown()
    stored = b"".join(path.read_bytes() for path in (tmp_path / "store").iterdir() if path.is_file())
    assert stored
    assert b"quetzalcoatlus" not in stored
    assert b"pachycephalo" not in stored


async def test_settings_resolve_from_prompt_to_conversation_to_workspace_to_agent(bench):
    agent, workspace, chat, model = await bench(
        *"12345", model="agent", instructions="A", reasoning_effort="low"
    )
    await chat.prompt("go")
    await agent.update_workspace(workspace.id, expected_revision=1, model="workspace", instructions="W")
    await chat.prompt("go")
    await chat.configure(model="conversation", reasoning_effort="high")
    await chat.prompt("go")
    await chat.prompt("go", model="prompt", instructions="P")
    await chat.configure(model=None)
    await chat.prompt("go")
    assert [(request.model, request.system, request.thinking) for request in model.requests] == [
        ("agent", "A", "low"),
        ("workspace", "W", "low"),
        ("conversation", "W", "high"),
        ("prompt", "P", "high"),
        ("workspace", "W", "high"),
    ]


async def test_listings_are_in_order_of_creation_and_page(bench):
    workspace = await (await bench()).agent.workspace("many")
    for name in "edcba":
        await workspace.new_conversation(name, title=name.upper())
    first = await workspace.list_conversations(limit=2)
    rest = await workspace.list_conversations(after=first[-1].id)
    assert [info.title for info in first + rest] == list("EDCBA")
    assert await workspace.conversation_info(rest[0].id) == rest[0]
    with pytest.raises(ConflictError):
        await workspace.new_conversation("a")


async def test_bad_requests_are_typed_errors(bench, tmp_path):
    agent, workspace, *_ = await bench()
    for fields in ({"name": " "}, {"name": "x" * 600}, {"name": "\ud800"}, {"name": "w", "sandbox": "open"}):
        with pytest.raises(InvalidInputError):
            await agent.workspace(**fields)
    with pytest.raises(InvalidInputError, match="outside every root"):
        WorkspaceContext(roots=[tmp_path / "a"], cwd=tmp_path / "b")
    with pytest.raises(InvalidInputError, match="expected_revision"):
        await agent.delete_workspace(id=workspace.id)
    for id in ("main", "", "\0", "x" * 5000, None, agent.id):
        with pytest.raises(NotFoundError):
            await agent.get_workspace(id)


async def test_finding_by_name_creates_nothing(bench):
    b = await bench()
    assert (await b.agent.find_workspace("other"), await b.workspace.find_conversation("other")) == (
        None,
        None,
    )
    assert (await (await b.agent.find_workspace("main")).find_conversation("chat")).id == b.chat.id
    assert (len(await b.agent.list_workspaces()), len(await b.workspace.list_conversations())) == (1, 1)


async def test_a_declaration_changes_defaults_while_others_work_but_no_context(bench, tmp_path):
    door = Door()
    b = await bench(call("hold"), "a", "b", tools=[door.tool])
    run = await b.chat.start("go")
    await door.entered.wait()
    for _ in range(2):
        declared = await b.agent.workspace("main", update=True, instructions="New.")
        assert (await declared.info()).revision == 2
    with pytest.raises(BusyError):
        await b.agent.workspace("main", update=True, root=tmp_path)
    door.opened.set()
    await run.wait()
    await b.chat.prompt("go")
    assert [request.system for request in b.model.requests] == ["", "", "New."]
