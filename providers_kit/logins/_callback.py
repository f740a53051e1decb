"""The loopback server to which the browser brings the vendor's answer."""

import hmac
import secrets
import socketserver
import string
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

from _kit_core.errors import InvalidConfigError
from providers_kit.logins._plans import Plan

_PAGES = {
    HTTPStatus.OK: b"You can close this page. The terminal says whether you are logged in.",
    HTTPStatus.BAD_REQUEST: b"This is not the login in progress. Use the address in the terminal.",
}
_AROUND_PASTED_TEXT = string.whitespace + "\"'`<>\u2018\u2019\u201c\u201d"


class Callback:
    """Listens during a `with` block, and takes the first answer that has its `state`."""

    def __init__(self, plan: Plan, port: int | None) -> None:
        self.plan = plan
        self.state = secrets.token_urlsafe(32)
        self.answer: dict[str, str] | None = None
        self.has_stray_answer = False
        """Whether an answer has come that belongs to another attempt."""
        self._server = _listen(port, plan.usual_port)
        self._server.callback = self
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}{plan.callback_path}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def answer_in(self, address: str) -> dict[str, str] | None:
        """The fields of an address that the browser was sent to, if it belongs to this login."""
        fields = self._fields_in(address)
        has_state = hmac.compare_digest(fields.get("state", "").encode(), self.state.encode())
        return fields if has_state else None

    def is_of_another_attempt(self, pasted: str) -> bool:
        """An address that was cut short has the start of our state, or none."""
        return not self.state.startswith(self._fields_in(pasted).get("state", ""))

    def take(self, address: str) -> None:
        if answer := self.answer_in(address):
            self.answer = self.answer or answer
        elif self._fields_in(address):
            self.has_stray_answer = True

    def _fields_in(self, address: str) -> dict[str, str]:
        """Empty unless it is the answer to some login. A pasted one may be quoted, or lack its scheme."""
        with suppress(ValueError):
            parts = urlsplit(address.strip(_AROUND_PASTED_TEXT))
            fields = dict(parse_qsl(parts.query))
            if parts.path.endswith(self.plan.callback_path) and fields.keys() & {"code", "error"}:
                return fields
        return {}


class _Server(socketserver.ThreadingTCPServer):
    """A thread for each connection, because browsers open some that stay silent."""

    allow_reuse_address = True
    daemon_threads = True
    callback: Callback

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A connection that breaks is of no interest to the user."""


class _Handler(BaseHTTPRequestHandler):
    """Its pages are fixed, plain text: nothing that a request holds is sent back."""

    server: _Server
    timeout = 10
    error_content_type = "text/plain"
    error_message_format = "%(code)d"

    def do_GET(self) -> None:
        status = HTTPStatus.OK if self.server.callback.answer_in(self.path) else HTTPStatus.BAD_REQUEST
        try:
            self._reply(status, _PAGES[status])
        finally:
            self.server.callback.take(self.path)  # After the reply, since the program may end at once.

    def do_OPTIONS(self) -> None:
        self._reply(HTTPStatus.NO_CONTENT, b"")

    def _reply(self, status: HTTPStatus, page: bytes) -> None:
        self.send_response(status)
        self.send_header("content-type", "text/plain; charset=utf-8")
        self.send_header("cache-control", "no-store")
        if (origin := self.server.callback.plan.calling_origin) and self.headers["origin"] == origin:
            self.send_header("access-control-allow-origin", origin)
            self.send_header("access-control-allow-methods", "GET")
            self.send_header("access-control-allow-private-network", "true")
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, format: str, *args: Any) -> None:
        """The request line holds the code."""


def _listen(port: int | None, usual_port: int) -> _Server:
    if port is None:
        with suppress(OSError):
            return _Server(("127.0.0.1", usual_port), _Handler)
    try:
        return _Server(("127.0.0.1", port or 0), _Handler)
    except OSError as error:
        raise InvalidConfigError(
            f"Cannot listen on port {port or 0} of 127.0.0.1 ({error.strerror}).", "Choose another --port."
        ) from None
