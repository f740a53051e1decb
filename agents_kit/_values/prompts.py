"""What a prompt is given."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import AfterValidator, JsonValue, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from _kit_core.values import Value
from agents_kit._schemas import schema_of
from agents_kit._values.workspaces import Defaults
from agents_kit.knowledge._values import KnowledgePolicy
from agents_kit.tools._selection import ToolSelection
from providers_kit import Image, RequestOptions, Text, ThinkingLevel, UserMessage

MAX_PROMPT_CHARACTERS = 8_000_000


def _storable(value: JsonValue) -> JsonValue:
    json.dumps(value, allow_nan=False, ensure_ascii=False).encode()  # NaN and lone surrogates raise.
    return value


Json = Annotated[JsonValue, AfterValidator(_storable)]


class _RunOptions(Defaults):
    context: Json = None
    """Stored with the run, and handed to its tools, hooks and policy rules."""
    timeout: PositiveFloat | None = None
    """Seconds until the run ends with `DeadlineError`. It starts anew when the run is resumed."""
    token_budget: PositiveInt | None = None
    """The input and output tokens that the run may use in all."""
    knowledge_budget: NonNegativeInt | None = None
    """The tokens of passages that may be added to the prompt."""
    request_options: RequestOptions | None = None


class RunSettings(_RunOptions):
    """A prompt's own settings, as they are stored. What it leaves open is looked up when the run goes on."""

    output_schema: dict[str, Any] | None = None


class PromptRequest(_RunOptions):
    """The request of `prompt`, `prompt_stream`, `start` and `enqueue`."""

    text: str
    images: tuple[Image, ...] = ()
    idempotency_key: str | None = None
    """A repeat in the same conversation gives the first run, not a second."""
    output_type: Any = None
    """A pydantic model, another type that pydantic can validate, or a JSON Schema."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if not self.text.strip() and not self.images:
            raise ValueError("the text is blank; say something")
        if len(self.text) + sum(len(image.data) for image in self.images) > MAX_PROMPT_CHARACTERS:
            raise ValueError(f"a prompt may hold {MAX_PROMPT_CHARACTERS:,} characters; ingest long texts")
        return self

    def _message(self) -> UserMessage:
        text = (Text(text=self.text),) if self.text.strip() else ()
        return UserMessage(content=(*text, *self.images))

    def _settings(self) -> RunSettings:
        schema = None if self.output_type is None else schema_of(self.output_type)
        return RunSettings(
            output_schema=schema, **{name: getattr(self, name) for name in _RunOptions.model_fields}
        )


class DefaultsFields(TypedDict, total=False):
    """The fields of `Defaults`, as keywords."""

    model: str | None
    instructions: str | None
    reasoning_effort: ThinkingLevel | None
    knowledge_policy: KnowledgePolicy | None
    tool_selection: ToolSelection | None


class PromptFields(DefaultsFields, total=False):
    """The fields of `PromptRequest`, as keywords."""

    images: Sequence[Image]
    idempotency_key: str | None
    context: Any
    timeout: float | None
    token_budget: int | None
    knowledge_budget: int | None
    request_options: RequestOptions | None


class QueuedMessage(Value):
    """A message that waits for its turn. A queued prompt's id is the id that its run will have."""

    id: str
    kind: Literal["steer", "follow_up", "prompt"]
    message: UserMessage
    settings: RunSettings | None = None
    starts_run: bool = False
    """Whether a worker or `resume` starts a run for it: a prompt, or a message that found no run."""

    @property
    def text(self) -> str:
        return self.message.text
