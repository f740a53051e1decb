"""A run's events as a chat completion, whole or in chunks."""

import json
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from openai.types import CompletionUsage
from openai.types.chat import ChatCompletion, ChatCompletionChunk, ChatCompletionMessage
from openai.types.chat.chat_completion import Choice
from openai.types.chat.chat_completion_chunk import Choice as ChunkChoice
from openai.types.chat.chat_completion_chunk import ChoiceDelta
from openai.types.completion_usage import CompletionTokensDetails, PromptTokensDetails

from _kit_core.errors import IntegrationError
from agents_kit._values.runs import Failure, PromptResponse, failure_of
from agents_kit.events import Event, MessageEnd, MessageStart, Retry, RunEnd, RunFailed, TextDelta
from agents_kit.service._waits import waiting_notice
from providers_kit import Usage

_FinishReason = Literal["stop", "length", "content_filter"]
_FINISH_REASONS: dict[str | None, _FinishReason] = {
    "length": "length",
    "content_filter": "content_filter",
    "blocked": "content_filter",
}
_BEGUN_AGAIN = failure_of(
    IntegrationError(
        "The model began its reply again with other words, so the text so far is not the answer.",
        "The run goes on, and its answer will be in the conversation.",
    )
)


def error_body(failure: Failure, status: int) -> str:
    """The service's own body, with the fields that OpenAI's clients read."""
    type = "invalid_request_error" if status < 500 else "server_error"
    return json.dumps({"error": {**failure.model_dump(), "type": type, "code": failure.kind, "param": None}})


class _Ending(NamedTuple):
    text: str
    finish_reason: _FinishReason
    is_refusal: bool = False
    """Whether the text stands in for JSON that was asked for, and must not be parsed as that."""

    def fields(self, text: str) -> dict[str, Any]:
        return {"refusal" if self.is_refusal else "content": text}


@dataclass(frozen=True)
class Reply:
    run_id: str
    model: str
    created: int
    wants_json: bool
    on_answer: Callable[[str], Awaitable[None]]
    """Is given all the text, before the client learns that it is whole."""

    async def whole(self, response: PromptResponse) -> ChatCompletion:
        ending = self._ending(response)
        await self.on_answer(ending.text)
        message = ChatCompletionMessage(role="assistant", **ending.fields(ending.text))
        return ChatCompletion(
            object="chat.completion",
            choices=[Choice(index=0, message=message, finish_reason=ending.finish_reason)],
            usage=_usage_of(response.usage),
            **self._head,
        )

    async def chunks(
        self, events: AsyncGenerator[Event, None], with_usage: bool
    ) -> AsyncGenerator[str, None]:
        """The data of each event. A stream that fails ends with an error, and has no finish reason."""
        sent, is_paused = _SentText(), False
        yield self._chunk(role="assistant", content="")
        async with aclosing(events):
            async for event in events:
                match event:
                    case MessageStart() if not is_paused:
                        sent.begin_reply()
                    case MessageEnd(message=message):
                        is_paused = message.role == "assistant" and message.stop_reason == "paused"
                    case TextDelta() if event.text and not self.wants_json:  # JSON is checked first.
                        yield self._chunk(content=sent.add(event.text))
                    case Retry() if sent.reply:
                        yield error_body(_BEGUN_AGAIN, 500)
                        return
                    case RunFailed():
                        yield error_body(event.error, 500)
                    case RunEnd():
                        for chunk in await self._last_chunks(event.response, sent, with_usage):
                            yield chunk

    async def _last_chunks(self, response: PromptResponse, sent: "_SentText", with_usage: bool) -> list[str]:
        ending, chunks = self._ending(response), []
        if ending.text and ending.text != "".join(sent.reply):
            sent.begin_reply()
            chunks.append(self._chunk(**ending.fields(sent.add(ending.text))))
        await self.on_answer("".join(sent.whole))
        chunks.append(self._chunk(ending.finish_reason))
        if with_usage:
            chunks.append(self._dumped([], _usage_of(response.usage)))
        return [*chunks, "[DONE]"]

    def _ending(self, response: PromptResponse) -> _Ending:
        if response.status == "waiting":
            return _Ending(waiting_notice(response.pending), "stop", self.wants_json)
        reason = _FINISH_REASONS.get(response.stop_reason, "stop")
        if self.wants_json and reason != "content_filter":
            return _Ending(json.dumps(response.structured, ensure_ascii=False), reason)
        return _Ending(response.output, reason, self.wants_json)

    def _chunk(self, finish_reason: _FinishReason | None = None, **delta: Any) -> str:
        return self._dumped([ChunkChoice(index=0, delta=ChoiceDelta(**delta), finish_reason=finish_reason)])

    def _dumped(self, choices: list[ChunkChoice], usage: CompletionUsage | None = None) -> str:
        chunk = ChatCompletionChunk(
            object="chat.completion.chunk", choices=choices, usage=usage, **self._head
        )
        return chunk.model_dump_json(exclude_unset=True)

    @property
    def _head(self) -> dict[str, Any]:
        return {"id": f"chatcmpl-{self.run_id}", "created": self.created, "model": self.model}


class _SentText:
    """The replies of one run make up one message, with a blank line between them."""

    def __init__(self) -> None:
        self.whole: list[str] = []
        self.reply: list[str] = []

    def begin_reply(self) -> None:
        self.reply = []

    def add(self, text: str) -> str:
        """Returns what to send for it."""
        self.whole.append(f"\n\n{text}" if self.whole and not self.reply else text)
        self.reply.append(text)
        return self.whole[-1]


def _usage_of(usage: Usage) -> CompletionUsage:
    return CompletionUsage(
        prompt_tokens=usage.input_tokens,
        completion_tokens=usage.output_tokens,
        total_tokens=usage.total_tokens,
        prompt_tokens_details=PromptTokensDetails(cached_tokens=usage.cached_tokens),
        completion_tokens_details=CompletionTokensDetails(reasoning_tokens=usage.reasoning_tokens),
    )
