"""The agent: its tools, its rules and its guardrails."""

import os
import re
from typing import Annotated

from pydantic import Field

from agents_kit import Block, Hooks, Opening, Replace, RunContext, ToolContext, ToolError, open_agent, tool
from agents_kit.config import CustomLoopLimits
from agents_kit.tools import Rule, memory_tools
from support.shop import Orders, open_orders

_CARD_NUMBER = re.compile(r"\b(?:\d[ -]?){12,18}\d\b")
# Without `approvers`, customers could approve their own refunds in the chat.
_LARGE_REFUNDS = Rule(
    effect="escalate",
    tool="refund",
    when=lambda action: action.arguments["cents"] > 5000,
    approvers=["staff"],
)


@tool(idempotent=True, sequential=True)
def list_orders(context: ToolContext[Orders]) -> dict[int, int]:
    """List the customer's orders, each with its price in cents."""
    return context.deps.cents_by_id()


@tool(idempotent=True, sequential=True)
def refund(order: int, cents: Annotated[int, Field(gt=0)], context: ToolContext[Orders]) -> str:
    """Refund some or all of one of the customer's orders. An order can be refunded only once."""
    if not context.deps.refund(order, cents, context.idempotency_key):
        raise ToolError("The customer has no such order, or it cost less, or it was refunded before.")
    return f"Refunded {cents} cents."


def hide_card_numbers(run: RunContext[Orders], text: str) -> Replace | None:
    return Replace(_CARD_NUMBER.sub("[card number]", text)) if _CARD_NUMBER.search(text) else None


def refuse_passwords(run: RunContext[Orders], text: str) -> Block | Replace | None:
    if "my password is" in text.lower():
        return Block("Please never send us your password.")
    return hide_card_numbers(run, text)


def open_support_agent() -> Opening:
    # With check_output=hide_card_numbers too, a reply would be sent whole, and not word by word.
    return open_agent(
        os.environ.get("SUPPORT_STORE", "./support-store"),
        model=os.environ.get("SUPPORT_MODEL", "local"),
        instructions=lambda run: (
            f"You help {run.user} with orders. Promise no refund that you have not made."
        ),
        deps=lambda run: open_orders(run.workspace.name, run.user),
        tools=[list_orders, refund, memory_tools()],
        loop_limits=CustomLoopLimits(max_model_turns=8),
        policy=[_LARGE_REFUNDS],
        hooks=Hooks(check_input=refuse_passwords),
    )
