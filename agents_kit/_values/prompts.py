"""What a prompt is given."""

import json
import math
from collections.abc import Generator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    NonNegativeInt,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)
from pydantic_core import to_jsonable_python

from _kit_core.errors import InvalidInputError
from _kit_core.values import Coerced, Items, StrPath, Value, check_json, default, digest, is_stored
from agents_kit._values.knowledge import KnowledgePolicy
from agents_kit._values.schemas import schema_of
from agents_kit._values.serving import Serving
from agents_kit._values.workspaces import Defaults, ToolSelection
from providers_kit import File, Image, RequestOptions, Text, ThinkingLevel, UserMessage
from providers_kit._messages import MAX_IMAGE_DATA
from providers_kit._money import OptionalDollars

MAX_PROMPT_CHARACTERS = 8_000_000
MAX_ATTACHMENTS = 100
_LONGEST_UNPACKED = 4096


def _storable(value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
    if is_stored(info):
        return value
    check_json(value)  # First, since validating makes a copy.
    return validate(value)


Json = Annotated[JsonValue, WrapValidator(_storable)]
Seconds = Annotated[
    PositiveFloat,
    PlainSerializer(lambda seconds: "inf" if seconds == math.inf else seconds, when_used="json"),
]
"""A timeout. JSON has no infinity, so that is stored as text."""


class _Packed(str):
    """A value as its JSON text, which takes as little as a twentieth of the memory."""

    __slots__ = ()


def _pack(value: Any) -> Any:
    if not isinstance(value, dict | list):
        return value
    text = json.dumps(value, separators=(",", ":"))
    return _Packed(text) if len(text) > _LONGEST_UNPACKED else value


def _unpack(value: Any) -> Any:
    return json.loads(value) if isinstance(value, _Packed) else value


class _RunOptions(Defaults):
    context: Coerced[Json, object] = default(None)
    """Any JSON value. It is stored with the run, and handed to its tools, hooks and policy rules."""
    timeout: Seconds | None = None
    """Seconds until the run ends with `DeadlineError`, counted anew when the run is resumed.

    `None` takes the agent's `prompt_timeout`.
    """
    token_budget: PositiveInt | None = None
    """The input and output tokens after which the run ends with `LimitError`. `None` sets no limit."""
    cost_budget: OptionalDollars = Field(default=default(None), exclude_if=lambda budget: budget is None)
    """The US dollars after which the run's next model call is a `LimitError`. `None` sets no limit.

    Delegated tasks count towards it.
    """
    knowledge_budget: NonNegativeInt | None = None
    """The most tokens of passages that are added to the prompt.

    `None` means 3,000, or a quarter of the model's context window if that is less.
    """
    request_options: RequestOptions | None = None
    """Merged over the agent's. Its headers and hooks are not stored, so a resume elsewhere lacks them."""


class RunSettings(_RunOptions):
    """A prompt's own settings, as they are stored. What it leaves open is looked up when the run goes on."""

    context: Annotated[Json, AfterValidator(_pack), PlainSerializer(_unpack)] = None
    """The JSON that the prompt was given as `context`, or `None`."""
    output_schema: dict[str, Any] | None = None
    """The JSON Schema of the prompt's `output_type`, or `None` if the answer is plain text."""
    serving: Serving | None = Field(default=None, exclude_if=lambda serving: serving is None)
    """For the kit's use: the tool results that an evaluation serves. It is `None` in any other run."""

    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        return ((name, _unpack(value)) for name, value in super().__iter__())


# Queued and waiting prompts keep their settings in memory, so a large context is unpacked only for its user.
RunSettings.context = property(  # type: ignore[assignment]
    lambda settings: _unpack(settings.__dict__["context"])
)


class PromptRequest(_RunOptions):
    """The request of `prompt`, `prompt_stream`, `start` and `enqueue`."""

    text: str
    """What the user says, in up to 8,000,000 characters. It may be blank if there is an image or a file."""
    images: Items[Image] = default(())
    """Images to send with the text, up to 24 MB in all."""
    attachments: Coerced[tuple[File | Path, ...], Sequence[File | StrPath]] = default(())
    """Up to 100 files, each a `File` or a path, which is read at once. JSON cannot name a path."""
    idempotency_key: str | None = None
    """A repeat of this key in the same conversation gives the first run, and starts no second one."""
    output_type: Any = None
    """The shape of a structured answer: a type that pydantic can validate, or a JSON Schema.

    The answer is then in `PromptResponse.structured`. `None` asks for plain text.
    """

    @field_validator("attachments", mode="before")
    @classmethod
    def _check_attachments(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, list | tuple):
            raise ValueError("give a list of paths and Files")
        if len(given) > MAX_ATTACHMENTS:
            raise ValueError(f"a prompt may have {MAX_ATTACHMENTS} attachments; ingest more as knowledge")
        if any(isinstance(item, bytes) for item in given):
            raise ValueError("give bytes as File(data=, name=)")
        if any(hasattr(item, "read") for item in given):
            raise ValueError("read an open file or an upload first, and give File(data=, name=)")
        if any(isinstance(item, str) and item.startswith(("http://", "https://")) for item in given):
            raise ValueError("a URL is not fetched; download it, and give File(data=, name=)")
        if info.mode == "json" and not all(isinstance(item, dict) for item in given):
            raise ValueError("JSON may come from a client, so it cannot name a path; give a name and data")
        return tuple(given)

    @field_validator("output_type")
    @classmethod
    def _check_schema(cls, shape: Any) -> Any:
        if isinstance(shape, dict):
            check_json(shape)
        return shape

    @field_validator("request_options")
    @classmethod
    def _as_stored(cls, options: RequestOptions | None) -> RequestOptions | None:
        """Keys that are numbers, as in `logit_bias`, become the text that they are sent as."""
        if options is None:
            return None
        check_json(options.extra_body, exact=False)
        body = to_jsonable_python(options.extra_body)
        check_json(body)
        check_json(options.temperature)
        return options.model_copy(update={"extra_body": body})

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if not self.text.strip() and not self.images and not self.attachments:
            raise ValueError("the text is blank; say something")
        if len(self.text) > MAX_PROMPT_CHARACTERS:
            raise ValueError(f"a prompt may hold {MAX_PROMPT_CHARACTERS:,} characters; ingest long texts")
        if sum(len(image.data) for image in self.images) > MAX_IMAGE_DATA:
            raise ValueError("a prompt may hold 24 MB of images; send fewer or smaller ones")
        return self


def message_of(request: PromptRequest, files: Sequence[File] = ()) -> UserMessage:
    text = (Text(text=request.text),) if request.text.strip() else ()
    return UserMessage(content=(*files, *text, *request.images))


def settings_of(request: PromptRequest) -> RunSettings:
    try:
        schema = None if request.output_type is None else schema_of(request.output_type)
        check_json(schema, exact=False)  # A type's defaults and bounds may be infinite.
    except (ValueError, RecursionError) as error:
        cause = "it nests too deeply; flatten it" if isinstance(error, RecursionError) else error
        raise InvalidInputError(f"Invalid output_type: {cause}.") from None
    options = {name: getattr(request, name) for name in _RunOptions.model_fields}
    return RunSettings(output_schema=schema, **options)


class DefaultsFields(TypedDict, total=False):
    """The fields of `Defaults`, as keywords."""

    model: str | None
    instructions: str | None
    extra_instructions: str | None
    reasoning_effort: ThinkingLevel | None
    knowledge_policy: KnowledgePolicy | None
    tool_selection: ToolSelection | None


class UnkeyedPromptFields(DefaultsFields, total=False):
    """The fields of `PromptRequest`, as keywords, apart from `idempotency_key`."""

    images: Sequence[Image]
    attachments: Sequence[File | StrPath]
    context: Any
    timeout: float | None
    token_budget: int | None
    cost_budget: Decimal | float | None
    knowledge_budget: int | None
    request_options: RequestOptions | None


class PromptFields(UnkeyedPromptFields, total=False):
    """The fields of `PromptRequest`, as keywords."""

    idempotency_key: str | None


class QueuedMessage(Value):
    """A message that waits for its turn. A queued prompt's id is the id that its run will have."""

    id: str
    """What `Conversation.withdraw` takes."""
    kind: Literal["steer", "follow_up", "prompt"]
    """The call that queued it: `steer`, `follow_up`, or `enqueue` for a `"prompt"`."""
    message: UserMessage
    """What will be delivered. Its attachments are only named."""
    settings: RunSettings | None = None
    """The prompt's own settings, or `None` for a steering or follow-up message."""
    starts_run: bool = False
    """Whether a worker or `resume` starts a run for it: a prompt, or a message that found no run."""
    blocked: str | None = None
    """The answer that it will get if `check_input` blocked it, and otherwise `None`.

    If it was blocked, `message` holds only a placeholder.
    """

    @property
    def text(self) -> str:
        """The text of `message`."""
        return self.message.text


def keyed_run_id(conversation_id: str, idempotency_key: str) -> str:
    return f"run_{digest(conversation_id, idempotency_key)}"


def queued_prompt(run_id: str, request: PromptRequest, files: Sequence[File] = ()) -> QueuedMessage:
    """`files` are the request's attachments, once they are read."""
    message, settings = message_of(request, files), settings_of(request)
    return QueuedMessage(id=run_id, kind="prompt", message=message, settings=settings, starts_run=True)
