"""A2A over JSON-RPC. A task is a run and a context is a conversation, so there is no task store."""

from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from agents_kit.service._a2a._card import card_of, endpoint_of
from agents_kit.service._a2a._handler import Handler
from agents_kit.service._access import TheAccess
from agents_kit.service._streams import EVENT_STREAM, unless_client_leaves

public, router = APIRouter(), APIRouter()


@public.get("/.well-known/agent-card.json")
async def a2a_card(request: Request) -> Response:
    """The agent's name, and where and how it speaks A2A."""
    card = card_of((await request.app.state.agent.info()).name, endpoint_of(request))
    # The URL follows from the request's headers, so a cache must not give it to anybody else.
    return JSONResponse(agent_card_to_dict(card), headers={"Cache-Control": "no-store"})


@router.post("/a2a", response_class=Response, responses=EVENT_STREAM)
async def a2a(request: Request, access: TheAccess) -> Response:
    """A JSON-RPC request of A2A 1.0 or 0.3."""
    handler = Handler(access)
    await request.body()
    dispatcher = JsonRpcDispatcher(handler, enable_v0_3_compat=True)
    if (response := await unless_client_leaves(request, dispatcher.handle_requests(request))) is None:
        raise ClientDisconnect
    if handler.overload_status:
        response.status_code, response.headers["Retry-After"] = handler.overload_status, "1"
    return response
