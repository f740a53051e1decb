import asyncio
from typing import NamedTuple

from agents_kit import Agent, Conversation, Workspace, tool
from providers_kit.testing import ScriptedModel


class Bench(NamedTuple):
    agent: Agent
    workspace: Workspace
    chat: Conversation
    model: ScriptedModel

    def sent(self, index=-1):
        """The texts of one request's messages."""
        return texts(self.model.requests[index].messages)

    def results(self, index=-1):
        return [message for message in self.model.requests[index].messages if message.role == "tool"]


class Door:
    """A tool named `hold` that waits until the test opens the door."""

    def __init__(self, **options):
        self.entered, self.opened = asyncio.Event(), asyncio.Event()
        self.tool = tool(self.hold, **options)

    async def hold(self) -> str:
        self.entered.set()
        await self.opened.wait()
        return "held"


def texts(messages):
    return [message.text for message in messages]


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def ledger_tool(ledger, **options):
    """A tool named `pay` that notes each of its effects."""

    def pay(to: str, cents: int = 1) -> str:
        ledger.append((to, cents))
        return f"paid {to}"

    return tool(pay, **options)
