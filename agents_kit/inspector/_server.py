"""The inspector's web server: its routes, its files, and listening on loopback."""

import asyncio
import errno
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web

from _kit_core.errors import InvalidConfigError
from agents_kit.inspector import (
    _chat,
    _conversations,
    _decisions,
    _evaluations,
    _jobs,
    _knowledge,
    _requests,
    _workspaces,
)
from agents_kit.inspector._guard import browser_rules, guard, word_errors
from agents_kit.inspector._http import INSPECTOR, Route, handler_of
from agents_kit.inspector._subjects import Inspector

_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".svg": "image/svg+xml",
}
_CONVERSATION = "conversations/{workspace}/{conversation}"
_RUN = _CONVERSATION + "/runs/{run}"
_JOB = "jobs/{workspace}/{job}"
_READS: dict[str, Route] = {
    "workspaces": _workspaces.overview,
    "spend": _workspaces.spend,
    "conversations": _conversations.listing,
    _CONVERSATION: _conversations.transcript,
    _RUN: _conversations.timeline,
    _RUN + "/steps/{step}": _conversations.step,
    _RUN + "/steps/{step}/requests": _requests.of_step,
    _RUN + "/fork": _chat.fork_settings,
    _RUN + "/text": _chat.stream_text,
    "decisions": _decisions.listing,
    "jobs": _jobs.listing,
    _JOB: _jobs.overview,
    _JOB + r"/steps/{step:\d{1,9}}": _jobs.step,
    "evaluations": _evaluations.listing,
    "evaluations/{workspace}/{job}": _evaluations.results,
    "knowledge": _knowledge.sources,
    "knowledge/source": _knowledge.source,
    "knowledge/search": _knowledge.search,
}
_CHANGES: dict[str, Route] = {
    "conversations": _chat.create,
    _CONVERSATION + "/prompt": _chat.prompt,
    _RUN + "/abort": _chat.abort,
    _RUN + "/fork": _chat.fork,
    "decisions/{id}": _decisions.decide,
    _JOB + "/signal": _jobs.signal,
    _JOB + "/retry": _jobs.retry,
    _JOB + "/cancel": _jobs.cancel,
}


@asynccontextmanager
async def serving(inspector: Inspector, port: int) -> AsyncIterator[str]:
    """Gives the page's address, which holds the token. Port 0 takes a free one."""
    token = secrets.token_urlsafe(24)
    app = _make_app(inspector, token, await asyncio.to_thread(_read_files))
    # There is no access log, since it would hold the token.
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError as error:
            reason = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
            cause = f"Port {port} cannot be used ({reason})."
            raise InvalidConfigError(cause, "Choose another --port, or leave it out.") from None
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/?token={token}"
    finally:
        await runner.cleanup()


def _read_files() -> dict[str, bytes]:
    paths = (path for path in _STATIC.rglob("*") if path.suffix in _MEDIA_TYPES)
    return {path.relative_to(_STATIC).as_posix(): path.read_bytes() for path in paths}


def _make_app(inspector: Inspector, token: str, files: dict[str, bytes]) -> web.Application:
    rules = browser_rules(files["index.html"])

    async def send_file(request: web.Request) -> web.Response:
        if (name := request.match_info.get("name", "index.html")) not in files:
            raise web.HTTPNotFound
        return web.Response(body=files[name], content_type=_MEDIA_TYPES[Path(name).suffix], charset="utf-8")

    async def add_rules(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(rules)

    app = web.Application(middlewares=[guard(token, read_only=inspector.read_only), word_errors])
    app[INSPECTOR] = inspector
    app.on_response_prepare.append(add_rules)
    app.router.add_get("/", send_file)
    app.router.add_get("/static/{name:.+}", send_file)
    app.router.add_get("/api/session", _workspaces.session)
    app.add_routes(web.get(f"/api/{path}", handler_of(route)) for path, route in _READS.items())
    app.add_routes(web.post(f"/api/{path}", handler_of(route)) for path, route in _CHANGES.items())
    return app
