"""Jobs in real processes, which are killed, interrupted and paused."""

import asyncio
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from agents_kit import LimitError
from agents_kit.workflows import OutcomeUnknownError, step, workflow
from tests.durability.shop import exit_code, on_stores
from tests.support.systems import INTERRUPTED, KILLED, OWN_CONSOLE, die, interpreter, press_ctrl_c
from tests.support.waiting import until

GUIDE = Path(__file__).parents[2] / "docs" / "workflow-prompts.md"


def classify(folder, stop_with=None):
    """The lines that the guide's script prints. A signal comes when it has paid for half of the tickets."""
    [source] = re.findall(
        r'^```python title="classify.py"\n(.*?)^```$', GUIDE.read_text("utf-8"), re.S | re.M
    )
    # A test run in the background hands down an ignored SIGINT.
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    (folder / "classify.py").write_text(handler + source, "utf-8")
    with subprocess.Popen(
        [sys.executable, "classify.py"],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **OWN_CONSOLE,
    ) as script:
        lines = []
        for line in script.stdout:
            lines.append(line.strip())
            if stop_with == signal.SIGINT and len(lines) == 50:
                press_ctrl_c(script)
            elif stop_with and len(lines) == 50:
                os.kill(interpreter(script.pid).pid, stop_with)
        errors = script.stderr.read()
    assert script.returncode in (0, {9: KILLED, signal.SIGINT: INTERRUPTED}.get(stop_with)), errors
    return lines


@pytest.mark.parametrize(
    "stop_with", [pytest.param(9, id="SIGKILL"), pytest.param(signal.SIGINT, id="SIGINT")]
)
def test_the_guides_batch_is_stopped_half_way_and_pays_for_no_finished_call_again(tmp_path, stop_with):
    first, second = classify(tmp_path, stop_with), classify(tmp_path)

    paid = Counter(line for line in first + second if line.startswith("paid for"))
    assert len(paid) == 100
    assert paid.total() <= 104
    assert second[-1] == "100 labels"
    assert classify(tmp_path) == ["100 labels"]


async def start(shop, function, **settings):
    workspace = await (await shop.agent(**settings)).workspace("shop")
    return await workspace.start_workflow(function, name="job")


def deadly_of(shop):
    @step(idempotent=True)
    def explode() -> str:
        if not shop.effects["mended"]:
            shop.note("explode")
            die()
        return "done"

    @workflow
    async def deadly(flow):
        await flow.step(shop.note, "charge")
        return await flow.step(explode)

    return deadly


async def keep_trying(shop):
    with pytest.raises(LimitError, match="lost its process 3 times"):
        await (await start(shop, deadly_of(shop), max_recoveries=2)).wait()


async def test_a_job_that_kills_every_process_is_given_up_until_it_is_retried(shop):
    codes = [await exit_code(shop.spawn(keep_trying)) for _ in range(5)]
    assert codes == [KILLED] * 3 + [0, 0]

    shop.note("mended")
    job = await start(shop, deadly_of(shop))
    await job.retry()

    assert await job.wait() == "done"
    assert (shop.effects["charge"], shop.effects["explode"]) == (1, 3)


def neighbours_of(shop):
    @step(idempotent=True)
    async def last(seconds: float) -> None:
        await asyncio.sleep(seconds)
        if not seconds:
            die()

    @workflow
    async def neighbour(flow, seconds: float):
        await flow.step(last, seconds)

    return neighbour


async def work_among_neighbours(shop):
    agent = await shop.agent(workflows=[neighbour := neighbours_of(shop)], max_recoveries=4)
    workspace = await agent.workspace("shop")
    if not await workspace.list_jobs():
        for name, seconds in {"a": 0.3, "b": 0.3, "deadly": 0}.items():
            await workspace.start_workflow(neighbour, seconds, name=name)
    working = asyncio.create_task(agent.work())

    async def have_all_ended():
        return all(job.status in ("completed", "failed") for job in await workspace.list_jobs())

    await until(have_all_ended)
    working.cancel()


async def test_a_job_that_kills_its_worker_does_not_take_its_neighbours_with_it(shop):
    while (code := await exit_code(shop.spawn(work_among_neighbours))) != 0:
        assert code == KILLED

    jobs = await (await (await shop.agent()).workspace("shop")).list_jobs()
    assert [job.status for job in jobs] == ["completed", "completed", "failed"]


def slow_of(shop, where):
    async def linger() -> None:
        shop.note("linger")
        await shop.reach("go")

    @workflow
    async def slow(flow):
        if where == "prompt":
            await flow.prompt("linger then charge")
        else:
            with suppress(OutcomeUnknownError):
                await flow.step(linger)
            await flow.step(shop.note, "charge")
        return str(await flow.uuid())

    return slow


async def be_overtaken(shop, where):
    shop.note("heard", await (await start(shop, slow_of(shop, where), lease_timeout=0.2)).wait())


@on_stores("sqlite", "postgres", "pooled")
@pytest.mark.parametrize("where", ["step", "prompt"])
async def test_a_paused_owner_that_wakes_after_a_takeover_has_no_second_effect(shop, where):
    owner = shop.spawn(be_overtaken, where)
    await shop.reach("linger")
    interpreter(owner.pid).suspend()

    result = await (await start(shop, slow_of(shop, where))).wait()
    store = await shop.connect()
    stored, requests = await store.scan(""), shop.effects["request"]
    shop.note("go")
    interpreter(owner.pid).resume()

    assert await exit_code(owner) == 0
    assert shop.keys("heard") == [result]
    assert (shop.effects["linger"], shop.effects["charge"], shop.effects["request"]) == (1, 1, requests)
    assert await store.scan("") == stored
