import json

import pytest

from agents_kit import Deny, open_agent, tool
from agents_kit.mxp import audit_observer
from agents_kit.tools import Rule
from providers_kit.testing import ScriptedModel, call
from tests.mxp.wire import EVENT

KEY = "sk-ant-api03-" + "a1B2" * 12


@tool
def pay(to: str) -> None:
    """Pay someone."""


@pytest.mark.parametrize("arguments", [False, True])
async def test_denials_and_escalations_are_sent(client, arguments):
    policy = [
        Rule(effect="allow", when=lambda action: action.arguments["to"] == "ann"),
        Rule(effect="deny", when=lambda action: "eve" in action.arguments["to"], reason="A fraud."),
        Rule(effect="escalate", approvers=["ada"]),
    ]
    model = ScriptedModel(*(call("pay", to=to) for to in ("ann", f"eve {KEY}", "bob")))
    observer = audit_observer(client.address, agent_id="shop", arguments=arguments)
    async with open_agent(
        ":memory:", provider=model, tools=[pay], policy=policy, observers=[observer]
    ) as agent:
        chat = await (await agent.workspace("w")).conversation("c")
        [pending] = (await chat.prompt("Pay.")).pending
        await agent.decide(pending, Deny("Not bob."), by="ada")
        assert [it.model_dump().get("approvers") for it in await chat.audit()] == [None, None, ("ada",), None]
    frames = [(await client.next())[0] for _ in range(3)]
    events = [json.loads(frame.payload) for frame in frames]
    assert {
        (frame.type, it["agent_id"], it["subject"]) for frame, it in zip(frames, events, strict=True)
    } == {(EVENT, "shop", "pay")}
    assert [(it["decision"], it["reason"], it["approvers"]) for it in events] == [
        ("Deny", "A fraud.", []),
        ("Escalate", "Run pay?", ["ada"]),
        ("Deny", "Not bob." if arguments else "", []),
    ]
    assert ("eve" in events[0]["metadata"].get("arguments", "")) == arguments
    assert KEY not in str(events)
