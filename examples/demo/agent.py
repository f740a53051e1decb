"""The agent: its tools, its policy and its prices. `agents-kit inspect demo.agent:make_agent`."""

import os
from contextlib import AbstractAsyncContextManager

from agents_kit import Agent, RunContext, ToolContext, open_agent, tool
from agents_kit.tools import Rule, delegate_tool, handoff_tool
from demo.jobs import WORKFLOWS
from demo.model import answer, pause
from providers_kit import Price
from providers_kit.testing import ScriptedModel

CRASH = "DEMO_CRASH"
"""With this variable set, the process dies while it books a courier."""


@tool(idempotent=True)
async def find_order(order: int) -> dict[str, object]:
    """Look up an order."""
    await pause(0.05)
    return {"order": order, "item": "Ceramic teapot", "cents": 4200, "status": "shipped"}


@tool(idempotent=True)
async def track_parcel(order: int) -> str:
    """Ask the carrier where a parcel is."""
    await pause(0.12)
    depots = {1009: "Leeds", 1044: "Bristol"}
    return f"At the {depots[order]} depot."  # Any other order raises, which leaves a traceback to look at.


@tool(approval=True)
async def refund(order: int, cents: int) -> str:
    """Pay an order back."""
    await pause(0.09)
    return f"Refunded {cents} cents on order {order}."


@tool
async def book_courier(order: int) -> str:
    """Have a return collected."""
    await pause(0.05)
    if os.environ.get(CRASH):
        os._exit(0)
    return f"A courier collects order {order} tomorrow."


@tool(idempotent=True)
async def change_address(order: int, context: ToolContext) -> str:
    """Send an order somewhere else."""
    return f"Order {order} now goes to {await context.ask('Which address should it go to?')}."


@tool
def close_account() -> str:
    """Close the customer's account."""
    return "Closed."


def instructions(run: RunContext) -> str:
    return f"You answer for Kettle & Co.\nBe brief and kind.\nYou are talking to {run.user or 'a colleague'}."


def make_agent(location: str | None = None) -> AbstractAsyncContextManager[Agent]:
    investigate = delegate_tool(
        "investigate", instructions="You trace parcels.", tools=[track_parcel], model="demo/small"
    )
    billing = handoff_tool("billing", instructions="You handle invoices.", tools=[find_order])
    return open_agent(
        location or os.environ.get("DEMO_STORE", "./demo-store"),
        provider=ScriptedModel.from_function(answer),
        model="demo/large",
        prices={"demo/large": Price(input=15, output=75), "demo/small": Price(input=1, output=5)},
        instructions=instructions,
        tools=[find_order, refund, book_courier, change_address, close_account, investigate, billing],
        policy=[Rule(effect="deny", tool="close_account", reason="Only staff may close an account.")],
        workflows=WORKFLOWS,
        embedder=os.environ.get("DEMO_EMBEDDER"),
    )
