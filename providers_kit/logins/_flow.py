"""Logging in, by OAuth's code flow with PKCE, and logging out. Everything here blocks."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet

from _kit_core.errors import IntegrationError, InvalidConfigError, KitError, ProtocolError
from providers_kit._vendors import VENDORS, config_from_env
from providers_kit.logins._file import DamagedLoginError, LoginFile, Record
from providers_kit.logins._issuer import Grant, Issuer, plain_code
from providers_kit.logins._plans import Plan
from providers_kit.transport._endpoint import LOOPBACK
from providers_kit.transport._pool import Pool

_ALGORITHMS = ("RS256", "ES256")
_CLOCK_SKEW = 120


class Attempt:
    """One login. An earlier one stays in force until this one has passed every check."""

    def __init__(self, plan: Plan, *, client_id: str | None, new_account: bool) -> None:
        self._plan, self._file, pool = plan, LoginFile(plan), Pool(None)
        issuer = _checked(pool.env.get(plan.issuer_variable, "").strip() or plan.issuer, plan.issuer_variable)
        api = _checked(config_from_env(plan.name, pool.env).base_url, VENDORS[plan.name].url_variables[0])
        earlier = self._file.read_if_sound()
        if earlier and earlier.issuer == issuer and not new_account:
            client_id = client_id or earlier.client_id
        if not (client_id or plan.registration_id):
            raise InvalidConfigError(
                f"Logging in to {plan.name} needs an OAuth client id, and agents-kit has none of its own.",
                "Pass one that the vendor has issued to you, as --client-id.",
            )
        self._record = Record(issuer=issuer, api=api, client_id=client_id)
        self._issuer = Issuer(plan, issuer, pool)
        self._verifier, self._nonce = secrets.token_urlsafe(64), secrets.token_urlsafe(32)

    def address(self, callback_url: str, state: str) -> str:
        """Where the user approves the login."""
        plan, client_id = self._plan, self._record.client_id
        address: str = prepare_grant_uri(
            f"{self._record.issuer}{plan.routes}/authorize",
            client_id or plan.registration_id or "",
            "code",
            callback_url,
            plan.scopes,
            state,
            nonce=self._nonce,
            code_challenge=create_s256_code_challenge(self._verifier),  # type: ignore[no-untyped-call]
            code_challenge_method="S256",
            resource=plan.resource,
            **(self._registration_fields() if plan.registration_id else {}),
        )
        return address

    def finish(self, callback_url: str, answer: Mapping[str, str]) -> Record:
        """Exchange the answer's code for tokens, check them and store them."""
        if "error" in answer:
            code = plain_code(answer["error"]) or "no reason given"
            raise IntegrationError(f"The login was refused ({code}).", self._plan.remedy)
        client_id = self._record.client_id or self._register(answer)
        grant = self._issuer.grant(
            code=answer["code"],
            redirect_uri=callback_url,
            client_id=client_id,
            code_verifier=self._verifier,
        )
        account = self._account_in(grant, client_id)
        if grant.scope is not None and self._plan.needed_scope not in grant.scope.split():
            raise self._not_granted(self._plan.needed_scope)
        if not grant.refresh_token:
            raise self._not_granted("offline_access")
        record = self._record.changed(
            client_id=client_id, account=account, tokens=grant.tokens(grant.access_token, grant.refresh_token)
        )
        with self._file.locked():
            self._file.write(record)
        return record

    def _registration_fields(self) -> dict[str, str]:
        with self._file.locked():
            fields = {"ext_agent_host_id": self._file.host_id()}
        # Without a new consent, a user who once withheld a scope would never be asked again.
        return fields | (
            {"prompt": "consent"} if self._record.client_id else {"agent_name_hint": "agents-kit"}
        )

    def _register(self, answer: Mapping[str, str]) -> str:
        """Keep the client id that was issued, so that a try after a failure registers no second app."""
        client_id = answer.get("client_id")
        if not client_id or client_id == self._plan.registration_id:
            raise ProtocolError(f"{self._record.issuer} issued no client id.", self._plan.remedy)
        with self._file.locked():
            if not ((earlier := self._file.read_if_sound()) and earlier.tokens):
                self._file.write(self._record.changed(client_id=client_id))
        return client_id

    def _account_in(self, grant: Grant, client_id: str) -> str:
        """Who has logged in, by an ID token whose signature, issuer, audience, time and nonce are right."""
        keys = self._issuer.signing_keys()
        try:
            token = jwt.decode(grant.id_token or "", KeySet.import_key_set(keys), _ALGORITHMS)
            CodeIDToken(
                token.claims,
                token.header,
                {"iss": {"essential": True, "value": self._record.issuer}},
                {"nonce": self._nonce, "client_id": client_id, "access_token": grant.access_token},
            ).validate(leeway=_CLOCK_SKEW)
        except (JoseError, LookupError, TypeError, ValueError) as error:
            fault = error.description or error.error if isinstance(error, JoseError) else "it is malformed"
            raise ProtocolError(
                f"The ID token from {self._record.issuer} is not valid ({fault}).",
                f"Check this machine's clock. {self._plan.remedy}",
            ) from None
        return str(token.claims.get("email") or token.claims["sub"])

    def _not_granted(self, scope: str) -> KitError:
        return IntegrationError(
            f"The scope {scope} was not granted, so the login cannot be used.",
            f"Check that your plan includes it, and allow it when you are asked. {self._plan.remedy}",
        )


def log_out(plan: Plan) -> bool:
    """Delete the tokens and then revoke them. Says whether there were any."""
    file = LoginFile(plan)
    with suppress(DamagedLoginError):
        if file.read() is None:
            return False
    with file.locked():  # A refresh in progress ends first, so the newest token is the one revoked.
        if (record := file.read_if_sound()) is None:
            file.delete()
            return True
        file.write(record.changed(account="", tokens=None, refusal=None))
    if record.tokens:
        try:
            Issuer(plan, record.issuer, Pool(None)).revoke(record.tokens.refresh, record.client_id)
        except KitError as error:
            raise IntegrationError(
                f"The {plan.name} login is deleted from this machine, but was not revoked. {error.cause}",
                "Disconnect the app in your account's settings.",
            ) from None
    return bool(record.tokens or record.refusal)


def _checked(url: str, variable: str) -> str:
    """An address that may be trusted with a token."""
    with suppress(ValueError):
        parts = urlsplit(url)
        is_private = parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK)
        if is_private and parts.hostname and parts.port != 0 and not (parts.username or parts.query):
            return url.rstrip("/")
    raise InvalidConfigError(
        f"A login cannot use the address in {variable}.",
        "Give an https:// address, or an http:// one on this machine, with no password or query in it.",
    )
