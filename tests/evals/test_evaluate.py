import asyncio
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy
import pytest
from pydantic import BaseModel

from agents_kit import (
    ClosedError,
    ConflictError,
    Hooks,
    IntegrationError,
    InvalidInputError,
    KnowledgeSource,
    NotFoundError,
    Price,
    ToolError,
    sync,
    tool,
)
from agents_kit._values.evals import evaluation_of, results_of
from agents_kit.evals import (
    Case,
    Judge,
    Served,
    backtest,
    contains,
    delete_evaluation,
    evaluate,
    exact,
    source_cited,
    tools_called,
)
from agents_kit.tools import delegate_tool, handoff_tool
from providers_kit.testing import ScriptedModel, call
from tests.evals import killed
from tests.support.systems import KILLED

CASES = [Case(prompt="a", expected="a"), Case(prompt="b", expected="B")]
EFFECTS = []


@pytest.fixture(autouse=True)
def no_effects_yet():
    EFFECTS.clear()


def echo(request):
    text = request.messages[-1].text
    return text.upper() if request.system == "Shout." else text


def lookup(order: int) -> str:
    """Look an order up."""
    EFFECTS.append("lookup")
    return "real"


@tool(approval=True)
def refund(order: int) -> str:
    """Refund an order."""
    EFFECTS.append("refund")
    return "real"


def obey(request):
    """Makes the call that a prompt such as "lookup 1" names, and answers with its result."""
    if (last := request.messages[-1]).role == "tool":
        return last.text
    name, order = last.text.split()
    return call(name, order=order)


async def test_each_variant_gets_a_mean_of_each_kind_of_scorer(lab):
    async def slow(case, reply):
        return 0.5

    def longer(case, reply, than):
        return numpy.bool_(len(reply.output) > than)

    class Upper:
        async def __call__(self, case, reply):
            return reply.output.isupper()

    scorers = [exact, contains, slow, partial(longer, than=0), Upper(), lambda c, r: 3, lambda c, r: False]
    variants = {"plain": {}, "loud": {"instructions": "Shout."}}
    agent = await lab.open(echo, prices={"scripted": Price(input=1, output=1)})
    report = await evaluate(agent, iter(CASES), scorers=scorers, variants=variants)

    same = {"exact": 0.5, "contains": 1, "slow": 0.5, "longer": 1, "<lambda>": 3, "<lambda>_2": 0}
    assert report.scores == {"plain": {**same, "Upper": 0}, "loud": {**same, "Upper": 1}}
    assert [row.output for row in report.rows] == ["a", "A", "b", "B"]
    workspace = await agent.workspace("evals")
    assert sum(it.usage.cost for it in report.variants.values()) == (await workspace.spend()).cost > 0
    stored = await (await workspace.get_job((await workspace.list_jobs())[-1].id)).info()
    assert (evaluation_of(stored).variants, results_of(stored)) == (report.variants, report.rows)


async def test_failures_waits_and_broken_scorers_are_reported_and_count_as_zero(lab):
    def answer(request):
        text, fault = request.messages[-1].text, IntegrationError("Down.", "Call resume() to try again.")
        return {"down": fault, "wait": call("refund", order=1)}.get(text, text)

    def picky(case, reply):
        if case.prompt == "raise":
            pytest.fail("No good.")
        return {"none": None, "nan": float("nan"), "text": "1"}.get(case.prompt, True)

    agent = await lab.open(answer, tools=[refund])
    cases = [Case(prompt=it, expected=it) for it in ("fine", "down", "wait", "raise", "none", "nan", "text")]
    report = await evaluate(agent, cases, scorers=[exact, picky])

    assert report.scores == {"default": {"exact": 5 / 7, "picky": 1 / 7}}
    down, wait, *others = report.errors
    assert (down.status, down.error) == ("failed", "Down.")
    assert (wait.status, wait.error) == ("waiting", "The run waited for a decision on refund.")
    assert wait.usage.total_tokens > 0
    assert [list(row.scorer_errors) for row in others] == [["picky"]] * 4
    assert "No good." in str(report)
    assert (await agent.pending(), await agent.recover(), EFFECTS) == ([], [], [])
    with pytest.raises(AssertionError, match="6 of 7 cases had errors"):
        report.require(0)
    report.require(0, max_errors=6)


async def test_retry_sends_only_what_failed(lab):
    def flaky(case, reply):
        return 1 / len(EFFECTS)

    agent = await lab.open(["a", IntegrationError("Down."), "B"])
    run = partial(evaluate, agent, CASES, scorers=[exact], name="n", concurrency=1)
    assert (await run()).scores == (await run()).scores == {"default": {"exact": 0.5}}
    assert (await run(retry=True)).scores == (await run(retry=True)).scores == {"default": {"exact": 1}}
    assert len((await run(scorers=[flaky])).errors) == 2
    EFFECTS.append(1)
    assert (await run(scorers=[flaky], retry=True)).errors == []
    lab.model.assert_done()


def test_after_kill_9_nothing_that_had_finished_is_done_again(tmp_path):
    for fatal in ("user 1", "judge 2"):
        process = subprocess.run(
            [sys.executable, killed.__file__, tmp_path, fatal], cwd=Path(__file__).parents[2]
        )
        assert process.returncode == KILLED
    subprocess.run([sys.executable, killed.__file__, tmp_path, "never"], check=True)
    expected = [f"{what} {number}" for number in range(3) for what in ("user", "tool", "tool", "judge")]
    assert sorted((tmp_path / "calls").read_text().splitlines()) == sorted(expected)


async def test_other_prompts_variants_or_agents_are_refused_under_one_name(lab, tmp_path):
    attached = tmp_path / "a.txt"
    await asyncio.to_thread(attached.write_text, "one")
    cases = [Case(prompt="a", expected="a", options={"attachments": [attached]})]
    run = partial(evaluate, scorers=[contains], name="n")
    agent = await lab.open(echo, tools=[lookup])
    await run(agent, cases)
    await run(await lab.open([], tools=[lookup]), cases)
    changed = [
        run(agent, CASES),
        run(agent, cases, variants={"default": {"model": "other"}}),
        run(agent, [cases[0].model_copy(update={"tools": ()})]),
        run(await lab.open([], tools=[lookup], instructions="New."), cases),
        run(await lab.open([]), cases),
    ]
    for outcome in await asyncio.gather(*changed, return_exceptions=True):
        assert isinstance(outcome, ConflictError)
    await asyncio.to_thread(attached.write_text, "two")
    with pytest.raises(ConflictError, match="delete_evaluation"):
        await run(agent, cases)
    await delete_evaluation(agent, "n")
    workspace = await agent.workspace("evals")
    assert (await workspace.list_jobs(), await workspace.list_conversations()) == ([], [])
    assert (await run(agent, CASES)).scores == {"default": {"contains": 1}}


WANTED = ("a",)


def is_wanted(text):
    return text in WANTED


@dataclass
class Equals:
    text: str

    def __call__(self, case, reply):
        return reply.output == self.text


def matching(pattern):
    return lambda case, reply: bool(pattern.match(reply.output))


async def test_changed_scorers_and_expectations_score_the_stored_replies_again(lab, monkeypatch):
    agent = await lab.open(["a", '{"reason": "Yes.", "passed": true}'])

    async def score(scorer, cases=CASES[:1]):
        report = await evaluate(agent, cases, scorers={"it": scorer, "judge": Judge("Good?")}, name="n")
        assert (report.errors, report.rows[0].reasons) == ([], {"judge": "Yes."})
        return report.scores["default"]["it"]

    assert [await score(lambda c, r: r.output == "a"), await score(lambda c, r: r.output != "a")] == [1, 0]
    assert [await score(Equals("a")), await score(Equals("b"))] == [1, 0]
    assert [await score(matching(re.compile(it))) for it in "ab"] == [1, 0]
    for wanted in "ab":
        monkeypatch.setattr(sys.modules[__name__], "WANTED", (wanted,))
        assert await score(lambda case, reply: is_wanted(reply.output)) == (wanted == "a")
    assert len(await (await agent.workspace("evals")).list_jobs()) == 2
    lab.model.assert_done()
    for expected in "ab":
        report = await evaluate(agent, [Case(prompt="a", expected=expected)], scorers=[exact], name="n")
        assert report.scores["default"]["exact"] == (expected == "a")


async def test_once_a_case_serves_tools_no_real_one_runs(lab):
    by_order = [Served(tool="lookup", when={"order": 1}, result={"state": "sent"})]
    cases = [
        Case(prompt="lookup 1", tools=by_order, expected_tools=["lookup"]),
        Case(prompt="lookup 2", tools=by_order, expected_tools=[]),
        Case(prompt="refund 1", tools={"refund": ToolError("Too late.")}, expected_tools=["refund"]),
        Case(prompt="lookup 3", expected_tools=["lookup", "refund"]),
    ]
    agent = await lab.open(obey, tools=[lookup, refund])
    report = await evaluate(agent, cases, scorers=[tools_called])
    assert [row.output for row in report.rows[::2]] == ['{"state":"sent"}', "Too late."]
    assert [row.unserved for row in report.rows] == [[], ["lookup"], [], ["lookup"]]
    assert (report.scores["default"]["tools_called"], EFFECTS) == (0.5, [])
    assert "no result was served: lookup" in str(report)

    report = await evaluate(agent, cases, scorers=[tools_called], real_tools=["lookup"])
    assert (report.rows[3].output, EFFECTS) == ("real", ["lookup"])


async def test_specialists_and_delegates_run_no_real_tool_either(lab):
    tools = [
        handoff_tool("billing", instructions="Invoices.", tools=[refund]),
        delegate_tool(instructions="Go."),
    ]
    steps = [
        call("billing"),
        call("refund", order=1),
        call("hand_back"),
        call("delegate", task="Do."),
        "Done.",
    ]
    agent = await lab.open(steps, tools=tools, instructions="Main.")
    report = await evaluate(
        agent, [Case(prompt="Go.", expected="Done.", tools={"refund": "Ok."})], scorers=[exact]
    )
    assert [request.system for request in lab.model.requests] == ["Main.", *["Invoices."] * 2, *["Main."] * 2]
    assert (report.scores["default"]["exact"], report.rows[0].unserved, EFFECTS) == (1, ["delegate"], [])


async def test_another_agent_that_recovers_a_case_serves_its_tools_and_leaves_the_job(lab):
    asked = asyncio.Event()

    async def hang(request):
        asked.set()
        await asyncio.Event().wait()

    cases = [Case(prompt="lookup 1", expected="served", tools={"lookup": "served"})]
    first = await lab.open(hang, tools=[lookup])
    task = asyncio.create_task(evaluate(first, cases, scorers=[exact], name="n"))
    await asked.wait()
    await first.shutdown()
    with pytest.raises(ClosedError):
        await task

    other = await lab.open(obey, tools=[lookup])
    await evaluate(other, [Case(prompt="lookup 2", expected="", tools={})], scorers=[exact], name="another")
    run, job = await other.recover()
    assert (run.status, job.status, EFFECTS) == ("completed", "skipped", [])
    assert "evaluate()" in job.detail
    report = await evaluate(await lab.open([], tools=[lookup]), cases, scorers=[exact], name="n")
    assert report.scores == {"default": {"exact": 1}}


async def test_structured_answers_citations_and_a_judge(lab):
    class Days(BaseModel):
        days: int

    def answer(request):
        if request.model != "grader":
            return '{"days": 30}'
        assert not request.tools
        assert "passage" not in request.messages[0].text
        return '{"reason": "It says 30.", "passed": false}' if "30}" in request.messages[0].text else "?"

    agent = await lab.open(answer, tools=[lookup])
    source = KnowledgeSource(source_id="rules", text="Refunds are open for 30 days.")
    await (await agent.workspace("shop")).ingest_knowledge([source])
    cases = [
        Case(prompt="How long are refunds open?", expected=Days(days=30), expected_sources=["rules"]),
        Case(prompt="How long are refunds open?", expected={"days": 5}, expected_sources=["other"]),
    ]
    scorers = [exact, source_cited, Judge("It is polite.", model="grader", name="polite"), tools_called]
    variants = {"typed": {"output_type": Days}}
    report = await evaluate(agent, cases, scorers=scorers, variants=variants, workspace="shop")
    assert report.scores["typed"] == {"exact": 0.5, "source_cited": 0.5, "polite": 0, "tools_called": 0}
    assert report.variants["typed"].scoring_usage.total_tokens > 0
    assert list(report.rows[0].scorer_errors) == ["tools_called"]
    with pytest.raises(AssertionError, match="It says"):
        report.require({"polite": 1}, max_errors=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cases": []}, "empty"),
        ({"cases": CASES[0]}, "no list"),
        ({"cases": ["a"]}, "Item 0 is a str"),
        ({"cases": [Case(prompt=" ")]}, "case 0.*blank"),
        ({"cases": [Case(prompt="a", tools={"lokup": 1})]}, "no tool 'lokup'"),
        ({"real_tools": "lookup"}, "list of tool names"),
        ({"scorers": exact}, "no list"),
        ({"scorers": []}, "empty"),
        ({"scorers": [lambda reply: True]}, r"\(case, reply\)"),
        ({"scorers": ["exact"]}, r"\(case, reply\)"),
        ({"variants": {"a": "model"}}, "prompt keywords"),
        ({"variants": {"a": {"instrucions": "Hi."}}}, "variant 'a'.*instrucions"),
        ({"variants": {"a": {"idempotency_key": "k"}}}, "idempotency_key"),
        ({"name": ""}, "name"),
        ({"concurrency": 0}, "concurrency"),
    ],
)
async def test_a_mistake_is_refused_before_anything_is_stored(lab, arguments, message):
    agent = await lab.open([], tools=[lookup])
    with pytest.raises(InvalidInputError, match=message):
        await evaluate(agent, **{"cases": CASES, "scorers": [exact], **arguments})
    assert await agent.list_workspaces() == []


def test_a_function_cannot_be_served():
    with pytest.raises(InvalidInputError, match="give a value"):
        Case(prompt="a", tools={"lookup": lookup})


def test_a_blocking_agent_is_taken_too(tmp_path):
    with sync.open_agent(tmp_path, provider=ScriptedModel.from_function(echo), embedder=None) as agent:
        chat = agent.workspace("shop").conversation("ticket")
        chat.prompt("a")
        assert sync.block_on(evaluate(agent, CASES, scorers=[exact])).scores == {"default": {"exact": 0.5}}
        assert sync.block_on(backtest(agent, chat.list_runs(), instructions="Shout.")).rows[0].output == "A"


async def test_a_named_delegate_has_its_tools_served_too(lab):
    tools = [lookup, delegate_tool(instructions="Go.", tools=["lookup", refund])]
    agent = await lab.open(
        [call("delegate", task="Do."), [call("lookup", order=1), call("refund", order=1)], "Done.", "Done."],
        tools=tools,
    )
    case = Case("Go.", expected="Done.", tools={"lookup": "Sent.", "refund": "Paid."})
    await evaluate(agent, [case], scorers=[exact], real_tools=["delegate"])
    assert ([it.text for it in lab.model.requests[2].messages[-2:]], EFFECTS) == (["Sent.", "Paid."], [])


async def test_evaluations_and_real_runs_do_not_withhold_tools_from_each_other(lab):
    def share(order: int) -> int:
        """Divide by an order."""
        return 6 // order

    agent, chat = await lab.open(obey, tools=[share]), await lab.chat()
    await evaluate(agent, [Case("share 0", expected="")] * 6, scorers=[exact])
    assert (await chat.prompt("share 2")).output == "3"
    for _ in range(6):
        withheld = await chat.prompt("share 0")
    assert "withheld" in withheld.output
    (await evaluate(agent, [Case("share 2", expected="3")], scorers=[exact])).require(1)


async def test_a_key_in_a_served_result_is_not_stored(lab):
    key = "sk-" + "a1B2" * 8
    case = Case("lookup 1", expected="[REDACTED]", tools={"lookup": key})
    (await evaluate(await lab.open(obey, tools=[lookup]), [case], scorers=[exact])).require(1)
    assert not lab.has_on_disk(key)


async def test_a_judge_has_the_context_of_its_case(lab):
    hooks = Hooks(before_run=lambda run, text: run.context["tenant"] + text)
    agent = await lab.open(["a", '{"reason": "Yes.", "passed": true}'], hooks=hooks)
    case = Case("a", options={"context": {"tenant": "x"}})
    (await evaluate(agent, [case], scorers=[Judge("Good?")])).require(1)


async def test_a_scorer_s_error_stores_no_passage(lab):
    def quoting(case, reply):
        raise ValueError(reply.citations[0].text)

    agent = await lab.open(["Yes."])
    shop = await agent.workspace("shop")
    await shop.ingest_knowledge([KnowledgeSource(source_id="rules", text="Refunds are open for ZEBRA days.")])
    report = await evaluate(agent, [Case("How long are refunds open?")], scorers=[quoting], workspace=shop)
    assert "ZEBRA" in report.rows[0].scorer_errors["quoting"]
    await shop.remove_knowledge("rules", erase=True)
    assert not lab.has_on_disk("ZEBRA")


async def test_what_a_scorer_changes_reaches_no_other(lab):
    def greedy(case, reply):
        return bool(reply.tool_calls.pop() and case.expected.pop())

    case = Case("lookup 1", expected=["real"], expected_tools=["lookup"])
    agent = await lab.open(obey, tools=[lookup])
    (await evaluate(agent, [case], scorers=[greedy, tools_called, contains])).require(1)


async def test_only_the_default_workspace_is_created(lab):
    agent = await lab.open([])
    with pytest.raises(NotFoundError, match="no workspace 'shpo'"):
        await evaluate(agent, CASES, scorers=[exact], workspace="shpo")
    with pytest.raises(InvalidInputError, match="is no workspace"):
        await evaluate(agent, CASES, scorers=[exact], workspace=agent)
    assert await agent.list_workspaces() == []
