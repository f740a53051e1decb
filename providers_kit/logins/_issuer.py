"""Requests to a vendor's OAuth server. They block, and their errors quote no more than an error code."""

import re
import time
from contextlib import suppress
from typing import Annotated, Any, TypeVar
from urllib.parse import urlencode, urlsplit

import httpx
from authlib.oauth2.rfc6749.parameters import prepare_token_request
from authlib.oauth2.rfc7009.parameters import prepare_revoke_token_request
from pydantic import ConfigDict, Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from _kit_core.errors import InvalidConfigError, ProtocolError
from _kit_core.values import Value
from providers_kit._json import loads
from providers_kit.logins._file import Token, Tokens
from providers_kit.logins._plans import Plan
from providers_kit.transport._faults import TransientError, retry_after
from providers_kit.transport._pool import Pool, tls_context

_SECONDS = 30
_MAX_BYTES = 1024 * 1024
_USUAL_LIFETIME = 3600
_REFRESH_MARGIN = 120
_HEADERS = {
    "accept": "application/json",
    "content-type": "application/x-www-form-urlencoded",
    "user-agent": "agents-kit",
}


class RefusedError(InvalidConfigError):
    """The issuer answered with an OAuth error."""

    code = ""


def _none_if_invalid(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    with suppress(ValidationError):
        return validate(value)
    return None


_T = TypeVar("_T")
_IfValid = Annotated[_T | None, WrapValidator(_none_if_invalid)]


class Renewal(Value):
    """The answer to a refresh. The old refresh token is spent, so one bad field must not cost the others."""

    model_config = ConfigDict(extra="ignore")

    access_token: _IfValid[Token] = Field(default=None, repr=False)
    refresh_token: _IfValid[Token] = Field(default=None, repr=False)
    expires_in: _IfValid[Annotated[float, Field(gt=0, allow_inf_nan=False)]] = None

    def tokens(self, access_token: str, refresh_token: str) -> Tokens:
        lifetime = self.expires_in or _USUAL_LIFETIME
        refresh_at = time.time() + max(lifetime - _REFRESH_MARGIN, lifetime / 2)
        return Tokens(access=access_token, refresh=refresh_token, refresh_at=refresh_at)

    def applied_to(self, old: Tokens) -> Tokens:
        """Without a new access token the result is due at once, so the refresh is tried again."""
        refresh_token = self.refresh_token or old.refresh
        if self.access_token:
            return self.tokens(self.access_token, refresh_token)
        return Tokens(access=old.access, refresh=refresh_token, refresh_at=0)


class Grant(Renewal):
    """The answer to a login."""

    access_token: Token = Field(repr=False)
    id_token: Token | None = Field(default=None, repr=False)
    scope: str | None = None
    """It may be left out if all that was asked for is granted."""


def no_usable_token(issuer_url: str) -> TransientError:
    return TransientError(f"{issuer_url} sent no usable token", final=ProtocolError)


class Issuer:
    def __init__(self, plan: Plan, url: str, pool: Pool) -> None:
        """`pool` lends its proxy and certificate settings."""
        self._plan, self._url, self._pool = plan, url, pool

    def grant(self, **fields: str) -> Grant:
        """Exchange a login's code for tokens."""
        with suppress(ValidationError):
            return Grant.model_validate(self._request_tokens("authorization_code", **fields))
        raise no_usable_token(self._url)

    def renew(self, refresh_token: str, client_id: str | None) -> Renewal:
        body = self._request_tokens("refresh_token", refresh_token=refresh_token, client_id=client_id or "")
        return Renewal.model_validate(body if isinstance(body, dict) else {})

    def revoke(self, refresh_token: str, client_id: str | None) -> None:
        form, _ = prepare_revoke_token_request(
            refresh_token, "refresh_token", urlencode({"client_id": client_id})
        )
        self._request(f"{self._plan.token_routes}/revoke", form)

    def signing_keys(self) -> Any:
        return self._request("/.well-known/jwks.json", None)

    def _request_tokens(self, grant_type: str, **fields: str) -> Any:
        form = prepare_token_request(grant_type, resource=self._plan.resource, **fields)
        return self._request(f"{self._plan.token_routes}/token", form)

    def _request(self, path: str, form: str | None) -> Any:
        """POST the form, or GET without one. Redirects are not followed."""
        response, body = self._send(path, form)
        if response.is_success:
            return body
        status, code = response.status_code, _error_code(body)
        # A refusal without a code is more likely a firewall's or a captive portal's than the issuer's.
        if not code or status in (408, 429) or status >= 500:
            raise TransientError(f"{self._url} answered {status}", wait=retry_after(response.headers))
        error = RefusedError(f"{self._url} refused the login ({code}).", self._plan.remedy)
        error.code = code
        raise error

    def _send(self, path: str, form: str | None) -> tuple[httpx.Response, Any]:
        method, content = "GET" if form is None else "POST", b""
        proxy, tls = self._pool.proxy_for(urlsplit(self._url)), tls_context(self._pool.env)
        deadline = time.monotonic() + _SECONDS
        try:
            with (
                httpx.Client(proxy=proxy, verify=tls, trust_env=False, timeout=_SECONDS) as client,
                client.stream(method, self._url + path, content=form, headers=_HEADERS) as response,
            ):
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > _MAX_BYTES or time.monotonic() > deadline:
                        break
        except httpx.HTTPError as error:
            # The cause is dropped, since it holds the request.
            raise TransientError(f"The request to {self._url} failed ({type(error).__name__})") from None
        with suppress(ValueError):
            return response, loads(content)
        return response, None


def _error_code(body: Any) -> str:
    """OAuth's `error`, which OpenAI sometimes wraps in an object."""
    error = body.get("error") if isinstance(body, dict) else None
    return plain_code(error.get("code") if isinstance(error, dict) else error)


def plain_code(code: object) -> str:
    """An error code that is safe to show, or else nothing."""
    return code if isinstance(code, str) and re.fullmatch(r"[a-z_]{1,48}", code) else ""
