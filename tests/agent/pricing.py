"""Replies that cost exactly a dollar from `openai/m`, and ten from `openai/dear`."""

from agents_kit import Price
from providers_kit import AssistantMessage, Text, Usage

MILLION = Usage(output_tokens=1_000_000)
PRICES = {"openai/m": Price(input=1, output=1), "openai/dear": Price(input=10, output=10)}
PRICED = {"model": "openai/m", "prices": PRICES}


def dollar(*parts):
    content = [Text(text=part) if isinstance(part, str) else part for part in parts or ["Done."]]
    return AssistantMessage(content=content, usage=MILLION)
