"""What a model call streams: deltas and retries, then exactly one `Completed`."""

from dataclasses import dataclass

from providers_kit._messages import AssistantMessage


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


@dataclass(frozen=True, slots=True)
class Completed:
    """The whole reply. Only the tool calls in here may run."""

    message: AssistantMessage


StreamEvent = TextDelta | ThinkingDelta | Retrying | Completed
