"""Phrases that the Markdown export and the HTML displays share."""

import json
from collections.abc import Iterable
from decimal import Decimal

from agents_kit._values.conversations import AuditEntry
from agents_kit._values.knowledge import KnowledgeHit
from providers_kit import HostedResult, Usage

_VERBS = {
    "allow": "allowed by",
    "deny": "denied by",
    "escalate": "asked by",
    "submit": "answered by",
    "dismiss": "dismissed by",
}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def describe_usage(usage: Usage) -> str:
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    cost = f", {describe_cost(usage.cost)}" if usage.cost else ""
    searches = f", {usage.web_searches:,} web search{'es' * (usage.web_searches > 1)}"
    web = searches if usage.web_searches else ""
    return f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out{web}{cost}"


def visible_json(value: object) -> str:
    """JSON on one line, with the characters that would not show escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(letter if letter.isprintable() else json.dumps(letter)[1:-1] for letter in text)


def describe_hosted_error(result: HostedResult) -> str:
    return f"{result.name} failed: {result.error}"


def describe_cost(cost: Decimal) -> str:
    """Cents, or as many more places as show two digits."""
    return f"${cost:,.{max(2, 1 - cost.adjusted()) if cost else 2}f}"


def describe_decision(entry: AuditEntry) -> str:
    reason = f": {entry.reason}" if entry.reason and entry.decision != "escalate" else ""
    return f"{_VERBS[entry.decision]} {entry.by}{reason}"


def describe_rulings(entries: Iterable[AuditEntry]) -> list[str]:
    """The decisions on a call that a person or a rule made. The defaults go without saying."""
    return [describe_decision(entry) for entry in entries if entry.by != "default"]


def describe_source(hit: KnowledgeHit) -> str:
    return f"{hit.source_id}, {hit.location}" if hit.location else hit.source_id


def describe_call(name: str, arguments: dict[str, object]) -> str:
    pairs = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    return f"{name}({', '.join(pairs)})"
