"""Who may ask what, and what a browser may do with the answer."""

import base64
import hashlib
import hmac
import logging
import re
import traceback

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from _kit_core import errors
from agents_kit.inspector._http import json_response

_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d{1,5})?", re.IGNORECASE | re.ASCII)
"""Any port, since a tunnel may forward from another one."""
_IMPORT_MAP = re.compile(rb'<script type="importmap">(.*?)</script>', re.DOTALL)
_STATUSES: dict[type[errors.KitError], int] = {
    errors.InvalidInputError: 400,
    errors.InvalidConfigError: 400,
    errors.UnsupportedError: 400,
    errors.LimitError: 400,
    errors.ConflictError: 409,
    errors.BusyError: 409,
    errors.InvalidStateError: 409,
}

logger = logging.getLogger("agents_kit.inspector")


def guard(token: str, *, read_only: bool) -> Middleware:
    """No cookie is used: a browser would send it to every other server on this machine too."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        if not _LOOPBACK_HOST.fullmatch(host):
            return _refusal(request, 403, "The inspector answers only as 127.0.0.1 or localhost.")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            return _refusal(request, 403, "The inspector answers only its own page.")
        if not request.path.startswith("/static/") and not _has_token(request, token):
            if request.path == "/":  # The page holds no data. It asks for some, and shows the refusal.
                (page := await handler(request)).set_status(401)
                return page
            remedy = "Open the address that agents-kit inspect printed. Each start makes a new one."
            return _refusal(request, 401, "The token is missing or out of date.", remedy)
        if read_only and request.method not in ("GET", "HEAD"):
            return _refusal(request, 403, "This inspector is read-only.", "Start it without --read-only.")
        return await handler(request)

    return check


@web.middleware
async def word_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except errors.NotFoundError as error:  # Its remedy names Python calls.
        return _refusal(request, 404, error.cause)
    except errors.KitError as error:
        status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 503)
        return _refusal(request, status, error.cause, error.remedy)
    except web.HTTPError as error:
        return _refusal(request, error.status, error.text or error.reason)
    except Exception as error:
        logger.error("The inspector failed on %s.\n%s", request.path, traceback.format_exc())
        return _refusal(request, 500, f"The inspector failed ({type(error).__name__}).", "See its terminal.")


def browser_rules(page: bytes) -> dict[str, str]:
    """The headers of every response. The page's import map is the one inline script that may run."""
    [import_map] = _IMPORT_MAP.findall(page)
    digest = base64.b64encode(hashlib.sha256(import_map).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'self' 'sha256-{digest}'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    )
    return {
        "Content-Security-Policy": policy,
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }


def _has_token(request: web.Request, token: str) -> bool:
    given = request.query.get("token") or request.headers.get("Authorization", "").removeprefix("Bearer ")
    return given.isascii() and hmac.compare_digest(given, token)


def _refusal(request: web.Request, status: int, cause: str, remedy: str | None = None) -> web.Response:
    if request.path.startswith("/api/"):
        return json_response({"cause": cause, "remedy": remedy}, status)
    return web.Response(status=status, text=f"{cause} {remedy or ''}")
