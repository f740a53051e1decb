"""What the built-in tools do through `ToolContext`, done by a user's tool."""

import asyncio
import threading

import pytest

from agents_kit import IntegrationError, KnowledgeSource, ToolContext, open_agent, tool
from agents_kit.tools import delegate_tool
from providers_kit.testing import ScriptedModel, call


async def test_knowledge_is_that_of_the_conversation_and_its_workspace_alone(bench):
    async def file_away(context: ToolContext) -> list:
        """Keep a note, and say what is known."""
        knowledge = context.knowledge
        await knowledge.add(KnowledgeSource(source_id="mine", text="Pears are green."), "notes")
        found = sorted(hit.source_id for hit in await knowledge.search("pears"))
        return [found, await knowledge.read("mine", "notes"), await knowledge.read("ours", "default")]

    it = await bench(call("file_away"), "Done.", tools=[file_away])
    for name, source_id in (("main", "ours"), ("other", "theirs")):
        source = KnowledgeSource(source_id=source_id, text=f"Pears are {source_id}.")
        await (await it.agent.workspace(name)).ingest_knowledge([source])
    await it.chat.prompt("Go.")
    assert it.results()[0].text == '[["mine","ours"],"Pears are green.",null]'
    assert [source.source_id for source in await it.chat.list_knowledge()] == ["mine"]


async def test_a_delegate_searches_what_its_parent_sees_and_adds_to_its_own_scope(bench):
    found = []

    async def file_away(context: ToolContext) -> None:
        """Keep a note, and search."""
        await context.knowledge.add(KnowledgeSource(source_id="mine", text="Pears are green."))
        for scope in (None, "conversation", "user"):
            found.append({hit.source_id for hit in await context.knowledge.search("pears", scope=scope)})

    steps = call("delegate", task="Look."), call("file_away"), "Seen.", "Done."
    it = await bench(*steps, tools=[delegate_tool(instructions="Help.", tools=[file_away])])
    chat = await it.workspace.conversation("ticket", user="ann")
    for handle, id, scope in ((chat, "parents", None), (chat, "anns", "user"), (it.chat, "others", None)):
        await handle.add_knowledge(KnowledgeSource(source_id=id, text=f"Pears are {id}."), scope=scope)
    await chat.prompt("Go.")
    assert found == [{"mine", "parents", "anns"}, {"mine", "parents"}, {"anns"}]
    assert [source.source_id for source in await chat.list_knowledge()] == ["parents"]


@pytest.mark.parametrize(
    ("name", "content", "refusal"),
    [
        ("{root}/made.txt", b"new", None),
        ("made.txt", b"new", "absolute path"),
        ("{root}", b"new", "absolute path of a file"),
        ("{root}/../made.txt", b"new", "outside the workspace"),
        ("{root}/made.txt", "new", "must be bytes"),
    ],
)
async def test_a_recorded_change_is_undone_and_a_bad_one_is_refused(tmp_path, name, content, refusal):
    (root := tmp_path / "root").mkdir()

    async def make(context: ToolContext) -> str:
        """Make a file."""
        await context.record_change(name.format(root=root), None, content)
        (root / "made.txt").write_bytes(content)
        return "Made."

    model = ScriptedModel(call("make"), "Done.")
    async with open_agent(tmp_path / "store", provider=model, tools=[make], embedder=None) as agent:
        chat = await (await agent.workspace("desk", root=root)).conversation("chat")
        await chat.prompt("Go.")
        assert (refusal or "Made.") in (await chat.history())[2].text
        await chat.undo(files=True)
        assert not list(root.iterdir())
        await chat.redo(files=True)
    assert [path.read_bytes() for path in root.iterdir()] == ([] if refusal else [b"new"])


@pytest.mark.parametrize(
    ("plan", "redone"),
    [("-a", None), ("a -b", "a"), ("-a -b", None), ("a -b c", "c"), ("a b a", "a"), ("a b !", "b")],
)
@pytest.mark.parametrize("calls", ["one", "many"])
async def test_redo_makes_only_the_recorded_changes_that_were_made(tmp_path, plan, redone, calls):
    (root := tmp_path / "root").mkdir()
    file = root / "file"

    @tool(sequential=True)
    async def save(words: str, context: ToolContext) -> None:
        """Write each word in turn. With a minus the write fails, and "!" raises."""
        for word in words.split():
            assert word != "!"
            await context.record_change(file, file.read_bytes() if file.exists() else None, word.encode())
            if not word.startswith("-"):
                file.write_text(word)

    reply = [call("save", words=words) for words in ([plan] if calls == "one" else plan.split())]
    model = ScriptedModel(reply, "Done.")
    async with open_agent(":memory:", provider=model, tools=[save], embedder=None) as agent:
        chat = await (await agent.workspace("desk", root=root)).conversation("chat")
        await chat.prompt("Go.")
        await chat.undo(files=True)
        assert not file.exists()
        await chat.redo(files=True)
    assert (file.read_text() if file.exists() else None) == redone


async def test_redo_makes_none_of_the_failed_writes_of_calls_side_by_side(tmp_path):
    (root := tmp_path / "root").mkdir()
    all_recorded = asyncio.Barrier(3)

    async def save(word: str, context: ToolContext) -> None:
        """Fail to write a word."""
        await context.record_change(root / "file", None, word.encode())
        await all_recorded.wait()
        raise OSError("The disk is full.")

    model = ScriptedModel([call("save", word=word) for word in "abc"], "Done.")
    async with open_agent(":memory:", provider=model, tools=[save], embedder=None) as agent:
        chat = await (await agent.workspace("desk", root=root)).conversation("chat")
        await chat.prompt("Go.")
        await chat.undo(files=True)
        await chat.redo(files=True)
    assert not list(root.iterdir())


async def test_plain_tools_side_by_side_share_one_resource(bench):
    log, all_started = [], threading.Barrier(3)

    class Browser:
        def __init__(self):
            log.append("opened")
            threading.Event().wait(0.05)  # The others ask meanwhile.

        def close(self):
            log.append("closed")

    def browse(context: ToolContext) -> int:
        """Use the browser."""
        all_started.wait()
        return id(context.resource(Browser))

    it = await bench([call("browse")] * 3, "Done.", tools=[browse])
    await it.chat.prompt("Go.")
    await it.chat.close()
    assert log == ["opened", "closed"] and len({result.text for result in it.results()}) == 1


async def test_a_faulty_resource_is_named_and_the_others_still_close(bench):
    closed = []

    class Stuck:
        async def close(self):
            raise OSError("jammed")

    class Fine:
        async def close(self):
            closed.append(self)

    async def use(context: ToolContext) -> None:
        """Use three things."""
        for kind in (Stuck, Fine, dict):
            context.resource(kind)

    it = await bench(call("use"), "Done.", tools=[use])
    await it.chat.prompt("Go.")
    assert "A dict is no resource." in it.results()[0].text
    with pytest.raises(IntegrationError, match=r"Stuck did not close.*jammed"):
        await it.chat.close()
    assert len(closed) == 1


async def test_a_resource_that_does_not_close_does_not_stop_an_erasure(bench, tmp_path, caplog):
    class Stuck:
        def close(self):
            raise OSError("jammed")

    def use(context: ToolContext) -> None:
        """Use it."""
        context.resource(Stuck)

    it = await bench(call("use"), "Done.", tools=[use])
    await it.chat.prompt("Forget zebrafinch.")
    assert not (await it.workspace.delete_conversation(it.chat.id)).left and "jammed" in caplog.text
    assert not any(b"zebrafinch" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize("source", [str, lambda path: KnowledgeSource(source_id="pay", path=path)])
async def test_a_tool_cannot_have_a_file_indexed_by_its_path(bench, tmp_path, source):
    (payroll := tmp_path / "payroll.txt").write_text("Another workspace's.")

    async def index(context: ToolContext) -> None:
        """Index a file."""
        await context.knowledge.add(source(payroll))

    it = await bench(call("index"), "Done.", tools=[index])
    await it.chat.prompt("Go.")
    assert "cannot add a path" in it.results()[0].text and not await it.chat.list_knowledge()
