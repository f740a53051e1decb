"""A stand-in for a model. It picks its plan by a word in the prompt, and writes its replies word by word."""

import asyncio
import os
import re
from collections.abc import AsyncIterator

from agents_kit import IntegrationError
from providers_kit import (
    AssistantMessage,
    Completed,
    ModelRequest,
    Retrying,
    StreamEvent,
    Text,
    TextDelta,
    ToolCall,
    ToolMessage,
)
from providers_kit.testing import call

_FACTS = {
    "return": "You can return an order within 30 days of delivery.",
    "shipping": "Shipping is free on orders over $50.",
    "warranty": "Every kettle has a warranty of 2 years.",
    "abroad": "We deliver abroad within 10 days.",
}
_has_failed: set[str] = set()


async def pause(seconds: float) -> None:
    """Gives a timeline something to show. `DEMO_PACE=0` does without."""
    await asyncio.sleep(seconds * float(os.environ.get("DEMO_PACE", "1")))


async def answer(request: ModelRequest) -> AsyncIterator[StreamEvent]:
    asked_at = max(at for at, message in enumerate(request.messages) if message.role == "user")
    prompt = request.messages[asked_at].text.rpartition("</passages>")[2].strip().lower()
    results = [it for it in request.messages[asked_at:] if isinstance(it, ToolMessage)]
    await pause(0.08)
    if "urgent" in prompt and prompt not in _has_failed:
        _has_failed.add(prompt)
        raise IntegrationError("The model's server is overloaded (HTTP 529).", "Try again later.")
    if "damaged" in prompt and not results:
        yield Retrying(attempt=1, delay=0.05, reason="The model's server is busy (HTTP 429)")
        await pause(0.12)
    calls = _calls_for(prompt, request)
    if len(results) < len(calls) and not any(it.is_error for it in results):
        yield Completed(AssistantMessage(content=(calls[len(results)],)))
        return
    text = _reply_to(prompt, results, request.system)
    for word in re.findall(r"\S+\s*", text):
        await pause(0.01)
        yield TextDelta(word)
    yield Completed(AssistantMessage(content=(Text(text=text),)))


def _calls_for(prompt: str, request: ModelRequest) -> list[ToolCall]:
    order = int(found[0]) if (found := re.search(r"\d{4}", prompt)) else 1009
    look_up, pay = call("find_order", order=order), call("refund", order=order, cents=4200)
    investigate = call("investigate", task=f"Trace the parcel of order {order}.")
    plans = {
        "trace": [call("track_parcel", order=order)],
        "damaged": [look_up, investigate, pay, call("book_courier", order=order)],
        "refund": [look_up, pay],
        "where": [look_up, investigate],
        "collect": [look_up, call("book_courier", order=order)],
        "address": [call("change_address", order=order)],
        "account": [call("close_account")],
        "invoice": [call("billing"), look_up],
    }
    plan = next((plan for word, plan in plans.items() if word in prompt), [])
    return plan if request.tools and not prompt.startswith("label") else []


def _reply_to(prompt: str, results: list[ToolMessage], system: str) -> str:
    if prompt.startswith("label"):
        return "billing" if "invoice" in prompt else "shipping"
    if not results:
        fact = next((fact for word, fact in _FACTS.items() if word in prompt), None)
        if fact and "No figures" in system:
            return re.sub(r"\$?\d+", "a few", fact) if "days" in fact else fact
        return fact or "I can find an order, trace it, refund it or have it collected. Which is it?"
    last = results[-1]
    if last.outcome_unknown:
        return "I asked for a courier, but cannot tell whether that went through. A colleague will check."
    if last.is_error:
        return "I am sorry, I could not do that. A colleague will be in touch today."
    if last.name == "find_order":
        return "Your invoice is for one ceramic teapot at $42.00, and it is paid."
    return (
        last.text
        if last.name == "track_parcel"
        else f"{last.text.rstrip('.')}. Can I help with anything else?"
    )
