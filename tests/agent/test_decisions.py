from operator import attrgetter

import pytest
from pydantic import BaseModel

from agents_kit import (
    Allow,
    BusyError,
    ConflictError,
    Deny,
    Dismiss,
    InvalidConfigError,
    InvalidInputError,
    NotFoundError,
    Submit,
    ToolContext,
    tool,
)
from agents_kit.config import CustomToolApproval
from agents_kit.tools import Rule
from providers_kit.testing import call
from tests.agent.helpers import add, ledger_tool, texts


class Seat(BaseModel):
    row: int


def booking_tool(starts, **options):
    async def book(context: ToolContext):
        starts.append(context.idempotency_key)
        seat = await context.ask("Which seat?", Seat)
        return f"row {seat.row} for {await context.ask('Which name?')}"

    return tool(book, **options)


async def test_two_calls_are_decided_in_reverse_elsewhere_and_only_the_approved_one_runs(bench):
    ledger = []
    tools = [add, ledger_tool(ledger, approval=True)]
    first = await bench(
        [call("pay", to="a", cents="5"), call("add", a=1, b=1), call("pay", to="b")], tools=tools
    )
    waiting = await first.chat.prompt("go")
    assert (waiting.status, ledger) == ("waiting", [])
    assert [item.arguments for item in waiting.pending] == [{"to": "a", "cents": 5}, {"to": "b"}]
    with pytest.raises(BusyError, match="pending"):
        await first.chat.prompt("more")

    clerk = await bench()
    assert await clerk.agent.pending() == await clerk.chat.pending() == waiting.pending
    await clerk.chat.resolve_notification(waiting.pending[1].id, Deny("too much"))
    assert (await first.chat.resume()).pending == waiting.pending[:1]
    await clerk.chat.resolve_notification(waiting.pending[0].id, Allow(), by="lee")
    with pytest.raises(ConflictError):
        await clerk.chat.resolve_notification(waiting.pending[0].id, Deny())
    with pytest.raises(InvalidConfigError, match="'pay'"):
        await clerk.chat.resume()

    last = await bench("done", tools=tools)
    assert (await last.chat.resume()).output == "done"
    assert ledger == [("a", 5)]
    assert texts(last.results())[:2] == ["paid a", "2"]
    assert "too much" in last.results()[2].text
    assert [(entry.decision, entry.by) for entry in await last.chat.audit()][-2:] == [
        ("deny", "user"),
        ("allow", "lee"),
    ]


@pytest.mark.parametrize(
    ("mode", "asked", "ran"),
    [("per_tool", ["pay"], 2), ("interaction", ["add", "pay"], 2), ("allow", [], 2), ("deny", [], 0)],
)
async def test_the_agent_wide_modes_with_an_inline_approver(bench, mode, asked, ran):
    seen = []

    def approver(interaction):
        seen.append(interaction.tool)
        return Allow()

    b = await bench(
        [call("add", a=1, b=1), call("pay", to="a")],
        "done",
        tools=[add, ledger_tool([], approval=True)],
        tool_approval=CustomToolApproval(mode),
        approver=approver,
    )
    assert (await b.chat.prompt("go")).status == "completed"
    assert (seen, sum(not result.is_error for result in b.results())) == (asked, ran)


async def test_only_the_approvers_of_a_rule_decide_what_it_escalates(bench):
    ledger, policy = [], [Rule(effect="escalate", tool="pay", approvers=["ada"])]
    tools = [ledger_tool(ledger)]
    b = await bench(call("pay", to="a"), "done", tools=tools, policy=policy, approver=lambda _: Allow())
    [asked] = (await b.chat.prompt("go")).pending
    for by in ("user", "parent", "Ada"):
        with pytest.raises(InvalidInputError, match="leaves it to: ada"):
            await b.chat.resolve_notification(asked.id, Allow(), by=by)
    await b.chat.resolve_notification(asked.id, Allow(), by="ada")
    assert ((await b.chat.resume()).output, ledger) == ("done", [("a", 1)])
    for effect, approvers in (("allow", ["ada"]), ("escalate", "ada"), ("escalate", [])):
        with pytest.raises(InvalidConfigError, match="approvers"):
            Rule(effect=effect, approvers=approvers)


async def test_an_approver_may_leave_a_decision_pending_and_one_that_errs_approves_nothing(bench):
    ledger, answers = [], [None, True, Allow()]

    async def approver(interaction):
        return answers.pop(0)

    b = await bench(
        call("pay", to="a"), "done", tools=[ledger_tool(ledger, approval=True)], approver=approver
    )
    assert (await b.chat.prompt("go")).status == "waiting"
    with pytest.raises(InvalidInputError, match=r"Give Allow\("):
        await b.chat.resume()
    assert ledger == []
    assert ((await b.chat.resume()).output, len(ledger)) == ("done", 1)


@pytest.mark.parametrize(("scope", "asks_elsewhere"), [("conversation", True), ("workspace", False)])
async def test_a_remembered_approval_holds_in_its_scope_until_it_is_revoked(bench, scope, asks_elsewhere):
    pay = call("pay", to="a")
    steps = [pay, pay, "done", pay, *([] if asks_elsewhere else ["done"]), pay]
    b = await bench(*steps, tools=[ledger_tool([], approval=True)])
    await b.chat.resolve_notification((await b.chat.prompt("go")).pending[0].id, Allow(remember=scope))
    assert (await b.chat.resume()).output == "done"
    assert bool((await (await b.workspace.conversation("other")).prompt("go")).pending) == asks_elsewhere
    assert [(item.tool, item.scope) for item in await b.chat.list_approvals()] == [("pay", scope)]
    await b.chat.revoke_approval("pay")
    assert (await b.chat.prompt("again")).status == "waiting"
    with pytest.raises(NotFoundError):
        await b.workspace.revoke_approval("pay")


async def test_a_rule_that_escalates_asks_in_spite_of_a_remembered_approval(bench):
    policy = [Rule(effect="escalate", when=lambda action: action.arguments["to"] == "stranger")]
    steps = [call("pay", to=to) for to in ("stranger", "friend", "stranger")]
    b = await bench(*steps, tools=[ledger_tool(ledger := [], approval=True)], policy=policy)
    await b.chat.resolve_notification((await b.chat.prompt("go")).pending[0].id, Allow(remember="workspace"))
    assert (await b.chat.resume()).status == "waiting"
    assert ledger == [("stranger", 1), ("friend", 1)]


async def test_abort_withdraws_what_is_pending(bench):
    ledger = []
    b = await bench(call("pay", to="a"), "fine", tools=[ledger_tool(ledger, approval=True)])
    (interaction,) = (await b.chat.prompt("go")).pending
    await b.chat.abort()
    assert await b.chat.pending() == await b.agent.pending() == []
    with pytest.raises(ConflictError):
        await b.chat.resolve_notification(interaction.id, Allow())
    with pytest.raises(NotFoundError):
        await b.chat.resolve_notification("interaction_" + "0" * 32, Allow())
    await b.chat.prompt("never mind")
    assert (ledger, b.results()[0].outcome_unknown) == ([], False)


async def test_an_idempotent_tool_waits_for_answers_that_meet_their_schema(bench):
    starts = []
    tools = [booking_tool(starts, idempotent=True)]
    first = await bench(call("book"), tools=tools)
    (question,) = (await first.chat.prompt("go")).pending
    assert (question.kind, question.title) == ("question", "Which seat?")
    for wrong in (Submit(content={"row": "window"}), Allow()):
        with pytest.raises(InvalidInputError):
            await first.chat.resolve_notification(question.id, wrong)
    await first.chat.resolve_notification(question.id, Submit(content={"row": 4}))
    second = await bench("done", tools=tools)
    (question,) = (await second.chat.resume()).pending
    await second.chat.resolve_notification(question.id, Submit(content="Ada"))
    await second.chat.resume()
    assert (second.sent()[-1], len(starts), len(set(starts))) == ("row 4 for Ada", 3, 1)


async def test_any_other_tool_is_answered_inline_or_told_why_not_and_never_starts_twice(bench):
    starts, answers = [], [Submit(content={"row": 4}), Submit(content="Ada"), Dismiss()]
    tools = [booking_tool(starts)]
    inline = await bench(call("book"), call("book"), "done", tools=tools, approver=lambda _: answers.pop(0))
    await inline.chat.prompt("go")
    assert texts(inline.results()) == ["row 4 for Ada", "The user declined to answer: Which seat?"]
    alone = await bench(call("book"), "done", tools=tools)
    await alone.chat.prompt("go")
    assert "idempotent=True" in alone.sent()[-1]
    assert len(starts) == len(set(starts)) == 3


async def test_approval_can_depend_on_the_arguments_and_asks_if_it_cannot_tell(bench):
    ledger = []
    pay = ledger_tool(ledger, approval=lambda workspace, arguments: arguments["cents"] > 100)
    b = await bench(
        [call("pay", to="a", cents="5"), call("pay", to="b", cents=500), call("pay", to="c")], tools=[pay]
    )
    pending = (await b.chat.prompt("go")).pending
    assert (ledger, [item.arguments["to"] for item in pending]) == ([("a", 5)], ["b", "c"])
    assert "raised KeyError" in pending[1].title


async def test_an_approval_function_without_a_signature_gets_the_workspace(bench):
    b = await bench(call("pay", to="a"), "ok", tools=[ledger_tool([], approval=attrgetter("context.cwd"))])
    assert (await b.chat.prompt("go")).status == "completed"
