"""Fills a new store with runs and jobs of many kinds. It needs no model, key or download."""

import asyncio
import os
import random
import shlex
import sys
import time
from contextlib import suppress
from typing import Any
from unittest.mock import patch

from agents_kit import (
    Agent,
    Allow,
    ClosedError,
    Conversation,
    Deny,
    IntegrationError,
    Job,
    KnowledgeSource,
    Workspace,
)
from agents_kit.evals import Case, contains, evaluate, source_cited
from demo import jobs
from demo.agent import CRASH, make_agent

USERS = ["ann", "bilal", "chen", "dara", "emeka"]
QUESTIONS = {
    "How long do I have to return a teapot?": ("30 days", "returns.md"),
    "Is shipping free?": ("$50", "shipping.md"),
    "Do you deliver abroad?": ("10 days", "shipping.md"),
    "How long is the warranty on a kettle?": ("2 years", "warranty.md"),
}
HANDBOOK = {
    "returns.md": "# Returns\n\n## Time limit\n\nYou can return a teapot or any other order within "
    "30 days of delivery.\n\n## Refunds\n\nA refund reaches your card within 5 days of the return.",
    "shipping.md": "# Shipping\n\n## At home\n\nShipping is free on orders over $50, and takes 2 days.\n\n"
    "## Abroad\n\nWe deliver abroad within 10 days. A return from abroad is not free.",
    "warranty.md": "# Warranty\n\nEvery kettle has a warranty of 2 years. It does not cover limescale.",
}
SEALED_MAIL = (
    b"From: supplier@example.com\nSubject: New prices\nContent-Type: application/pkcs7-mime; "
    b"smime-type=enveloped-data\nContent-Transfer-Encoding: base64\n\nAAAA\n"
)


async def add_knowledge(agent: Agent) -> None:
    sources = [KnowledgeSource(source_id=name, text=text) for name, text in HANDBOOK.items()]
    await agent.ingest_knowledge(sources, "handbook")
    mail = KnowledgeSource(source_id="new-prices.eml", data=SEALED_MAIL)  # It is read with a warning.
    await (await agent.workspace("shop")).ingest_knowledge(mail, "mail")


async def add_past_weeks(workspaces: list[Workspace]) -> None:
    """The clock is put back, so that lists and the chart of spend have a past."""
    chance, clock = random.Random(1), time.time
    prompts = [*QUESTIONS, "Where is order 1009?", "Where is order 1044?"]

    async def converse(workspace: Workspace, name: str) -> None:
        chat = await workspace.conversation(name, user=chance.choice(USERS))
        await chat.prompt(chance.choice(prompts))

    for days in range(20, 0, -1):
        with (
            patch("time.time", lambda days=days: clock() - days * 86_400),
            patch.dict(os.environ, DEMO_PACE="0"),
        ):
            for number in range(chance.randint(2, 5)):
                await converse(chance.choices(workspaces, [3, 1])[0], f"ticket-{400 - days * 10 + number}")


async def add_conversations(shop: Workspace) -> None:
    async def ask(name: str, user: str, prompt: str) -> Conversation:
        chat = await shop.conversation(name, user=user)
        with suppress(IntegrationError):
            await chat.prompt(prompt)
        return chat

    await ask("lost-parcel", "chen", "Where is order 2077?")
    await ask("invoice-query", "dara", "Is the invoice for order 1044 right?")
    await ask("close-account", "emeka", "Please close my account.")
    await ask("overloaded", "dara", "This is urgent: is shipping free?")
    await (await ask("retried", "bilal", "It is urgent: do you deliver abroad?")).resume()
    refused = await ask("second-refund", "emeka", "Refund order 1044 again.")
    await refused.resolve_notification((await refused.pending())[0].id, Deny("It was refunded."), by="maria")
    await refused.resume()
    await ask("moving-house", "chen", "Can you change the address of order 1044?")
    await ask("wants-refund", "bilal", "Please refund order 1044.")


async def crash_in_a_tool(location: str) -> None:
    """Runs in a process of its own, which dies in `book_courier`."""
    async with make_agent(location) as agent:
        chat = await (await agent.workspace("shop")).conversation("damaged-teapot", user="ann")
        await chat.prompt("How long do I have to return a teapot?")
        reply = await chat.prompt("Order 1009 arrived damaged. Can I get my money back?")
        await asyncio.sleep(0.3)
        await chat.resolve_notification(reply.pending[0].id, Allow(), by="maria")
        await chat.resume()


async def add_recovered_run(shop: Workspace, location: str) -> None:
    command = sys.executable, "-m", "demo", location
    await (await asyncio.create_subprocess_exec(*command, env={**os.environ, CRASH: "1"})).wait()
    chat = await shop.conversation("damaged-teapot")
    with suppress(ClosedError):  # That is how waiting ends, once the store sees that the process is gone.
        await (await chat.get_run((await chat.list_runs())[-1].id)).wait()
    await chat.resume()


async def add_jobs(office: Workspace) -> None:
    started: list[Job[Any]] = [
        await office.start_workflow(jobs.triage, list(range(101, 107)), name="triage-monday"),
        await office.start_workflow(jobs.import_prices, name="prices-march"),
        await office.start_workflow(jobs.renew, "dara", name="renew-dara"),
        await office.start_workflow(jobs.newsletter, name="newsletter-12"),
        await office.start_workflow(jobs.payout, "Stoke Pottery", name="payout-stoke"),
        await office.start_workflow(jobs.follow_up, name="follow-up-ann"),
    ]
    for job in started:
        async for event in job.events():
            if event.type == "job_pause":
                break


async def add_evaluation(agent: Agent) -> None:
    cases = [
        Case(prompt=text, expected=fact, expected_sources=[id]) for text, (fact, id) in QUESTIONS.items()
    ]
    await evaluate(
        agent,
        cases,
        scorers=[contains, source_cited],
        variants={
            "current": {},
            "friendlier": {"extra_instructions": "Sound relaxed. No figures."},
            "small model": {"model": "demo/small"},
        },
        name="tone-of-voice",
    )


async def fill(location: str) -> None:
    async with make_agent(location) as agent:
        if await agent.list_workspaces():
            sys.exit("This store is in use already. Name a new one.")
        shop, outlet, office = [await agent.workspace(name) for name in ("shop", "outlet", "back-office")]
        await add_knowledge(agent)
        await add_past_weeks([shop, outlet])
        await shop.set_budget(usd=50)
        await add_evaluation(agent)
        await add_jobs(office)
        await add_conversations(shop)
        await add_recovered_run(shop, location)
    shown = "and the same URL" if "://" in location else shlex.quote(location)  # A URL may hold a password.
    print(f"The store is filled. Look at it with: agents-kit inspect --store {shown}")


if __name__ == "__main__":
    asyncio.run(
        (crash_in_a_tool if CRASH in os.environ else fill)(sys.argv[1] if sys.argv[1:] else "./demo-store")
    )
