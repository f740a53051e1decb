"""Metadata as the tags that an index can filter on."""

import json
from collections.abc import Mapping
from typing import Any

from agents_kit._values.ids import digest


def tags_of(metadata: Mapping[str, Any]) -> list[list[str]]:
    """For each key, a tag for its value, or for each item of a list."""
    return [
        [_tag(key, item) for item in (value if isinstance(value, list) else [value])]
        for key, value in metadata.items()
    ]


def _tag(key: str, value: Any) -> str:
    whole = isinstance(value, float) and value.is_integer()
    return digest(key, json.dumps(int(value) if whole else value, sort_keys=True))
