"""The tasks that only agents-kit runs, at ten times the usual size. They run in the measured process."""

import asyncio
import gc
import time
from statistics import median
from unittest.mock import patch

from agents_kit import open_agent
from agents_kit.events import TextDelta
from benchmarks.peers.entrants.kit import open_kit
from benchmarks.peers.job import WORD, make_tool, prompt
from benchmarks.peers.worker import memory_mb, timed
from providers_kit.testing import ScriptedModel
from storage_kit import StateStore

AT_ONCE = 50
PAGE = 100
WINDOW = 4096
REPEATS = 21
SENTENCE = "The parcel left the store on Monday and has not arrived yet. "


def require(condition, fault):
    if not condition:
        raise RuntimeError(fault)


async def in_turns(action, numbers):
    """Call `action` on each number, `AT_ONCE` at a time."""
    waiting = iter(numbers)

    async def take_turns():
        for number in waiting:
            await action(number)

    await asyncio.gather(*(take_turns() for _ in range(AT_ONCE)))


async def visit(workspace, number, steps):
    conversation = await workspace.conversation(f"c{number}")
    await conversation.prompt(prompt(f"{workspace.id[-8:]}-{number}", steps))
    await conversation.close()
    return conversation.id


async def median_ms(action, sizes):
    """For each size, the median of what `action` returns. The sizes take turns, after one untimed call."""
    rounds = [[await action(size) for size in sizes] for _ in range(REPEATS + 1)]
    return [median(seconds) * 1000 for seconds in zip(*rounds[1:], strict=True)]


async def stored(job):
    """Open a store of few conversations and one of many, and page through the many."""
    tool, sizes = make_tool(job.tool), (job.few, job.many)

    async def fill(size):
        async with open_kit(f"{job.folder}/{size}", tool) as agent:
            workspace = await agent.workspace("benchmark")
            await in_turns(lambda number: visit(workspace, number, 0), range(size))

    async def reopen(size):
        began = time.perf_counter()
        async with open_kit(f"{job.folder}/{size}", tool) as agent:
            conversation = await (await agent.workspace("benchmark")).conversation(f"c{size // 2}")
            require(len(await conversation.history()) == 2, "A stored conversation has lost its history.")
            return time.perf_counter() - began

    for size in sizes:
        await fill(size)
    with timed(job):
        few_ms, many_ms = await median_ms(reopen, sizes)
    async with open_kit(f"{job.folder}/{job.many}", tool) as agent:
        page_ms = await page_through(await agent.workspace("benchmark"), job.many)
    return {"served": sum(sizes), "few_ms": few_ms, "many_ms": many_ms, "page_ms": page_ms}


async def page_through(workspace, count):
    ids, pages, began = [], 1, time.perf_counter()
    while page := await workspace.list_conversations(limit=PAGE, after=ids[-1] if ids else None):
        require(len(page) <= PAGE, "A page is longer than its limit.")
        ids += [info.id for info in page]
        pages += 1
    require(len(ids) == len(set(ids)) == count, "The pages do not hold each conversation once.")
    return (time.perf_counter() - began) / pages * 1000


async def churn(job):
    """Conversations are made, run and closed, and one in ten is deleted. Memory is read after each tenth."""
    tenth, readings = job.conversations // 10, []
    async with open_kit(job.folder, make_tool(job.tool)) as agent:
        workspace = await agent.workspace("benchmark")

        async def come_and_go(number):
            id = await visit(workspace, number, job.steps)
            if number % 10 == 0:
                await workspace.delete_conversation(id)

        with timed(job) as figures:
            for part in range(10):
                await in_turns(come_and_go, range(part * tenth, (part + 1) * tenth))
                gc.collect()
                readings.append(memory_mb("VmRSS"))
    return figures | {"served": 10 * tenth, "early_mb": readings[1], "late_mb": readings[-1], "mb": readings}


async def stream(job):
    """The CPU time and the commits of a long streamed answer, sent at once and then delta by delta."""
    async with open_kit(job.folder, make_tool(job.tool)) as agent:
        workspace = await agent.workspace("benchmark")

        async def read(name, words, paced=False):
            events = (await workspace.conversation(name)).prompt_stream(prompt(name, 0, words, paced=paced))
            with patch.object(StateStore, "commit", autospec=True, side_effect=StateStore.commit) as commit:
                cpu = time.process_time()
                texts = [event.text async for event in events if isinstance(event, TextDelta)]
                cpu = time.process_time() - cpu
            require("".join(texts).split() == [WORD.strip()] * words, "The stream has lost deltas.")
            require(commit.call_count, "The commits were not counted.")
            return cpu / words * 1e6, commit.call_count

        await read("warm", 10)
        _, short_commits = await read("short", 10)
        with timed(job):
            burst_us, commits = await read("burst", job.deltas)
        paced_us, paced_commits = await read("paced", job.deltas, paced=True)
    costs = {"burst_us": burst_us, "paced_us": paced_us}
    return costs | {"served": 4, "commits": max(commits, paced_commits), "short_commits": short_commits}


async def long(job):
    """A short and a long conversation in a small window, each then reopened for one more prompt."""
    sizes, refused = (job.few, job.many), []

    async def talk(size, prompts):
        answered = []

        def answer(request):
            answered.append(None)
            return SENTENCE * 3

        model = ScriptedModel.from_function(answer, context_window=WINDOW)
        began = time.perf_counter()
        async with open_agent(f"{job.folder}/{size}", provider=model) as agent:
            conversation = await (await agent.workspace("benchmark")).conversation("long")
            for number in range(prompts):
                response = await conversation.prompt(f"Question {number}. {SENTENCE * 3}")
                require(response.status == "completed", f"Prompt {number} did not complete.")
            seconds = time.perf_counter() - began
        model.assert_done()  # Raises if any request was invalid.
        refused.append(len(model.requests) - len(answered))
        return seconds

    await talk(job.few, job.few)
    with timed(job) as figures:
        await talk(job.many, job.many)
    few_ms, many_ms = await median_ms(lambda size: talk(size, 1), sizes)
    return figures | {"served": 0, "few_ms": few_ms, "many_ms": many_ms, "refused": sum(refused)}
