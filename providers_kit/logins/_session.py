"""A stored login in use: it gives each request a fresh access token."""

import asyncio
import logging
from collections.abc import Callable

from _kit_core.errors import InvalidConfigError
from _kit_core.threads import Threads
from providers_kit._vendors import VENDORS
from providers_kit.logins._file import LoginFile, Record, Tokens
from providers_kit.logins._plans import Plan
from providers_kit.transport._pool import Pool

_REMEMBERED_TOKENS = 32
_UNKNOWN_CLIENT = "invalid_client"
# Any other refusal may be the issuer's own fault, so it leaves the tokens in place.
_FINAL_REFUSALS = (
    _UNKNOWN_CLIENT,
    "invalid_grant",
    "invalid_refresh_token",
    "refresh_token_expired",
    "refresh_token_invalidated",
    "refresh_token_reused",
    "token_expired",
)

logger = logging.getLogger("agents_kit.providers")


def tokens_for(plan: Plan, record: Record | None, api: str) -> Tokens:
    """The tokens for the API at this address. The error says why there are none."""
    if record and record.refusal:
        raise InvalidConfigError(
            f"The {plan.name} login has expired or was revoked ({record.refusal}).", plan.remedy
        )
    if not (record and record.tokens):
        raise InvalidConfigError(f"You are not logged in to {plan.name}.", plan.remedy)
    if record.api != api.rstrip("/"):
        raise _wrong_address(plan, record)
    return record.tokens


def _wrong_address(plan: Plan, record: Record) -> InvalidConfigError:
    return InvalidConfigError(
        f"The {plan.name} login is for {record.api}, and is sent to no other address.",
        f"Correct {VENDORS[plan.name].url_variables[0]}. Or log in for that address. {plan.remedy}",
    )


class Session:
    """The file is read for every request, so a login, logout or refresh elsewhere counts at once."""

    def __init__(self, plan: Plan, api: str, pool: Pool) -> None:
        self.remedy = plan.remedy
        self.why_unused: str | None = None
        self._plan, self._api, self._pool = plan, api, pool
        self._file = LoginFile(plan)
        self._seen: tuple[str, ...] = ()
        # No daemons: a refresh that has begun is stored, even if its caller or the program ends meanwhile.
        self._threads = Threads("agents-kit-login", daemon=False)

    def secrets(self) -> tuple[str, ...]:
        return self._seen

    async def token(self, *, refused: str | None = None) -> str | None:
        record = await asyncio.to_thread(self._file.read)
        if VENDORS[self._plan.name].key_variables and not self._is_for_this_api(record):
            self._note_unused(record)
            return None  # The server may need no key. If it does, the error names the key and the login.
        self.why_unused = None
        tokens = tokens_for(self._plan, record, self._api)
        self._remember(tokens)
        if tokens.are_due or tokens.access == refused:
            abandoned = False
            try:
                tokens = await self._threads.run(self._refresh, tokens, lambda: abandoned)
            finally:
                abandoned = True
            self._remember(tokens)
        return tokens.access

    def _is_for_this_api(self, record: Record | None) -> bool:
        return bool(record and record.api == self._api.rstrip("/") and (record.tokens or record.refusal))

    def _note_unused(self, record: Record | None) -> None:
        reason = str(_wrong_address(self._plan, record)) if record and record.tokens else None
        if reason and reason != self.why_unused:
            logger.warning("Requests go without your login. %s", reason)
        self.why_unused = reason

    def _remember(self, tokens: Tokens) -> None:
        self._seen = tuple(dict.fromkeys((tokens.access, tokens.refresh, *self._seen)))[:_REMEMBERED_TOKENS]

    def _refresh(self, stale: Tokens, is_abandoned: Callable[[], bool]) -> Tokens:
        """A refresh token works once, so only the first to take the lock may send it. This blocks."""
        with self._file.locked(gives_up=is_abandoned):
            record = self._file.read()
            tokens = tokens_for(self._plan, record, self._api)
            if record and (tokens == stale or tokens.are_due):
                self._file.write(record)  # A disk that cannot take the new token must not cost the old one.
                record = self._store_refreshed(record, tokens)
            return tokens_for(self._plan, record, self._api)

    def _store_refreshed(self, record: Record, old: Tokens) -> Record:
        from providers_kit.logins._issuer import Issuer, RefusedError, no_usable_token

        try:
            renewal = Issuer(self._plan, record.issuer, self._pool).renew(old.refresh, record.client_id)
        except RefusedError as error:
            if error.code not in _FINAL_REFUSALS:
                raise
            client_id = None if error.code == _UNKNOWN_CLIENT else record.client_id
            self._file.write(record := record.changed(tokens=None, refusal=error.code, client_id=client_id))
            return record
        self._file.write(record := record.changed(tokens=renewal.applied_to(old)))
        if not renewal.access_token:
            raise no_usable_token(record.issuer)
        return record
