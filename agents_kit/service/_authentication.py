"""Finding out who sends a request: the holder of the service's token, or a caller whom `auth` knows."""

import hashlib
import hmac
from collections.abc import Awaitable, Callable, Collection

from starlette.requests import Request

from _kit_core.errors import InvalidConfigError, InvalidInputError
from agents_kit._api.agent import Agent
from agents_kit._api.handle import runs_of
from agents_kit._values.credentials import service_token
from agents_kit.service._access import Access
from agents_kit.service._refusals import RefusalError, forbidden
from agents_kit.service._values import Caller

Auth = Callable[[Request], Caller | Awaitable[Caller | None] | None]


class Authentication:
    def __init__(
        self, agent: Agent, workspace: str, token: str | None, auth: Auth | None, origins: Collection[str]
    ) -> None:
        if auth is not None and not callable(auth):
            raise InvalidConfigError(
                f"`auth` is a {type(auth).__name__}.", "Give a function from the request to a Caller or None."
            )
        self.agent = agent
        self._auth, self._origins = auth, origins
        self._token_holder = Access(agent, Caller(workspace=workspace), has_token=True)
        # Beside `auth`, a variable that happens to be set must not open a second way in.
        self._fingerprint = None if auth and token is None else _fingerprint(service_token(token))

    def by_token(self, request: Request) -> Access | None:
        """`None` leaves the request to `by_function`."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(_fingerprint(token.strip(" ")), self._fingerprint or b"")
        if matches and scheme.lower() == "bearer":
            return self._token_holder
        if self._auth is None:
            raise _unauthorized("The token is missing or wrong.", "Send Authorization: Bearer TOKEN.")
        return None

    async def by_function(self, request: Request) -> Access:
        assert self._auth
        self._check_origin(request)
        caller = await runs_of(self.agent).env.threads.call(self._auth, request)
        if caller is None:
            raise _unauthorized(
                "The caller is not signed in.", "Send the credentials that this service takes."
            )
        if not isinstance(caller, Caller):
            raise InvalidConfigError(
                f"`auth` returned a {type(caller).__name__}.", "Return Caller(workspace=, user=), or None."
            )
        return Access(self.agent, caller)

    def _check_origin(self, request: Request) -> None:
        """A browser sends its cookies with the requests of other sites too, and says when it does so."""
        is_foreign = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if is_foreign and "*" not in self._origins and request.headers.get("origin") not in self._origins:
            raise forbidden("This request comes from a page of another origin.", "Name that one in origins=.")


def _fingerprint(token: str) -> bytes:
    """Digests have one length, so comparing them does not give away even the token's."""
    return hashlib.sha256(token.encode()).digest()


def _unauthorized(cause: str, remedy: str) -> RefusalError:
    return RefusalError(401, InvalidInputError(cause, remedy), {"WWW-Authenticate": "Bearer"})
