"""MCP over HTTP. Each request gets a server of its own, so there is no session and no lifespan."""

from fastapi import APIRouter, Request, Response
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Message, Receive, Scope, Send

from agents_kit.service._access import Access, TheAccess
from agents_kit.service._mcp._asking import takes_input_requests
from agents_kit.service._mcp._server import create_server

router = APIRouter()


class _Exchange(Response):
    """Hands the request, which nothing has read yet, to the SDK."""

    def __init__(self, access: Access, max_body_bytes: int) -> None:
        super().__init__()
        self._access, self._max_body_bytes = access, max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_hung_up = False

        async def watch() -> Message:
            nonlocal has_hung_up
            message = await receive()
            has_hung_up |= message["type"] == "http.disconnect"
            return message

        # Hanging up is how a client cancels since 2026-07-28. Before that it must not be taken so.
        server = create_server(self._access, lambda context: has_hung_up and takes_input_requests(context))
        manager = StreamableHTTPSessionManager(
            server, stateless=True, max_request_body_size=self._max_body_bytes
        )
        async with manager.run():
            await manager.handle_request(scope, watch, send)


@router.post("/mcp", response_class=Response)
async def speak_mcp(access: TheAccess, request: Request) -> Response:
    """One message of the Model Context Protocol."""
    return _Exchange(access, request.app.state.limits.max_body_bytes)
