"""How a writer names the keys that it has changed. No I/O.

A notice only says where to look. What is found there decides, so a lost one costs time and no more.
"""

from collections.abc import Collection
from hashlib import blake2b
from typing import Final

QUIET: Final = 1.0
"""Seconds for which a writer that found no listener sends nothing. A new listener polls for twice as long."""
MAX_KEYS: Final = 300
"""The topics of this many keys fit the 8,000 bytes of a PostgreSQL notification."""
EVERYTHING: Final = "*"


def notice_of(keys: Collection[str]) -> str:
    """The topics of keys and of their prefixes of two parts, with spaces between."""
    if len(keys) > MAX_KEYS:
        return EVERYTHING
    prefixes = {"/".join(key.split("/", 2)[:2]) + "/" for key in keys}
    return " ".join(map(topic_of, prefixes.union(keys)))


def topic_of(key: str) -> str:
    """A digest, since a key may hold users' text."""
    return blake2b(key.encode(), digest_size=6).hexdigest()
