"""What a refusal teaches about a model. Vendors often change their rules, but name the cause."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from providers_kit._protocol import ModelRequest
from providers_kit.models._files import files_in, mark_of
from providers_kit.models._fitting import (
    LEVELS,
    Fitted,
    past_calls,
    schema_digest,
    signatures_in,
    thinking_mode,
    unanswered,
)
from providers_kit.models._hosted import hosted_marks
from providers_kit.models._images import earlier_images, has_images, unreadable
from providers_kit.models._profile import Feature, Lack, Profile

_NOT_TAKEN = (
    r"support|deprecated|unrecogni[sz]ed|unknown|unexpected|invalid|not (allowed|permitted|available|enabled)"
    r"|unavailable|only|can ?not|can't|must be|mandatory|incompatible|no longer"
)
_NO_SUCH_FIELD = (
    r"unrecogni[sz]ed|(unknown|unsupported|unexpected) (param|field|name|arg|key)|extra inputs"
    r"|not support (thinking|reasoning|(the )?(effort )?parameter)\b(?! level)"
)
_NO_VISION = (
    r"not support (\w+ )?(image|vision|multi)|required for image input|unknown variant `image"
    r"|image(_url| inputs?|s) (is|are) (not|only) supported|not a multi-?modal|that support image"
)
_FILTERED = (
    r"content.?(exists|filter|policy|management)|flagged|inappropriate content|invalid_prompt|bio_policy"
)
_HOSTED_WORK = (
    r"search.result|fetch_tool_result|server_tool_use|web_search_call|encrypted_index|citation|container"
    r"|\b(srvtoolu|ws)_"
)
_OUT_OF_RANGE = r"below|above|range|between|(less|greater) than|at (most|least)|[<>]"


@dataclass(frozen=True)
class Refusal:
    status: int
    words: str
    """In lower case, with the code and the parameter that the server gave."""
    asked: ModelRequest
    sent: Fitted
    over_chat: bool

    def says(self, pattern: str) -> bool:
        return re.search(pattern, self.words) is not None

    def rules_out(self, pattern: str) -> bool:
        return self.says(pattern) and self.says(_NOT_TAKEN)

    def lack(self, *lacks: Lack) -> Profile:
        return self.sent.profile.without(*lacks)

    def lack_in_this_mode(self, feature: Feature) -> Profile:
        always = self.says(rf"deprecated|for this model|{_NO_SUCH_FIELD}") and not self.says(
            "thinking|reasoning"
        )
        return self.lack(feature if always else (feature, thinking_mode(self.sent.request)))


async def lesson_of(refusal: Refusal) -> Profile | None:
    """The profile with the first new thing that the refusal shows, or `None` if it shows none."""
    known, shows_images = refusal.sent.profile, has_images(refusal.sent.request.messages)
    without_hosted = known.refusing(hosted_marks(refusal.sent.request.messages))
    if without_hosted != known and (refusal.status == 413 or refusal.says(_HOSTED_WORK)):
        return without_hosted
    pdfs = files_in(refusal.sent.request.messages)
    as_text = known.refusing(map(mark_of, pdfs))
    if pdfs and (refusal.status == 413 or refusal.says(r"pdf|file|document|image|content.?(part|type)|mime")):
        is_the_type = refusal.says(r"not support|unsupported|supported values|unknown variant|part type")
        return refusal.lack("pdf") if is_the_type else as_text
    if shows_images and (refusal.status == 413 or refusal.says(r"image|vision|multi-?modal|base64")):
        return _first_new(await _about_images(refusal), known)
    if refusal.status == 413:
        return None
    without_unanswered = known.refusing(unanswered(refusal.asked.messages))
    if refusal.says(_FILTERED):
        return _first_new([without_unanswered, without_hosted], known)
    if lesson := _first_new((rule(refusal) for rule in _RULES), known):
        return lesson
    if refusal.status not in (400, 422) or refusal.says("policy"):
        return None
    # The words name nothing, as in "invalid argument", so suspect what this model has never accepted.
    about_images = await _about_images(refusal) if shows_images else ()
    return _first_new([as_text, *about_images, without_hosted, without_unanswered], known)


def _first_new(lessons: Iterable[Profile | None], known: Profile) -> Profile | None:
    return next((lesson for lesson in lessons if lesson and lesson != known), None)


async def _about_images(refusal: Refusal) -> list[Profile]:
    """From the smallest loss to the largest."""
    profile, earlier = refusal.sent.profile, earlier_images(refusal.asked.messages)
    if refusal.says(_NO_VISION) and not refusal.says(r"format|media.type|mime"):
        return [refusal.lack("images")] if earlier else []
    lessons = [profile.refusing(image.data for image in await unreadable(earlier))]
    if refusal.status == 413 or refusal.says(
        r"dimension|size|large|exceed|pixel|format|media.type|mime|animated"
    ):
        lessons.append(refusal.lack("large_images"))
    return [*lessons, profile.refusing(image.data for image in earlier)]


def _wire_format(refusal: Refusal) -> Profile | None:
    if refusal.sent.over_responses and refusal.status in (404, 405) and refusal.sent.profile.takes("chat"):
        return refusal.lack("responses")  # A gateway that passes on only chat completions.
    if not (
        refusal.over_chat
        and refusal.says(r"v1/responses|responses (api|endpoint)|not supported .*chat[/ ]completions")
    ):
        return None
    if refusal.sent.request.tools and refusal.says("tool"):
        return refusal.lack(("chat_tools", thinking_mode(refusal.sent.request)))
    return refusal.lack("chat")


def _reasoning(refusal: Refusal) -> Profile | None:
    """Claude can skip just the blocks that it no longer takes. Failing that, all that was sent stays out."""
    profile = refusal.sent.profile
    if not profile.takes("rebound_thinking") and refusal.says(r"block_binding|beta"):
        if not refusal.says("signature"):
            return refusal.lack("drop_block")
    elif refusal.says("bound to a different") and profile.takes("rebound_thinking"):
        return refusal.lack("rebound_thinking")
    if refusal.says(r"signature|thinking`? block|redacted_thinking|`thinking`\.|encrypted.content|\brs_"):
        if refusal.says(r"encrypted content is not supported"):
            return refusal.lack("encrypted_reasoning")
        return profile.refusing(signatures_in(refusal.sent.request.messages))
    return None


def _forced_choice(refusal: Refusal) -> Profile | None:
    if refusal.sent.request.tool_choice == "required" and refusal.says(
        r"tool.?choice|forced (tool|function)"
    ):
        return refusal.lack_in_this_mode("forced_choice")
    return None


def _temperature(refusal: Refusal) -> Profile | None:
    # A value out of range is the caller's mistake, and says nothing of the next one.
    named = refusal.rules_out(r"\btemperature\b") and not refusal.says(_OUT_OF_RANGE)
    sent = refusal.sent.request.options.temperature is not None
    return refusal.lack_in_this_mode("temperature") if named and sent else None


def _plain_field(refusal: Refusal) -> Profile | None:
    request = refusal.sent.request
    fields: list[tuple[Feature, object, str]] = [
        ("metadata", request.options.metadata, r"metadata"),
        ("cache_key", request.options.cache_key, r"prompt_cache_key"),
        ("summary", request.thinking, r"summar(y|ies|ized)|thinking\S*\.display"),
        ("max_tokens", request.options.max_output_tokens, r"max_tokens.*max_completion_tokens"),
        (
            "system_role",
            refusal.over_chat,
            r"role.*'system'|system (role|message|prompt)|developer instruction",
        ),
    ]
    named: list[Lack] = [feature for feature, sent, pattern in fields if sent and refusal.rules_out(pattern)]
    if refusal.says(r"stream_options|include_usage"):
        named.append("stream_options")
    return refusal.lack(*named)


def _output_limit(refusal: Refusal) -> Profile | None:
    if not refusal.says(r"max_(completion_|output_)?tokens"):
        return None
    found = re.search(
        r"> (\d+), which is the max|at most (\d+)|\[1, (\d+)\]|or equal to `?(\d+)", refusal.words
    )
    return replace(refusal.sent.profile, max_output=int(found[found.lastindex or 0])) if found else None


def _schema(refusal: Refusal) -> Profile | None:
    request = refusal.sent.request
    names_it = refusal.says(
        r"schema|response.?(format|mime)|(output(_config)?|text)[._]format|output format|structured output"
        r"|json mode|grammar|union types|optional parameters"
    )
    if request.output_schema is None or not names_it or refusal.says(r"input_schema|schema for function"):
        return None
    if refusal.says(r"invalid schema|too (many|complex|large)") or not refusal.says(_NOT_TAKEN):
        return refusal.lack(("schema", schema_digest(request.output_schema)))
    return refusal.lack(("schema", "tools") if request.tools and refusal.says("tool|function") else "schema")


def _thinking_type(refusal: Refusal) -> Profile | None:
    """Claude's `disabled` gives way to `between_tools`, and that to the lowest effort."""
    found = re.search(
        r"thinking\.type\W+(disabled|between_tools|enabled|adaptive)|(adaptive thinking|'between_tools')",
        refusal.words,
    )
    if not found or not refusal.says(f"{_NOT_TAKEN}|not match"):
        return None
    kind, profile = found[1] or found[2].split()[0].strip("'"), refusal.sent.profile
    if kind == "between_tools" or (kind == "disabled" and not profile.takes("thinking_type", kind)):
        return refusal.lack(("thinking_type", "between_tools"), ("level", "off"), ("level", "minimal"))
    return refusal.lack(("thinking_type", kind))


def _level(refusal: Refusal) -> Profile | None:
    if (level := refusal.sent.request.thinking) is None:
        return None
    listed = re.search(r"(?:supported|valid|allowed) (?:values|levels)(.*)", refusal.words)
    offered = set(re.findall(r"[a-z]+", listed[1].replace("none", "off"))) if listed else set()
    if level not in offered and offered.intersection(LEVELS):
        return refusal.lack(*(("level", other) for other in LEVELS if other not in offered))
    if not refusal.rules_out(r"effort|\bthink(ing)?\b|thinking_|\breasoning\b"):
        return None
    names_value = refusal.says(rf"\b({level}|none)\b")
    return refusal.lack("level" if refusal.says(_NO_SUCH_FIELD) and not names_value else ("level", level))


def _history(refusal: Refusal) -> Profile | None:
    """The last resort, for a history that another vendor, or a run that failed, has left."""
    profile = refusal.sent.profile
    if refusal.says(r"alternat|consecutive|successive") and profile.takes("repeated_roles"):
        return refusal.lack("repeated_roles")
    if refusal.says(r"tool[ _](call|use|result|output)|function.(call|response)|role 'tool'|alternat"):
        return profile.refusing(past_calls(refusal.asked.messages))
    return None


# A refusal may name several things, as in "thinking mode does not support this tool_choice".
_RULES: tuple[Callable[[Refusal], Profile | None], ...] = (
    _wire_format,
    _reasoning,
    _forced_choice,
    _temperature,
    _output_limit,
    _plain_field,
    _schema,
    _thinking_type,
    _level,
    _history,
)
