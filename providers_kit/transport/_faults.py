"""Turns what servers say when they fail into typed errors, and retries those that may pass."""

import asyncio
import math
import random
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from _kit_core.errors import (
    ContextOverflowError,
    IntegrationError,
    InvalidConfigError,
    KitError,
    NotFoundError,
    UnsupportedError,
)
from providers_kit._config import TransportConfig
from providers_kit._messages import Usage

_QUOTA = (
    r"insufficient[_ ](quota|balance|credits|funds)|exceeded your current quota|credit balance"
    r"|billing_(error|hard_limit|not_active)|spending limit|usage[_ ]limits?[_ ]reached"
    r"|quota[_ ](is |has been )?(exceeded|exhausted)|out of credits|sharing_usage_limit_exceeded"
)
_OVERFLOW = (
    r"context[_ ](length|window)[_ ]exceeded|maximum (context|prompt|model) length"
    r"|(prompt|input) (is )?too long|maximum input length"
    r"|exceeds? (the )?(\w+'s )?(available |maximum |max )?context|input token count.*exceeds"
    r"|reduce the length of the (messages|input)|request_too_large|max_tokens_per_request"
    r"|greater than the context length|too large (to process|for model)|exceeded model token limit"
    r"|context length of only|must have less than \d+ tokens|batch size.*(maximum|larger)"
)
_WINDOW = (
    r"maximum (?:context|prompt|model) length (?:is|of) \(?(\d+)|> (\d+) maximum|\d+ \+ \d+ > (\d+)"
    r"|tokens allowed \((\d+)|n_ctx\W+(\d+)|context (?:size|length|window) (?:\(|of (?:only )?)(\d+)"
    r"|configured limit of (\d+)"
)
_UNSUPPORTED = {
    r"n[o']t support (tools|function)|tool (use|calling) is not supported|enable-auto-tool-choice": (
        "Choose a model that has tools, or offer none (ToolSelection.NONE); knowledge works without them."
    ),
    r"not support thinking": "Choose a model that thinks, or leave the thinking level unset.",
    r"not support (image|vision)|required for image input": "Choose a model that reads images.",
    r"not support (chat|generate|embeddings)": "Choose a model that is made for this use.",
}
_STATUS_OF_KIND = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "subscription_sharing_invalid_user": 401,
    "subscription_sharing_unsupported_capability": 400,
    "subscription_sharing_user_not_eligible": 403,
}
# The codes of requests that would fail again, such as `bio_policy`, `invalid_prompt` and `image_too_large`.
_FINAL_CODE = r"policy|violation|content_filter|image|^invalid_|^unsupported_|_mismatch$"
# Local servers answer 500 to some requests that they can never take.
_MISFILED = r"image input is not supported|image: unknown format|failed to (decode|load) image|must alternate"


class TransientError(IntegrationError):
    """An attempt failed in a way that another may not. It becomes `final` when the retries run out."""

    def __init__(
        self,
        reason: str,
        remedy: str = "Try again later.",
        *,
        wait: float | None = None,
        final: type[KitError] = IntegrationError,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(f"{reason}.", remedy)
        self.reason = reason
        self.wait = wait
        self.usage = usage
        self._final = final

    def after(self, attempts: int) -> KitError:
        """The error to raise when no retry is left."""
        return self._final(
            self.cause, f"{self.remedy} ({attempts} attempts)" if attempts > 1 else self.remedy
        )


class ReportedError(Exception):
    """A failure as the server put it, in an error response or, with no status, inside a stream."""

    def __init__(
        self,
        body: Any,
        status: int | None = None,
        wait: float | None = None,
        *,
        should_retry: bool | None = None,
    ) -> None:
        super().__init__()
        self.body = body
        self.status = status or _implied_status(body)
        if self.status == 500 and re.search(_MISFILED, self.words.lower()):
            self.status = 400
        self.in_stream = status is None
        self.wait = _retry_delay(body) if wait is None else wait
        self._should_retry = should_retry

    @property
    def words(self) -> str:
        return _message(self.body)

    @property
    def details(self) -> str:
        """The words, with the fields that name the cause and what a gateway quotes from behind it."""
        error = _error_object(self.body)
        quoted = error["metadata"].get("raw") if isinstance(error.get("metadata"), dict) else None
        return " ".join(str(it) for it in (self.words, error.get("param"), error.get("code"), quoted) if it)[
            :4000
        ]

    def classify(self, cause: str, *, key_remedy: str, missing_remedy: str) -> KitError:
        """The typed error for this failure. `cause` already quotes the server, without credentials."""
        text, status = str(self.body)[:4000].lower(), self.status
        # Gemini words its per-minute limit as a quota, but then says when to come back.
        if status == 402 or (re.search(_QUOTA, text) and not re.search(r"retry in|retrydelay", text)):
            return IntegrationError(f"{cause}.", "The quota is used up: add credit, or use another model.")
        if status in (401, 403) or re.search(r"api key not valid|(invalid|incorrect)[_ ]api[_ ]key", text):
            return InvalidConfigError(f"{cause}.", key_remedy)
        if status == 413 or (status != 429 and re.search(_OVERFLOW, text)):
            found = re.search(_WINDOW, re.sub(r"(?<=\d),(?=\d{3})", "", text))
            window = int(found[found.lastindex or 0]) if found else None
            return ContextOverflowError(
                f"{cause}.", "Shorten the input, or use a larger window.", window=window
            )
        for pattern, remedy in _UNSUPPORTED.items():
            if re.search(pattern, text):
                return UnsupportedError(f"{cause}.", remedy)
        passing = status in (408, 409, 429) or status >= 500
        if self._should_retry or (passing and self._should_retry is None):
            return TransientError(cause, wait=self.wait)
        if passing:
            return IntegrationError(f"{cause}. The server says that the same request would fail again.")
        if status == 404 or re.search(r"model_not_found|model not (exist|found)", text):
            return NotFoundError(f"{cause}.", missing_remedy)
        if status < 400:
            return InvalidConfigError(f"{cause}.", "Redirects are not followed: give the final address.")
        return IntegrationError(f"{cause}.", "Correct the request or its options.")


def _message(body: Any) -> str:
    if isinstance(body, list) and body:
        return _message(body[0])
    if isinstance(body, dict):
        for key in ("error", "message", "detail"):
            if body.get(key):
                return _message(body[key])
    return str(body)


def _error_object(body: Any) -> dict[str, Any]:
    body = body[0] if isinstance(body, list) and body else body
    error = body.get("error") if isinstance(body, dict) else None
    return error if isinstance(error, dict) else body if isinstance(body, dict) else {}


def _retry_delay(body: Any) -> float | None:
    """The wait in Google's `RetryInfo`, which comes in the body and not as a header."""
    found = re.search(r"retry_?[dD]elay\W+(\d{1,9}(?:\.\d+)?)s", str(_error_object(body).get("details")))
    return float(found[1]) if found else None


def _implied_status(body: Any) -> int:
    """The status that an error inside a stream would have had. One of unknown kind is the server's fault."""
    for value in map(_error_object(body).get, ("code", "status", "type")):
        if isinstance(value, int) and 400 <= value < 600:
            return value
        if isinstance(value, str) and value in _STATUS_OF_KIND:
            return _STATUS_OF_KIND[value]
        if isinstance(value, str) and re.search(_FINAL_CODE, value):
            return 400
    return 500


T = TypeVar("T")


def billed(error: KitError, usage: Usage | None) -> KitError:
    """The error, marked with the tokens of a whole reply that could not be used."""
    vars(error)["usage"] = usage
    return error


def usage_of(error: Exception) -> Usage | None:
    usage = getattr(error, "usage", None)
    return usage if isinstance(usage, Usage) else None


def delay_after(attempt: int, fault: TransientError, config: TransportConfig) -> float:
    """How long to wait after a failed attempt, counted from 1."""
    if fault.wait is not None:
        return min(fault.wait, config.max_retry_delay)
    backoff = config.retry_delay * 2.0 ** min(attempt - 1, 32)
    return min(backoff, config.max_retry_delay) * random.uniform(0.75, 1)


async def with_retries(attempt: Callable[[], Awaitable[T]], config: TransportConfig) -> T:
    attempts = 1
    while True:
        try:
            return await attempt()
        except TransientError as fault:
            if attempts > config.max_retries:
                raise fault.after(attempts) from None
            await asyncio.sleep(delay_after(attempts, fault, config))
            attempts += 1


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The wait that a response asks for, given in milliseconds, in seconds or as a date."""
    from email.utils import mktime_tz, parsedate_tz

    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "")
        try:
            date = parsedate_tz(value)
            seconds = mktime_tz(date) - time.time() if date else float(value) * scale
        except (ValueError, OverflowError):
            continue
        if math.isfinite(seconds):
            return max(seconds, 0)
    return None
