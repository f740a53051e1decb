"""Credentials: the service's bearer token, and hiding them all in text. Line numbers stay as they were."""

import os
import re
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

from _kit_core.errors import InvalidConfigError
from _kit_core.folders import STORED_TOKEN_PREFIX

MARKER = "[REDACTED]"
MIN_SECRET_LENGTH = 8
"""A shorter secret is usually a placeholder, such as `ollama`, and hiding it would garble ordinary text."""

# Each shape is a literal, which a substring search finds far faster than a pattern could, and the
# pattern of what follows it. Possessive or bounded repeats keep every match linear.
_TOKENS = {
    "sk-": r"[\w-]{20,}+",
    "sk_": r"(?:live|test)_[A-Za-z0-9]{16,}+",
    "rk_": r"(?:live|test)_[A-Za-z0-9]{16,}+",
    "AKIA": r"[A-Z0-9]{16}\b",
    "ASIA": r"[A-Z0-9]{16}\b",
    "AIza": r"[\w-]{35,}+",
    "ya29.": r"[\w-]{30,}+",
    "github_pat_": r"\w{22,}+",
    "glpat-": r"[\w-]{20,}+",
    "xox": r"[abeprs]-[A-Za-z0-9-]{10,}+",
    "xai-": r"[A-Za-z0-9]{32,}+",
    "gsk_": r"[A-Za-z0-9]{32,}+",
    "hf_": r"[A-Za-z0-9]{30,}+",
    "npm_": r"[A-Za-z0-9]{36,}+",
    "pypi-AgE": r"[\w-]{30,}+",
    STORED_TOKEN_PREFIX: r"[!#-~]{8,}+",
    "eyJ": r"(?<!-eyJ)[\w-]{8,}+\.eyJ[\w-]{4,}+\.[\w-]{8,}+",
    **{f"gh{kind}_": r"[A-Za-z0-9]{30,}+" for kind in "pousr"},
}
# Here the literal and the group `label` stay, and only the group `value` is hidden.
_AWS_SECRET = r"(?P<label>[\"' ]{0,9}[=:][\"' ]{0,9})(?P<value>[A-Za-z0-9/+]{40,}+)"
_LABELLED = {
    "://": r"(?P<label>[^\s:/@]{0,128}+:)(?![$<{*]|%[s(]|pass(?:word)?@)(?P<value>[^\s/@\"'`]{1,256}+)(?=@)",
    "Bearer ": r"(?P<label>)(?=[\w.~+/-]{0,64}\d)(?P<value>[\w.~+/-]{20,}+=*)",
    "Authorization: Basic ": r"(?P<label>)(?P<value>[A-Za-z0-9+/]{12,}+=*)",
    "secret_access_key": _AWS_SECRET,
    "SECRET_ACCESS_KEY": _AWS_SECRET,
    "SecretAccessKey": _AWS_SECRET,
}
_SECRET_NAME = r"(?i)KEY|TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|(?:^|_)(?:AUTH|PASS|PAT|DSN)$|_PWD$"
_PRIVATE_KEY = r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----)((?:[^-]|-(?!----)){1,16384}+)"
_KEY_LINE = r"(?m)[A-Za-z0-9+/]{16,}+=*|^[ \t]*+[A-Za-z0-9+/]++=*(?=\r?$)|(?<=\\n)[A-Za-z0-9+/]++=*(?=\\n)"


def redact(text: str, secrets: Collection[str]) -> str:
    """Replace the given secrets, and whatever has the shape of a known credential, by `MARKER`."""
    if len(text) < MIN_SECRET_LENGTH:
        return text
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= MIN_SECRET_LENGTH and secret in text:
            text = text.replace(secret, MARKER + "\n" * secret.count("\n"))
    if "PRIVATE KEY" in text:
        text = re.sub(_PRIVATE_KEY, _hide_key, text)
    for literal in _TOKENS:
        if literal in text:
            text = _token(literal).sub(_hide_token, text)
    for literal, rest in _LABELLED.items():
        if literal in text:
            text = re.sub(literal + rest, rf"{literal}\g<label>{MARKER}", text)
    return text


def redactor(secrets: Callable[[], Collection[str]]) -> Callable[[str], str]:
    """`redact` for secrets that may change, as a key does that is fetched on first use."""
    return lambda text: redact(text, secrets())


def is_secret_variable(name: str, value: str) -> bool:
    """Whether an environment variable looks as if it held a credential."""
    return bool(re.search(_SECRET_NAME, name)) or redact(value, ()) != value


def overwrites_secret(before: str, after: str, hide: Callable[[str], str]) -> bool:
    """Whether a file that changes from `before` to `after` gains a marker and loses a hidden value."""
    if MARKER not in after:
        return False

    def marked_lines(text: str) -> set[str]:
        return {line for line in text.splitlines() if MARKER in line}

    def hidden_values(text: str) -> int:
        return hide(text).count(MARKER) - text.count(MARKER)

    gains_marker = after.count(MARKER) > before.count(MARKER) or marked_lines(after) - marked_lines(before)
    return bool(gains_marker) and hidden_values(after) < hidden_values(before)


@cache
def _token(literal: str) -> re.Pattern[str]:
    """A token starts a word, though it may follow an escaped line break or a colour code."""
    start = re.escape(literal)
    boundary = rf"(?:(?<!\w{start})|(?<=\\[nrt]{start})|(?<=[\d\[]m{start}))"
    return re.compile(start + boundary + _TOKENS[literal], re.ASCII)


def _hide_token(match: re.Match[str]) -> str:
    is_phrase = re.fullmatch(r"(?:[a-z]{1,15}+[-_]++)++[a-z]{0,15}\d?", match[0])  # sk-learn-is-not-a-key
    return match[0] if is_phrase else MARKER


def _hide_key(match: re.Match[str]) -> str:
    header, body = match.groups()
    # Code that only names the header is followed by no key.
    if not re.search(r"[A-Za-z0-9+/]{40}|\A(?:\s|\\n)++[A-Za-z0-9+/]{8}", body):
        return match[0]
    return header + re.sub(_KEY_LINE, MARKER, body)


_VARIABLE = "AGENTS_KIT_TOKEN"


def service_token(given: str | None) -> str:
    token = os.environ.get(_VARIABLE, "") if given is None else given
    if not isinstance(token, str) or not token.strip():
        raise InvalidConfigError(
            "The service needs a bearer token.", f"Set one: export {_VARIABLE}=$(openssl rand -hex 16)"
        )
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise InvalidConfigError("The token cannot go in a header.", "Use printable ASCII without spaces.")
    return token.strip()


def redacted_json(value: Any, hide: Callable[[str], str]) -> Any:
    """A JSON value whose texts, keys included, have all passed through `hide`."""
    if isinstance(value, dict):
        return {hide(name): redacted_json(item, hide) for name, item in value.items()}
    if isinstance(value, list):
        return [redacted_json(item, hide) for item in value]
    return hide(value) if isinstance(value, str) else value
