"""What a model takes. This is the only place that knows models by name."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple, Self

from providers_kit._protocol import ModelInfo

Feature = Literal[
    "cache_key",
    "chat",  # The chat completions format at all.
    "chat_tools",  # Tools over it, by thinking mode.
    "drop_block",  # Claude's setting that skips thinking which is bound to another prefix.
    "encrypted_reasoning",
    "forced_choice",  # By thinking mode.
    "images",
    "large_images",  # Those beyond the size and the formats that every vendor takes.
    "level",  # A thinking level, by its name.
    "max_tokens",  # That name for the output limit, in place of `max_completion_tokens`.
    "metadata",
    "output_format",  # Claude's field for a schema.
    "output_limit",
    "pdf",
    "rebound_thinking",  # Thinking that was signed under another prefix.
    "repeated_roles",
    "responses",
    "schema",  # A native output schema: one by its digest, or any beside "tools".
    "stream_options",
    "summary",
    "system_role",
    "temperature",  # By thinking mode.
    "think_switch",  # Ollama's `think` as true or false, in place of a level.
    "thinking_type",  # One of Claude's, by its name.
]
Lack = Feature | tuple[Feature, str]
"""A feature that a model never takes, or one case of it."""

_MAX_REFUSED_PARTS = 50_000


@dataclass(frozen=True)
class ImageLimits:
    """Sizes are those of the base64 text."""

    side: int
    size: int
    crowd: int
    """With more images than this in a request, each must be small."""
    most: int
    total_size: int


@dataclass(frozen=True)
class Profile:
    """A model is assumed to take everything, until its server or the table below says otherwise."""

    lacks: frozenset[Lack] = frozenset()
    refused_parts: frozenset[int] = frozenset()
    """The hashes of the images, signatures, calls and texts in stored history that this model has refused."""
    max_output: int | None = None
    images: ImageLimits = ImageLimits(65_000, 20_000_000, 500, 500, 45_000_000)
    vendor: str | None = None
    """Who hosts this family, as the catalogue names them."""
    window: int | None = None
    """For a member of the family that the catalogue does not have yet."""

    def takes(self, feature: Feature, case: str = "") -> bool:
        return feature not in self.lacks and (feature, case) not in self.lacks

    def without(self, *lacks: Lack) -> Self:
        return replace(self, lacks=self.lacks.union(lacks)) if lacks else self

    def refusing(self, parts: Iterable[str]) -> Self:
        return replace(self, refused_parts=self.refused_parts.union(map(hash, parts)))

    def joined(self, other: "Profile") -> Self:
        """This with what `other` has learned. A forgotten part costs only one more refusal."""
        kept = self.refused_parts if len(self.refused_parts) < _MAX_REFUSED_PARTS else frozenset()
        return replace(
            self,
            lacks=self.lacks | other.lacks,
            refused_parts=kept | other.refused_parts,
            max_output=min(filter(None, (self.max_output, other.max_output)), default=None),
        )


class Report(NamedTuple):
    """What a server's own models API says about one model."""

    info: ModelInfo
    takes: Mapping[Lack, bool] = {}
    max_output: int | None = None


CLAUDE_IMAGES = ImageLimits(8000, 5_000_000, 20, 100, 28_000_000)
_ADAPTIVE: Lack = ("thinking_type", "adaptive")
_READS_PDF = r".*claude|(.*/)?(gpt-(4o|4\.|[5-9]|\d\d\b(?!-turbo))|chatgpt-|o\d|gemini-)"

# The first match counts.
_FAMILIES = {
    r"claude": Profile(vendor="anthropic", window=200_000, images=CLAUDE_IMAGES),
    r"^(gpt-\d|chatgpt-|o\d)": Profile(vendor="openai"),
    r"^gemini-": Profile(
        vendor="google",
        window=1_048_576,
        images=replace(Profile.images, size=7_000_000, total_size=18_000_000),
    ),
    r"^deepseek-(chat|reasoner|flash|pro|v\d)": Profile(vendor="deepseek"),
    r"^grok-": Profile(vendor="x-ai"),
}
# Every match counts. A rule belongs here only if no refusal could teach it, or if it is about a past model.
_RULES: dict[str, Profile] = {
    r"^(?!.*claude)|claude-(3|[a-z]+-4(-[015])?(-\d{8}|-latest|@|$))": Profile().without(_ADAPTIVE),
    r"claude-(3|[a-z]+-4(-[01])?(-\d{8}|-latest|@|$))": Profile().without("output_format"),
    r"claude-3-[a-z]": Profile(max_output=4096),
    r"claude-[a-z]+-4-6": Profile().without(("level", "xhigh")),
    r"^(gpt-[34]|chatgpt-)": Profile().without("level", "encrypted_reasoning"),
    r"^(gpt-([5-9]|\d\d\b(?!-turbo))|o\d)": Profile().without("max_tokens"),
    # Other servers may drop a PDF without a word.
    rf"^(?!{_READS_PDF})": Profile().without("pdf"),
    r"gpt-?oss": Profile().without("think_switch"),
}


def profile_of(model: str, report: Report | None = None) -> Profile:
    """What the name tells, corrected by what the server reports."""
    profile = _profile_by_name(model)
    if report is None:
        return profile
    refused = {lack for lack, taken in report.takes.items() if not taken}
    return replace(
        profile,
        lacks=profile.lacks.difference(report.takes) | refused,
        max_output=report.max_output or profile.max_output,
    )


@lru_cache(maxsize=256)
def _profile_by_name(model: str) -> Profile:
    profile = next((it for pattern, it in _FAMILIES.items() if re.search(pattern, model)), Profile())
    for pattern, rule in _RULES.items():
        if re.search(pattern, model):
            profile = profile.joined(rule)
    return profile


def catalogued_window(model: str, base_url: str, vendor: str | None) -> int | None:
    """The model's window at that address, or else at its vendor's, from the catalogue inside genai-prices.

    The first call is slow, and blocks.
    """
    from genai_prices.data_snapshot import get_snapshot

    for provider_id, url in [(None, base_url), *([(vendor, None)] if vendor else [])]:
        with suppress(LookupError):
            if window := get_snapshot().find_provider_model(model, None, provider_id, url)[1].context_window:
                return window
    return None
