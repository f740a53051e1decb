"""Ids are a kind and 32 hex digits, so they are safe in keys, paths and URLs."""

import hashlib
import secrets


def new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(16)}"


def digest(*parts: str) -> str:
    """32 hex digits that stand for any texts, such as a user's name for something, inside a key."""
    return hashlib.sha256("\0".join(parts).encode("utf-8", "surrogatepass")).hexdigest()[:32]
