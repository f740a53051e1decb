"""The demo's workflows."""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import count

from agents_kit.workflows import Flow, step, workflow
from demo.model import pause

_tries = count()


@step(idempotent=True)
async def load_ticket(ticket: int) -> str:
    await pause(0.03)
    return f"Ticket {ticket}: my {'invoice' if ticket % 3 else 'parcel'} is wrong."


@step(idempotent=True, retries=2)
async def download_prices() -> int:
    if next(_tries) == 0:
        raise ConnectionError("The supplier's server closed the connection.")
    return 214


@step
async def update_catalogue(prices: int) -> None:
    raise ValueError(f"Row 17 of {prices} has no currency.")


@step(timeout=0.05)
async def charge_card(customer: str) -> None:
    await asyncio.sleep(60)  # The bank never answers, so nobody knows whether it took the money.


@step(approval=True)
async def pay_supplier(supplier: str, cents: int) -> str:
    return f"Paid {cents} cents to {supplier}."


@workflow
async def label(flow: Flow, ticket: int) -> str:
    return (await flow.prompt(f"Label this: {await flow.step(load_ticket, ticket)}")).output


@workflow
async def triage(flow: Flow, tickets: list[int]) -> list[str]:
    return await flow.map(label, tickets, concurrency=3)


@workflow
async def newsletter(flow: Flow) -> str:
    draft = await flow.prompt("Write a line about free shipping.")
    return f"{draft.output} Signed off: {await flow.wait_for('sign_off')}"


@workflow
async def import_prices(flow: Flow) -> None:
    await flow.step(update_catalogue, await flow.step(download_prices))


@workflow
async def renew(flow: Flow, customer: str) -> None:
    await flow.step(charge_card, customer)


@workflow
async def payout(flow: Flow, supplier: str) -> str:
    return await flow.step(pay_supplier, supplier, 125_000)


@workflow
async def follow_up(flow: Flow) -> str:
    await flow.sleep(7 * 86_400)
    return (await flow.prompt("Ask how the teapot is.")).output


WORKFLOWS: list[Callable[..., Awaitable[object]]] = [
    triage, label, newsletter, import_prices, renew, payout, follow_up,
]  # fmt: skip
