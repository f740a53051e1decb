"""The body of a request, and what is taken from it.

The package's own request types are `TypedDict`s for senders, whose lists pydantic would check only lazily.
"""

import json
from collections.abc import Sequence
from itertools import groupby
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field, PositiveInt, field_validator

from _kit_core.errors import InvalidInputError
from _kit_core.values import digest
from agents_kit._values.prompts import PromptRequest
from agents_kit._values.schemas import schema_of
from agents_kit._values.workspaces import Name
from agents_kit.service._files import from_base64, from_url
from agents_kit.service._openai._schemas import check_cost
from agents_kit.service._values import Caller
from providers_kit import AssistantMessage, File, Message, RequestOptions, Text, UserMessage


class _TextPart(BaseModel):
    type: Literal["text"]
    text: str


class _RefusalPart(BaseModel):
    type: Literal["refusal"]
    text: str = Field(alias="refusal")


class _ImageUrl(BaseModel):
    url: str


class _ImagePart(BaseModel):
    type: Literal["image_url"]
    image_url: _ImageUrl

    def read(self) -> File:
        return from_url(self.image_url.url, None)


class _FileData(BaseModel):
    file_data: str
    filename: str | None = None


class _FilePart(BaseModel):
    type: Literal["file"]
    file: _FileData

    def read(self) -> File:
        data, name = self.file.file_data, self.file.filename
        is_url = data.startswith(("data:", "http:", "https:"))
        return from_url(data, name) if is_url else from_base64(data, name, None)


_Part = Annotated[_TextPart | _RefusalPart | _ImagePart | _FilePart, Field(discriminator="type")]


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: list[_Part] = []
    refusal: str | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, content: object) -> object:
        return [{"type": "text", "text": content or ""}] if isinstance(content, str | None) else content

    @property
    def text(self) -> str:
        texts = [part.text for part in self.content if isinstance(part, _TextPart | _RefusalPart)]
        return "\n".join([*texts, self.refusal or ""]).strip()

    @property
    def files(self) -> list[_ImagePart | _FilePart]:
        parts = self.content if self.role == "user" else []
        return [part for part in parts if isinstance(part, _ImagePart | _FilePart)]


class Turn(NamedTuple):
    """What one side said before the other spoke."""

    role: str
    text: str
    files: Sequence[_ImagePart | _FilePart] = ()

    def message(self) -> Message:
        text = [Text(text=self.text)] if self.text else []
        if self.role == "assistant":
            return AssistantMessage(content=text)
        return UserMessage(content=[*(part.read() for part in self.files), *text])


def digest_of(turns: Sequence[Turn]) -> str:
    return digest(json.dumps([[it.role, it.text, [part.model_dump() for part in it.files]] for it in turns]))


class _JsonSchema(BaseModel):
    definition: dict[str, Any] = Field(default={"type": "object"}, alias="schema")


class _ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """A request for a chat completion. Other fields, `model` and `tools` among them, are ignored."""

    messages: list[_Message]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    response_format: _ResponseFormat | None = None
    n: Literal[1] | None = None
    tool_choice: str | dict[str, Any] | None = None
    user: Name | Literal[""] | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None

    def turns(self) -> list[Turn]:
        """Only the user and assistant text. The last turn is the prompt."""
        said = [it for it in self.messages if it.role in ("user", "assistant") and (it.text or it.files)]
        turns = [_joined(role, list(group)) for role, group in groupby(said, lambda it: it.role)]
        last = next((it for it in reversed(self.messages) if it.role not in ("system", "developer")), None)
        if not (said and said[-1] is last and last.role == "user"):
            raise InvalidInputError(
                "The last message must be the user's, and must not be empty.",
                "The agent runs its own tools, and takes no tool result or start of an answer.",
            )
        return turns

    def owner(self, caller: Caller) -> str | None:
        return caller.user or self.user or None

    def prompt(self, turn: Turn, caller: Caller) -> PromptRequest:
        if self.tool_choice not in (None, "auto", "none"):
            raise InvalidInputError(
                "The agent runs its own tools, and cannot be made to call the client's.",
                "Leave out tool_choice.",
            )
        schema = self._output_schema()
        if schema and caller.user is not None:
            check_cost(schema)
        return PromptRequest(
            text=turn.text,
            attachments=[part.read() for part in turn.files],
            context={"channel": "openai", "user": self.owner(caller), "thread": None},
            output_type=schema,
            **(self._trusted_settings() if caller.user is None else {}),
        )

    def _output_schema(self) -> dict[str, Any] | None:
        wanted = self.response_format
        if wanted is None or wanted.type == "text":
            return None
        if wanted.type == "json_schema" and wanted.json_schema is None:
            raise InvalidInputError("response_format.json_schema is missing.", "Give its name and schema.")
        return schema_of((wanted.json_schema or _JsonSchema()).definition)

    def _trusted_settings(self) -> dict[str, Any]:
        system = "\n\n".join(it.text for it in self.messages if it.role in ("system", "developer"))
        most = self.max_completion_tokens or self.max_tokens
        options = RequestOptions(temperature=self.temperature, max_output_tokens=most)
        return {
            "extra_instructions": system or None,
            "request_options": options if most or self.temperature is not None else None,
        }


def _joined(role: str, messages: Sequence[_Message]) -> Turn:
    text = "\n\n".join(it.text for it in messages if it.text)
    return Turn(role, text, [part for it in messages for part in it.files])
