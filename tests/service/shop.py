"""The agent that the protocols' tests serve. It works in the current folder, so that processes share it."""

import asyncio
import os
from pathlib import Path

from agents_kit import ToolContext, open_agent, tool
from agents_kit.service import Caller
from agents_kit.tools import Rule, delegate_tool
from providers_kit import AssistantMessage, Completed, Text, TextDelta, Thinking, ToolMessage
from providers_kit.testing import HashEmbedder, ScriptedModel, call

CALLERS = {
    "ann": Caller(workspace="acme", user="ann"),
    "bob": Caller(workspace="acme", user="bob"),
    "boss": Caller(workspace="acme", user="boss"),
    "acme": Caller(workspace="acme"),
    "other-acme": Caller(workspace="zenith"),
    "other-ann": Caller(workspace="zenith", user="ann"),
}
"""By bearer token."""


def auth(request):
    return CALLERS.get(request.headers.get("authorization", "").removeprefix("Bearer "))


def note(log, line):
    """Returns how often that line is in the log now."""
    with Path(log).open("a", encoding="utf-8") as file:
        file.write(f"{line}\n")
    return lines_of(log).count(line)


def lines_of(log):
    return Path(log).read_text("utf-8").splitlines() if Path(log).exists() else []


def effects():
    return lines_of("effects")


def release():
    """Lets `slow` and `fickle` finish."""
    Path("go").touch()


def order(task: str) -> dict:
    note("effects", f"order {task}")
    return {"ordered": task}


@tool(approval=True)
def refund(task: str) -> str:
    note("effects", f"refund {task}")
    return f"refunded {task}"


def pay(task: str) -> str:
    note("effects", f"pay {task}")
    return f"paid {task}"


@tool(idempotent=True)
async def size(task: str, context: ToolContext) -> str:
    return f"size {await context.ask(task, int)}"


async def in_two_halves(first):
    yield TextDelta(first)
    while not Path("go").exists():
        await asyncio.sleep(0.01)
    yield TextDelta("three four.")
    yield Completed(AssistantMessage(content=(Text(text=f"{first}three four."),)))


def answer(request):
    """Other text is echoed, with the number of user messages that the model sees and any attachment.

    use TOOL TASK; TOOL TASK   calls tools at once, and repeats the last result, or obeys one that orders
    slow                       says "one two ", and "three four." after `release()`
    fickle                     the same, but it starts with "try N ", which differs each time
    think, fail                thinks first; fails the first time
    """
    last = request.messages[-1]
    text = last.text.strip('"').rpartition("</passages>")[2].strip()
    if isinstance(last, ToolMessage):
        text = next(
            (word for word in ("slow", "fickle", "fail") if f'"{word}"' in last.text), f"Done: {last.text}"
        )
    tries = note("requests", repr(text))
    if text.startswith("use "):
        calls = (it.split(" ", 1) for it in text.removeprefix("use ").split("; "))
        return [call(name, task=task) for name, task in calls]
    if text in ("slow", "fickle"):
        return in_two_halves("one two " if text == "slow" else f"try {tries} ")
    if text == "think":
        return [Thinking(text="Let me see."), "I see."]
    if text == "fail":
        return RuntimeError("the model is down") if tries == 1 else "It is up again."
    if isinstance(last, ToolMessage):
        return text
    return f"echo {sum(message.role == 'user' for message in request.messages)}: {text}"


def make(**settings):
    return open_agent(
        os.environ.get("SHOP_STORE", "store"),
        **{
            "provider": ScriptedModel.from_function(answer),
            "embedder": HashEmbedder(),
            "tools": [
                order,
                refund,
                pay,
                size,
                delegate_tool("helper", instructions="Help.", tools=[refund, pay]),
            ],
            "policy": [Rule(effect="escalate", tool="pay", approvers=["boss"])],
            "lifecycle_timeout": 0.05,
            **settings,
        },
    )
