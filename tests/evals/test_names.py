"""What the same name gives again, what it refuses, and how a report says so."""

import asyncio
from dataclasses import dataclass
from functools import partial
from unittest.mock import Mock

import pandas
import pytest

from agents_kit import AbortedError, ConflictError, IntegrationError
from agents_kit.evals import Case, Judge, delete_evaluation, evaluate, exact
from agents_kit.tools import Rule, delegate_tool
from providers_kit import RequestOptions

CASES = [Case(text, expected="a") for text in "abc"]
TONE = "Be kind."


@dataclass
class Counting:
    calls: int = 0

    def __call__(self, case, reply):
        self.calls += 1
        return True


async def test_the_same_call_repeats_no_scorer_whatever_its_state_and_says_so(lab):
    seen, total, counting, spy, loaded = [], 0, Counting(), Mock(return_value=1), None

    def keeping(case, reply):
        nonlocal total, loaded
        seen.append(case.prompt)
        total, loaded = total + 1, loaded or Counting()
        return spy()

    run = partial(evaluate, await lab.open(["a"] * 3), CASES, scorers=[keeping, counting], name="n")
    first, second = await run(), await run()
    assert (len(seen), counting.calls, second.rows) == (3, 3, first.rows)
    assert (first.stored_at, first.stored_rows, second.stored_rows) == (None, 0, 3)
    assert "From the store" not in str(first)
    assert "From the store: 3 of 3" in str(second) and f"{second.stored_at:%Y-%m-%d}" in str(second)
    with pytest.warns(UserWarning, match="without name="):
        second.require(1)


async def test_a_conflict_names_what_differs(lab, monkeypatch):
    base = {"instructions": lambda run: TONE, "tools": [delegate_tool(instructions="Go.")]}

    async def run(cases=CASES[:1], variants=None, **changes):
        agent = await lab.open(lambda request: "a", **base | changes)
        return await evaluate(agent, cases, scorers=[exact], variants=variants, name="n")

    await run()
    assert (await run(request_options=RequestOptions(headers={"x-token": "new"}))).stored_rows == 1
    for part, changes in {
        "cases": {"cases": CASES},
        "variants": {"variants": {"default": {"model": "other"}}},
        "model": {"model": "other"},
        "request options": {"request_options": RequestOptions(temperature=1)},
        "policy": {"policy": [Rule(effect="deny", tool="*")]},
        "delegates or specialists": {"tools": [delegate_tool(instructions="Stay.")]},
    }.items():
        with pytest.raises(ConflictError, match=rf"difference in the {part}\."):
            await run(**changes)
    monkeypatch.setitem(globals(), "TONE", "Be curt.")
    with pytest.raises(ConflictError, match=r"difference in the instructions\."):
        await run()


async def test_all_of_an_expected_table_counts(lab):
    def middle(case, reply):
        return case.expected[50] == reply.output

    agent, gold = await lab.open(["a"]), pandas.Series(["a"] * 100)
    for gold[50] in "ab":
        report = await evaluate(agent, [Case("a", expected=gold)], scorers=[middle], name="n")
        assert report.scores["default"]["middle"] == (gold[50] == "a")


async def test_a_cancelled_job_is_continued_without_what_had_ended(lab):
    asked = asyncio.Event()

    async def answer(request):
        if (text := request.messages[0].text) == "b":
            raise IntegrationError("Down.")
        if text == "c":
            asked.set()
            await asyncio.Event().wait()
        return "a"

    run = partial(evaluate, cases=CASES, scorers=[exact], name="n", concurrency=1)
    task = asyncio.create_task(run(await lab.open(answer)))
    await asked.wait()
    await (await (await lab.agent.workspace("evals")).get_job("n")).cancel()
    with pytest.raises(AbortedError):
        await task

    agent = await lab.open(["a", "a"])
    report = await run(agent)
    assert (report.stored_rows, [row.case for row in report.errors]) == (2, [1])
    assert (await run(agent, retry=True)).scores == (await run(agent)).scores == {"default": {"exact": 1}}
    assert [request.messages[0].text for request in lab.model.requests] == ["c", "b"]
    await delete_evaluation(agent, "n")
    assert await (await agent.workspace("evals")).list_jobs() == []


async def test_a_new_scoring_job_stops_the_last_and_keeps_its_verdicts(lab):
    calls, asked = [], asyncio.Event()

    def broken(case, reply):
        calls.append(case.prompt)
        raise ValueError

    async def stuck(case, reply):
        asked.set()
        await asyncio.Event().wait()

    agent = await lab.open(["a", '{"reason": "Yes.", "passed": true}'])
    run = partial(evaluate, agent, CASES[:1], name="n")
    task = asyncio.create_task(run(scorers=[broken, Judge("Good?"), stuck]))
    await asked.wait()
    task.cancel()
    await asyncio.wait([task])
    report = await run(scorers=[broken, Judge("Good?"), exact])
    assert (report.scores["default"], calls) == ({"broken": 0, "judge": 1, "exact": 1}, ["a"])
    assert [job.status for job in await (await agent.workspace("evals")).list_jobs()] == ["completed"] * 2
