import asyncio
import sys
from contextlib import aclosing, asynccontextmanager

import pytest

from agents_kit import Allow, Hooks, IntegrationError, InvalidInputError, Replace, open_agent
from agents_kit._api.handle import runs_of
from agents_kit.events import parse_event
from agents_kit.tools import delegate_tool
from providers_kit import AssistantMessage, Completed, Text, TextDelta, ThinkingDelta
from providers_kit.testing import ScriptedModel, call
from storage_kit import StateStore
from tests.agent.helpers import Door, add, ledger_tool
from tests.agent.typist import Keyboard
from tests.support.waiting import until


class Screen:
    """A reader that keeps to the documented rule, and checks its deltas against each stored reply."""

    def __init__(self):
        self.events, self.replies, self.draft, self.position = [], [], "", None

    def take(self, event):
        self.events.append(event)
        self.position = event.position or self.position
        if event.type in ("message_start", "retry"):
            self.draft = ""
        elif event.type == "text_delta":
            self.draft += event.text
        elif event.type == "message_end" and event.message.role == "assistant":
            assert self.draft == event.message.text
            self.replies.append(self.draft)
            self.draft = ""

    async def read(self, run):
        async with aclosing(run.events(after=self.position)) as events:
            async for event in events:
                assert parse_event(event.model_dump_json()).type == event.type
                self.take(event)
        assert [event for event in self.events[:-1] if event.type in ("run_end", "run_failed")] == []
        return self.events[-1]

    @asynccontextmanager
    async def reading(self, run):
        task = asyncio.create_task(self.read(run))
        try:
            yield task
        finally:
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled() or task.result()

    async def shows(self, text):
        await until(lambda: self.draft == text, timeout=20)

    def of(self, type):
        return [event for event in self.events if event.type == type]

    def of_delegate(self):
        inner = Screen()
        for event in self.of("delegated"):
            inner.take(event.event)
        return inner


@pytest.fixture
def commits(monkeypatch):
    batches, commit = [], StateStore.commit

    async def noted(self, batch):
        batches.append(batch)
        await commit(self, batch)

    monkeypatch.setattr(StateStore, "commit", noted)
    yield batches
    # That would make a local store wipe its files after every reply.
    assert not [prefix for batch in batches for prefix in batch.clears if "draft" in prefix]


def pieces_in(batches):
    return [value for batch in batches for key, value in batch.puts.items() if "/draft/" in key]


async def leftovers(chat):
    store = runs_of(chat).store.state
    return [entry.key for prefix in ("signal/", f"of/{chat.id}/draft/") for entry in await store.scan(prefix)]


@pytest.fixture
def join(bench):
    """Opens one more agent on the store, and gives its conversation."""

    async def open_chat(*steps, **settings):
        return (await bench(*steps, **settings)).chat

    return open_chat


async def test_a_late_reader_gets_the_text_so_far_and_nothing_is_stored_for_it(join, commits):
    keys, first, late = Keyboard("One ", "two "), Screen(), Screen()
    chat = await join(keys.step)
    run = await chat.start("go")
    async with first.reading(run):
        await first.shows("One two ")
    async with late.reading(run) as reading:
        await late.shows("One two ")
        keys.type("RETRY", "Three.", "END")
        assert (await reading).response == await run.wait()
    assert (late.events[0].type, late.replies) == ("run_start", ["Three."])
    assert not [key for batch in commits for key in (*batch.puts, *batch.deletes) if "/draft/" in key]


async def test_a_run_that_ended_long_ago_is_replayed_alone_and_always_has_its_end(bench):
    b = await bench(["Adding.", call("add", a=1, b=2)], "[3]", "Other.", tools=[add])
    id = (await b.chat.prompt("go", output_type=tuple[int])).run_id
    await b.chat.prompt("more")
    await b.chat.undo()
    run, screen = await b.chat.get_run(id, output_type=tuple[int]), Screen()
    end = await screen.read(run)
    assert (screen.replies, end.response.structured) == (["Adding.", "[3]"], (3,))
    assert {event.run_id for event in screen.events} == {id}
    assert [event async for event in run.events(after=end.position)] == [end]
    await (inherited := Screen()).read(await (await b.chat.fork()).get_run(id))
    assert inherited.replies == screen.replies
    with pytest.raises(InvalidInputError):
        await anext(run.events(after=-1))


async def test_the_stream_ends_at_a_wait_or_a_fault_unless_the_run_has_gone_on(bench):
    tools = [ledger_tool([], approval=True)]
    b = await bench(call("pay", to="a"), IntegrationError("down"), "Paid.", tools=tools)
    run = await b.chat.start("go")
    (interaction,) = (await Screen().read(run)).response.pending
    await b.chat.resolve_notification(interaction.id, Allow())
    with pytest.raises(IntegrationError):
        await b.chat.resume()
    assert (await Screen().read(run)).status == "failed"
    await b.chat.resume()
    screen = Screen()
    assert (await screen.read(run)).response.output == "Paid."
    assert [event.resumed for event in screen.of("run_start")] == [False, True, True]


async def test_a_queued_prompt_is_followed_until_it_ends_or_is_withdrawn(join):
    door, kept, dropped = Door(), Screen(), Screen()
    owner, other = await join(call("hold"), "First.", "Second.", tools=[door.tool]), await join()
    await owner.start("go")
    runs = [await other.get_run(await other.enqueue(text)) for text in ("kept", "dropped")]
    async with kept.reading(runs[0]) as reading, dropped.reading(runs[1]) as dropping:
        await door.entered.wait()
        await owner.withdraw(runs[1].id)
        assert (await dropping).status == "aborted"
        door.opened.set()
        await reading
    assert kept.replies == ["Second."]
    assert (await Screen().read(runs[1])).status == "aborted"


async def test_a_reader_that_falls_far_behind_loses_and_repeats_nothing(bench):
    door, screen = Door(), Screen()

    async def flood(request):
        for delta in [ThinkingDelta("a"), TextDelta("b")] * 11_000:  # More than a backlog holds.
            yield delta
        await door.hold()
        yield Completed(AssistantMessage(content=(Text(text="b" * 11_000),)))

    keys = Keyboard("Adding")
    b = await bench(keys.step, flood, tools=[add])
    run = await b.chat.start("go")
    async for event in run.events():
        screen.take(event)
        if screen.draft == "Adding" and not door.entered.is_set():
            keys.type("CALL", "END")
            await door.entered.wait()
        elif len(screen.draft) == 11_000:
            door.opened.set()
    assert screen.replies == ["Adding", "b" * 11_000]
    assert [it for it in screen.events if it.position] == [it async for it in run.events() if it.position]


async def test_an_abort_and_a_shutdown_end_the_stream(bench):
    b, aborted, stopped = await bench(Keyboard("Half").step, Keyboard("More").step), Screen(), Screen()
    async with aborted.reading(await b.chat.start("go")) as reading:
        await aborted.shows("Half")
        await b.chat.abort()
        assert ((await reading).status, aborted.replies) == ("aborted", ["Half"])
    async with stopped.reading(await b.chat.start("again")) as reading:
        await stopped.shows("More")
        await b.agent.shutdown()
        assert (await reading).status == "interrupted"


async def test_a_draft_takes_few_commits_grows_with_the_text_and_stops_when_its_reader_has_gone(
    join, commits
):
    keys, screen, words = Keyboard("Start "), Screen(), ["wörd\n" * 20] * 5000
    owner, other = await join(keys.step, keys.step, tools=[add], context_window=10**6), await join()
    run = await owner.start("go")
    async with screen.reading(await other.get_run(run.id)):
        await screen.shows("Start ")
        keys.type(*words)
        await screen.shows(text := "Start " + "".join(words))
    keys.type("CALL", "END", "Unseen.")
    async with (here := Screen()).reading(run) as reading:
        await here.shows("Unseen.")
        assert await leftovers(owner) == []
        keys.type("END")
        await reading
    assert len(pieces_in(commits)) < 50
    assert len(text) < len(b"".join(pieces_in(commits))) < 1.5 * len(text)
    assert b"Unseen" not in b"".join(pieces_in(commits))


async def test_nothing_leaves_or_is_stored_before_it_has_passed_the_check(join, commits):
    door, screen = Door(), Screen()

    async def leak(request):
        yield TextDelta("secret")
        await door.hold()
        yield Completed(AssistantMessage(content=(Text(text="secret"),)))

    hooks = Hooks(check_output=lambda run, text: Replace("Withheld.") if "secret" in text else None)
    owner, other = await join(call("add", a=1, b=2), leak, tools=[add], hooks=hooks), await join()
    run = await owner.start("go")
    await door.entered.wait()
    before = len(commits)
    async with screen.reading(await other.get_run(run.id)) as reading:
        await until(lambda: len(commits) > before + 1)  # The owner has seen the reader's mark.
        door.opened.set()
        await reading
    assert screen.replies == ["", "Withheld."]
    assert "secret" not in repr(screen.events) + repr(commits)


@pytest.mark.parametrize("is_remote", [False, True])
async def test_a_delegate_is_followed_from_its_text_so_far_to_its_end(join, is_remote):
    keys, screen = Keyboard("Child "), Screen()
    tools = [delegate_tool(instructions="You help.")]
    owner = await join(call("delegate", task="Help."), keys.step, "Done.", tools=tools)
    run = await owner.start("go")
    async with (first := Screen()).reading(run):
        await until(lambda: first.of_delegate().draft)
    async with screen.reading(await (await join()).get_run(run.id) if is_remote else run) as reading:
        await until(lambda: screen.of_delegate().draft == "Child ")
        keys.type("here.", "END")
        await reading
    inner = screen.of_delegate()
    assert (inner.replies, inner.events[-1].type, screen.replies) == (
        ["Child here."],
        "run_end",
        ["", "Done."],
    )
    assert await leftovers(owner) == []


@pytest.mark.parametrize("check", [None, lambda run, text: None])
async def test_arguments_stream_only_to_a_runs_reader_and_not_past_a_check(bench, check):
    door, screen = Door(), Screen()

    async def calling(request):
        await door.hold()
        return call("add", a=1, b=2)

    steps = calling, "3", call("add", a=1, b=2), "3"
    b = await bench(*steps, tools=[add], hooks=Hooks(check_output=check))
    async with screen.reading(await b.chat.start("go")) as reading:
        await until(lambda: screen.events)
        door.opened.set()
        await reading
    expected = [] if check else [(0, screen.of("tool_start")[0].call.id, "add", '{"a":1,"b":2}')]
    assert [(it.index, it.call_id, it.name, it.text) for it in screen.of("arguments_delta")] == expected
    assert "arguments_delta" not in [event.type async for event in b.chat.prompt_stream("again")]


@asynccontextmanager
async def elsewhere(url, *steps):
    """A run in another process, with a way to type its reply, and this process's handles."""
    pipe = asyncio.subprocess.PIPE
    owner = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "tests.agent.typist", str(url), stdin=pipe, stdout=pipe
    )
    try:
        id = (await owner.stdout.readline()).decode().strip()
        model = ScriptedModel(*steps)
        async with open_agent(url, provider=model, tools=[add], embedder=None) as agent:
            chat = await (workspace := await agent.workspace("main")).conversation("chat")
            yield owner, workspace, chat, await chat.get_run(id)
    finally:
        if owner.returncode is None:
            owner.kill()
        await owner.communicate()


async def follow_across_processes(url):
    screen = Screen()
    async with elsewhere(url) as (owner, _, chat, run):
        owner.stdin.write(b"Wrong \n")
        async with screen.reading(run):
            await screen.shows("Wrong ")
            owner.stdin.write(b"RETRY\nOne \n")
            await screen.shows("One ")
        owner.stdin.write(b"two \n")
        async with screen.reading(run) as reading:
            await screen.shows("One two ")
            owner.stdin.write(b"CALL\n")
            await until(lambda: screen.of("arguments_delta"))
            owner.stdin.write(b"three.\nEND\nIt is \n")
            await screen.shows("It is ")
            owner.stdin.write(b"3.\nEND\n")
            assert (await reading).response.output == "It is 3."
        assert screen.replies == ["One two three.", "It is 3."]
        assert "".join(event.text for event in screen.of("arguments_delta")) == '{"a":1,"b":2}'
        assert (len(screen.of("run_start")), await leftovers(chat)) == (1, [])


async def test_text_is_followed_from_another_process_across_a_reconnect(tmp_path):
    await follow_across_processes(tmp_path / "store")


async def test_text_is_followed_from_another_process_on_postgresql(any_postgres_url):
    await follow_across_processes(any_postgres_url)


@pytest.mark.parametrize("then", ["resume", "abort", "delete"])
async def test_the_stream_ends_when_the_owner_dies_and_its_draft_goes_with_its_lease(tmp_path, then):
    screen = Screen()
    async with elsewhere(tmp_path / "store", "Afresh.") as (owner, workspace, chat, run):
        owner.stdin.write(b"Doomed \n")
        async with screen.reading(run) as reading:
            await screen.shows("Doomed ")
            owner.kill()
            assert (await reading).status == "interrupted"
        assert await leftovers(chat) != []
        await (workspace.delete_conversation(chat.id) if then == "delete" else getattr(chat, then)())
        assert await leftovers(chat) == []
        if then == "resume":
            screen.events.clear()
            await screen.read(run)
            assert screen.replies == ["Afresh."]


async def test_a_reader_that_sleeps_through_a_takeover_is_told_that_its_text_is_void(tmp_path):
    screen = Screen()
    async with elsewhere(tmp_path / "store", "Afresh.") as (owner, _, chat, run):
        owner.stdin.write(b"Doomed \n")
        async for event in run.events():
            screen.take(event)
            if event.type == "text_delta" and owner.returncode is None:
                owner.kill()
                await owner.wait()
                await chat.resume()
    told = [event.type for event in screen.events if event.type in ("text_delta", "retry", "run_end")]
    assert (told, screen.replies) == (["text_delta", "retry", "text_delta", "run_end"], ["Afresh."])
