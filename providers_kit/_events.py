"""What a model call streams: deltas and retries, then exactly one `Completed`."""

from dataclasses import dataclass

from providers_kit._messages import AssistantMessage, Usage


@dataclass(frozen=True, slots=True)
class TextDelta:
    """More text of the reply."""

    text: str


@dataclass(frozen=True, slots=True)
class ThinkingDelta:
    """More of the model's reasoning."""

    text: str


@dataclass(frozen=True, slots=True)
class Retrying:
    """An attempt failed, so its deltas are void. `fallback` names the next model, if it is another one."""

    attempt: int
    delay: float
    reason: str
    fallback: str | None = None
    usage: Usage | None = None
    """What the attempt cost, if it gave a whole reply that could not be used."""


@dataclass(frozen=True, slots=True)
class Completed:
    """The whole reply. Only the tool calls in here may run."""

    message: AssistantMessage


StreamEvent = TextDelta | ThinkingDelta | Retrying | Completed
