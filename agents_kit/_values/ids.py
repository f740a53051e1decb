"""Ids are a kind and 32 hex digits, so they are safe in keys, paths and URLs."""

import hashlib
import re
import secrets
import time

from _kit_core.errors import NotFoundError

_ID = re.compile(r"[a-z]+_[0-9a-f]{32}")


def new_id(kind: str) -> str:
    """A fresh id. It starts with the time, so listings in id order are in order of creation."""
    return f"{kind}_{time.time_ns() // 1000:014x}{secrets.token_hex(9)}"


def checked_id(kind: str, id: str) -> str:
    """A caller's id, once it is known to be fit for a key."""
    if not (isinstance(id, str) and id.startswith(f"{kind}_") and _ID.fullmatch(id)):
        raise NotFoundError(f"No {kind} has the id {id!r:.80}. Pass an `id`, which looks like {kind}_0a1b...")
    return id


def digest(*parts: str) -> str:
    """32 hex digits that stand for any texts, such as a user's name for something, inside a key."""
    return hashlib.sha256("\0".join(parts).encode("utf-8", "surrogatepass")).hexdigest()[:32]
