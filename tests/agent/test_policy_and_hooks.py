import logging

import pytest

from agents_kit import AbortedError, Allow, Deny, Hooks, IntegrationError
from agents_kit.events import log_audit
from agents_kit.tools import Rule
from providers_kit import RequestOptions
from providers_kit.testing import call
from tests.agent.helpers import add, ledger_tool, texts


async def test_the_first_matching_rule_decides_and_every_decision_is_audited(bench, caplog):
    ledger, heard = [], []
    policy = [
        Rule(
            effect="deny",
            tool="p*",
            when=lambda action: action.arguments["to"] == "thief",
            reason="known thief",
        ),
        Rule(
            effect="escalate",
            tags={"money"},
            when=lambda action: action.arguments["cents"] > 100,
            name="large",
        ),
        Rule(effect="allow", tags={"money"}),
    ]
    calls = [
        call("pay", to="thief"),
        call("pay", to="a", cents=5),
        call("pay", to="b", cents=500),
        call("pay", to="c"),
    ]
    tools = [add, ledger_tool(ledger, approval=True, tags=["money"])]
    b = await bench(
        [*calls, call("add", a=1, b=1)],
        "done",
        tools=tools,
        policy=policy,
        observers=[heard.append, log_audit],
    )
    with caplog.at_level(logging.INFO, "agents_kit.audit"):
        await b.chat.resolve_notification((await b.chat.prompt("go")).pending[0].id, Allow(), by="lee")
        await b.chat.resume()
        await b.agent.shutdown()
    assert ledger == [("a", 5), ("b", 500)]
    assert "known thief" in b.results()[0].text
    trail = await (await bench()).chat.audit()
    assert [(entry.arguments.get("to"), entry.decision, entry.by, entry.reason) for entry in trail] == [
        ("thief", "deny", "rule 1", "known thief"),
        ("a", "allow", "rule 3", None),
        ("b", "escalate", "rule large", "Run pay?"),
        ("c", "deny", "rule large", "the rule raised KeyError"),
        (None, "allow", "default", None),
        ("b", "allow", "lee", None),
    ]
    assert [event.entry for event in heard if event.type == "audit"] == trail
    assert sum(record.name == "agents_kit.audit" for record in caplog.records) == len(trail)


async def test_rules_cover_model_calls_and_their_fallbacks(bench):
    policy = [Rule(effect="deny", model="hosted/*", reason="no cloud"), Rule(effect="escalate", model="dear")]
    options = RequestOptions(fallback_models=["hosted/big", "dear", "cheap"])
    b = await bench(call("add", a=1, b=1), tools=[add], policy=policy, request_options=options)
    with pytest.raises(AbortedError, match="no cloud"):
        await b.chat.prompt("go", model="hosted/big")
    waiting = await b.chat.prompt("go", model="dear")
    assert b.model.requests == []
    await b.chat.resolve_notification(waiting.pending[0].id, Allow())
    await b.chat.resolve_notification((await b.chat.resume()).pending[0].id, Deny())
    with pytest.raises(AbortedError, match="denied"):
        await b.chat.resume()
    assert [request.options.fallback_models for request in b.model.requests] == [("cheap",)]


async def test_an_approval_covers_the_arguments_that_the_hook_wrote(bench):
    ledger, caps = [], iter([50, 999])

    def before_tool(context, call):
        if call.arguments["to"] == "crash":
            raise RuntimeError
        return (
            Deny(reason="blocked")
            if call.arguments["to"] == "thief"
            else {**call.arguments, "cents": next(caps)}
        )

    settings = {"tools": [ledger_tool(ledger, approval=True)], "hooks": Hooks(before_tool=before_tool)}
    first = await bench([call("pay", to=name, cents=900) for name in ("a", "thief", "crash")], **settings)
    (interaction,) = (await first.chat.prompt("go")).pending
    assert interaction.arguments == {"to": "a", "cents": 50}
    second = await bench("done", **settings)
    await second.chat.resolve_notification(interaction.id, Allow())
    await second.chat.resume()
    assert ledger == [("a", 50)]
    assert [result.is_error for result in second.results()] == [False, True, True]


async def test_hooks_around_a_run(bench):
    async def before_run(context, text):
        if "spam" in text:
            raise ValueError("no spam")
        return f"{context.context}: {text}"

    hooks = Hooks(
        before_run=before_run,
        after_tool=lambda context, call, result: f"{result.text} apples" if call.arguments["a"] else 1 / 0,
        before_run_end=lambda context, reply: "Say it politely." if reply.text == "2" else None,
    )
    b = await bench(
        [call("add", a=1, b=1), call("add", a=0, b=7)], "2", "2, please", tools=[add], hooks=hooks
    )
    with pytest.raises(ValueError, match="no spam"):
        await b.chat.prompt("spam")
    assert (await b.chat.prompt("1 + 1?", context="Ada")).output == "2, please"
    withheld = "The tool ran, but the after_tool hook raised ZeroDivisionError."
    assert b.sent() == ["Ada: 1 + 1?", "", "2 apples", withheld, "2", "Say it politely."]


async def test_a_transformed_context_is_still_valid_and_history_is_untouched(bench):
    hooks = Hooks(transform_context=lambda context, messages: [m for m in messages if m.role != "tool"])
    b = await bench(call("add", a=1, b=1), "done", tools=[add], hooks=hooks)
    await b.chat.prompt("go")
    assert "not available" in b.sent()[-1]
    assert texts(await b.chat.history()) == ["go", "", "2", "done"]


async def test_a_hook_that_fails_leaves_the_run_resumable(bench):
    broken = await bench("answer", hooks=Hooks(before_run_end=lambda context, reply: 1 / 0))
    with pytest.raises(IntegrationError, match="ZeroDivisionError"):
        await broken.chat.prompt("go")
    assert (await (await bench()).chat.resume()).output == "answer"
