"""Putting the ASGI app together."""

import importlib
import re
from collections.abc import Sequence
from importlib.metadata import version
from types import ModuleType
from typing import Literal, get_args

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from _kit_core.errors import InvalidConfigError, KitError
from _kit_core.extras import needs_extra
from agents_kit._api.agent import Agent
from agents_kit.service import _routes
from agents_kit.service._authentication import Auth, Authentication
from agents_kit.service._guard import Guard
from agents_kit.service._refusals import RefusalError, error_response
from agents_kit.service._values import ErrorBody, ServiceLimits

Protocol = Literal["vercel", "ag-ui", "openai", "mcp", "a2a"]
"""Each has an extra of its name if it needs one, and a module with a `router` and perhaps a `public` one."""

_VERSION = version("agents-kit")
_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[^/?#*\sA-Z]+")


def create_app(
    agent: Agent,
    *,
    token: str | None = None,
    workspace: str = "default",
    limits: ServiceLimits | None = None,
    protocols: Sequence[Protocol] = (),
    auth: Auth | None = None,
    origins: Sequence[str] = (),
) -> FastAPI:
    """Make an ASGI app that serves an open agent. It needs no lifespan, so it can be mounted in another.

    Args:
        token: A bearer token that reaches all of `workspace`. Without `auth`, by default `AGENTS_KIT_TOKEN`.
        workspace: The name of the workspace that the token reaches. It is created on first use.
        limits: What the service refuses. `None` takes the defaults of `ServiceLimits`.
        protocols: The protocols to speak beside the service's own routes.
        auth: A function, sync or async, from the request to its `Caller`, or to `None` for 401.
        origins: The origins whose pages may call the service, such as `https://app.example.com`.
    """
    _check_agent(agent)
    _check_origins(origins)
    authentication = Authentication(agent, workspace, token, auth, origins)
    app = FastAPI(
        title="agents-kit",
        version=_VERSION,
        docs_url=None,  # These pages could not send the token, and would load scripts from elsewhere.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"logs": False, "operation_spans": False},  # Its logs could quote a message.
    )
    app.state.agent, app.state.limits = agent, limits or ServiceLimits()
    for kind in (KitError, RefusalError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Guard, authentication, app.state.limits, _add_routes(app, protocols))
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_credentials="*" not in origins,
            expose_headers=[
                "Retry-After",
                "x-vercel-ai-ui-message-stream",
                "x-should-retry",
                "x-conversation-id",
                "x-run-id",
            ],
        )
    return app


def _add_routes(app: FastAPI, protocols: Sequence[Protocol]) -> set[str]:
    """Returns the paths that anybody may ask for."""
    public_paths: set[str] = set()
    for module in (_routes, *map(_load, _checked_protocols(protocols))):
        public: APIRouter = getattr(module, "public", APIRouter())
        public_paths |= {route.path for route in public.routes if isinstance(route, APIRoute)}
        app.include_router(public)
        app.include_router(
            module.router,
            # `Guard` checks the caller. This dependency only puts the scheme in the OpenAPI document.
            dependencies=[Depends(HTTPBearer(auto_error=False))],
            responses={"4XX": {"model": ErrorBody}, "5XX": {"model": ErrorBody}},
        )
    return public_paths


def _load(protocol: Protocol) -> ModuleType:
    with needs_extra(protocol, f"The protocol {protocol!r}"):
        return importlib.import_module(f"agents_kit.service._{protocol.replace('-', '_')}")


def _checked_protocols(protocols: Sequence[Protocol]) -> list[Protocol]:
    if isinstance(protocols, str) or any(name not in get_args(Protocol) for name in protocols):
        raise InvalidConfigError(
            f"`protocols` is {protocols!r:.200}.",
            f"Give a list with any of: {', '.join(get_args(Protocol))}.",
        )
    return list(dict.fromkeys(protocols))


def _check_origins(origins: Sequence[str]) -> None:
    if isinstance(origins, str) or not all(isinstance(it, str) and _ORIGIN.fullmatch(it) for it in origins):
        raise InvalidConfigError(
            f"`origins` is {origins!r:.200}.",
            'Give a list like ["https://app.example.com"], in lower case and with no path or final slash.',
        )


def _check_agent(agent: object) -> None:
    if isinstance(getattr(agent, "aio", None), Agent):
        raise InvalidConfigError("This agent is from agents_kit.sync.", "Pass agent.aio.")
    if not isinstance(agent, Agent):
        raise InvalidConfigError(
            f"Expected an agent, not {type(agent).__name__}.", "Await open_agent() first."
        )


async def _refuse(request: Request, error: Exception) -> Response:
    return error_response(request.app.state.agent, error)
