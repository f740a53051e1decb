"""The routes. Any number of these processes may share a store, and each can serve any request."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse
from sse_starlette import EventSourceResponse, ServerSentEvent

from agents_kit import (
    Agent,
    Allow,
    BusyError,
    ConflictError,
    Deny,
    ErasureReport,
    Interaction,
    InvalidInputError,
    KitError,
    NotFoundError,
    Workspace,
)
from agents_kit.service import Caller, create_app
from support.agent import open_support_agent
from support.shop import ACCOUNTS, TENANTS, Account

_STATUSES = {InvalidInputError: 400, NotFoundError: 404, BusyError: 409, ConflictError: 409}


def account_of(request: Request) -> Account | None:
    return ACCOUNTS.get(request.headers.get("authorization", "").removeprefix("Bearer "))


async def caller_of(request: Request) -> Caller | None:
    account = account_of(request)
    return Caller(workspace=account.tenant, user=account.user) if account else None


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncGenerator[dict[str, Agent], None]:
    async with asyncio.TaskGroup() as tasks, open_support_agent() as agent:
        for name, instructions in TENANTS.items():
            tenant = await agent.workspace(name, update=True, extra_instructions=instructions)
            await tenant.set_budget(usd=20, per="day")
        app.mount("/agent", create_app(agent, protocols=["vercel"], auth=caller_of))
        tasks.create_task(agent.work())  # It takes up queued, decided and orphaned runs, until shutdown.
        yield {"agent": agent}


app = FastAPI(lifespan=lifespan)


@app.exception_handler(KitError)
async def explain(request: Request, error: KitError) -> JSONResponse:
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 503)
    return JSONResponse({"detail": error.cause if status < 500 else "Try again later."}, status)


async def the_agent(request: Request) -> Agent:
    agent: Agent = request.state.agent
    return agent


async def signed_in(request: Request) -> Account:
    if account := account_of(request):
        return account
    raise HTTPException(401)


TheAgent = Annotated[Agent, Depends(the_agent)]
SignedIn = Annotated[Account, Depends(signed_in)]


async def own_tenant(agent: TheAgent, account: SignedIn) -> Workspace:
    return await agent.workspace(account.tenant)


async def staffed_tenant(agent: TheAgent, account: SignedIn) -> Workspace:
    if not account.is_staff:
        raise HTTPException(403)
    return await own_tenant(agent, account)


Tenant = Annotated[Workspace, Depends(own_tenant)]
StaffedTenant = Annotated[Workspace, Depends(staffed_tenant)]


@app.get("/")
async def chat_page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("chat.html"))


@app.post("/tickets/{ticket}/messages", status_code=202)
async def send(
    ticket: str,
    text: Annotated[str, Body(embed=True)],
    tenant: Tenant,
    account: SignedIn,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> dict[str, str]:
    chat = await tenant.conversation(ticket, user=account.user)
    return {"run_id": await chat.enqueue(text, idempotency_key=idempotency_key, cost_budget=0.50)}


@app.get("/tickets/{ticket}/runs/{run_id}/events")
async def follow(
    ticket: str,
    run_id: str,
    tenant: Tenant,
    account: SignedIn,
    last_event_id: Annotated[int | None, Header()] = None,
) -> EventSourceResponse:
    """The run goes on if the browser leaves, and one that comes back says where it was."""
    if not (chat := await tenant.find_conversation(ticket, user=account.user)):
        raise HTTPException(404)
    run = await chat.get_run(run_id)

    async def events() -> AsyncIterator[ServerSentEvent]:
        async for event in run.events(after=last_event_id):
            position = None if event.position is None else str(event.position)
            yield ServerSentEvent(event.model_dump_json(), event=event.type, id=position)

    return EventSourceResponse(events())


@app.delete("/me")
async def forget_me(tenant: Tenant, account: SignedIn) -> ErasureReport:
    return await tenant.erase_user(account.user)


@app.get("/approvals")
async def approvals(agent: TheAgent, tenant: StaffedTenant) -> list[Interaction]:
    return [item for item in await agent.pending() if item.workspace_id == tenant.id]


@app.post("/approvals/{id}", status_code=204)
async def decide(
    id: str,
    allow: Annotated[bool, Body(embed=True)],
    agent: TheAgent,
    tenant: StaffedTenant,
    account: SignedIn,
) -> None:
    if not (item := next((it for it in await approvals(agent, tenant) if it.id == id), None)):
        raise HTTPException(404)
    await agent.decide(item, Allow() if allow else Deny("Our staff declined it."), by=account.user)


@app.get("/spend")
async def spend(tenant: StaffedTenant, user: str | None = None) -> dict[str, Decimal | None]:
    return {"usd": (await tenant.spend(user=user)).cost}
