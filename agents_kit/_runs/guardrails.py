"""The hooks that see a user's text before it is stored, and a model's before it leaves. All fail closed."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal

from _kit_core.errors import IntegrationError, InvalidConfigError, InvalidInputError
from agents_kit._runs.deps import with_deps
from agents_kit._runs.env import RunEnv
from agents_kit._values.decisions import Decision, Deny, Submit
from agents_kit._values.policy import Block, Replace, RunContext
from agents_kit._values.prompts import PromptRequest, QueuedMessage, message_of, queued_prompt
from agents_kit.journal._records import ToolFinished
from providers_kit import AssistantMessage, File, Text, Thinking, ToolCall, Usage, UserMessage
from providers_kit._messages import AssistantPart, texts_and_hosted

_PARAGRAPH_START = re.compile(r"(?<=\n\n)(?=[^\n])")
_WITHHELD = UserMessage(content=(Text(text="(This message was blocked.)"),))
_NO_SUMMARY = "(The summary of some messages was blocked.)"


class Guardrails:
    def __init__(self, env: RunEnv, context: RunContext) -> None:
        self._env, self._context = env, context

    async def prompt(self, run_id: str, request: PromptRequest) -> QueuedMessage:
        """A prompt as it is stored: after `check_input`, and then `before_run`."""
        text = await self._check("check_input", request.text)
        if isinstance(text, Block):
            return _blocked(queued_prompt(run_id, request), text)
        files = await self.files(request.attachments) if request.attachments else []
        if isinstance(files, Block):
            return _blocked(queued_prompt(run_id, request), files)
        if hook := self._env.config.hooks.before_run:
            changed = await self._env.threads.call(hook, self._context, text)
            text = text if changed is None else changed
        if text is not request.text:
            request = PromptRequest(**{**dict(request), "text": text})
        return queued_prompt(run_id, request, files)

    async def files(self, attachments: Sequence[File | Path]) -> list[File] | Block:
        from agents_kit._runs.attachments import read_attachments

        return await read_attachments(attachments, self._context.conversation_id, self.text)

    async def text(self, text: str) -> str | Block:
        return await self._check("check_input", text)

    async def message(self, item: QueuedMessage) -> QueuedMessage:
        """A blocked one never steers: its answer comes when the work in progress is done."""
        text = await self._check("check_input", item.text)
        if isinstance(text, Block):
            return _blocked(item.model_copy(update={"kind": "follow_up"}), text)
        return item.model_copy(update={"message": message_of(PromptRequest(text=text))})

    async def decision(self, decision: Decision) -> Decision:
        """A blocked answer is refused, and its question stays open. A denial stands without its reason."""
        if isinstance(decision, Submit):
            return Submit(await _each_text(decision.content, self._answer))
        if isinstance(decision, Deny) and decision.reason:
            reason = await self._check("check_input", decision.reason)
            return Deny(None if isinstance(reason, Block) else reason)
        return decision

    async def reply(self, reply: AssistantMessage) -> AssistantMessage:
        """Reasoning is kept only if both it and the text pass unchanged, since it often repeats the text."""
        text = await self._check("check_output", reply.text)
        if isinstance(text, Block):
            return blocked_reply(text.message, reply.model, reply.usage)
        if text != reply.text:
            calls = (part for part in reply.content if isinstance(part, ToolCall))
            parts = _around_hosted(reply, text) if reply.hosted else [Text(text=text)]
            return reply.model_copy(update={"content": (*parts, *calls), "origin": None})
        kept = [
            part
            for part in reply.content
            if not isinstance(part, Thinking) or await self._check("check_output", part.text) == part.text
        ]
        return reply.model_copy(update={"content": tuple(kept)})

    async def last_result(self, finished: ToolFinished) -> ToolFinished:
        """A result that ends the run is its output."""
        text = await self._check("check_output", finished.result.text)
        if text == finished.result.text:
            return finished
        blocked = text.message if isinstance(text, Block) else None
        result = finished.result.model_copy(update={"content": (Text(text=blocked or str(text)),)})
        return finished.model_copy(update={"result": result, "blocked": blocked})

    async def summary(self, text: str, previous: str) -> str:
        """A blocked one gives way to a note, since a conversation that cannot be compacted cannot go on."""
        checked = await self._check("check_output", text)
        if isinstance(checked, Block):
            return previous if previous.endswith(_NO_SUMMARY) else f"{previous}\n\n{_NO_SUMMARY}".strip()
        return checked

    async def summary_instructions(self, text: str) -> str:
        return await self._unless_blocked(text, "The instructions were blocked", "Give others.")

    async def _answer(self, text: str) -> str:
        return await self._unless_blocked(text, "The answer was blocked", "Submit another.")

    async def _unless_blocked(self, text: str, cause: str, remedy: str) -> str:
        if isinstance(checked := await self._check("check_input", text), Block):
            raise InvalidInputError(f"{cause}: {checked.message}", remedy)
        return checked

    async def _check(self, name: Literal["check_input", "check_output"], text: str) -> str | Block:
        if not (hook := getattr(self._env.config.hooks, name)) or not text.strip():
            return text
        try:
            verdict = await self._env.threads.call(hook, self._context, text)
        except Exception as error:  # Its message may quote the text, and errors are stored.
            raise IntegrationError(
                f"The {name} hook raised {type(error).__name__}, so the text was withheld.",
                "Mend the hook, then try again.",
            ) from error
        if not isinstance(verdict, Replace | Block | None):
            raise InvalidConfigError(
                f"The {name} hook returned a {type(verdict).__name__}, so the text was withheld.",
                "Return None, Replace(text) or Block(message).",
            )
        return verdict.text if isinstance(verdict, Replace) else verdict or text


@asynccontextmanager
async def at_the_door(env: RunEnv, known: RunContext) -> AsyncIterator[Guardrails]:
    """For text that arrives outside any execution, whose hooks need deps of their own."""
    hooks = env.config.hooks
    async with (
        with_deps(env, known) if hooks.check_input or hooks.before_run else nullcontext(known) as ready
    ):
        yield Guardrails(env, ready)


def blocked_reply(message: str, model: str = "", usage: Usage | None = None) -> AssistantMessage:
    return AssistantMessage(content=(Text(text=message),), model=model, stop_reason="blocked", usage=usage)


def _around_hosted(reply: AssistantMessage, replacement: str) -> list[AssistantPart]:
    """Put a replacement where the reply's texts stood, so that a remark does not become part of the answer.

    From the last text to the first, each gets as many paragraphs as it had. The first gets all that remain.
    """
    items, paragraphs = texts_and_hosted(reply), _PARAGRAPH_START.split(replacement)
    first = next(index for index, item in enumerate(items) if isinstance(item, str) and item.strip())
    parts: list[AssistantPart] = []
    for index, item in reversed(list(enumerate(items))):
        if not isinstance(item, str):
            # Hosted work stays on record. Its vendor would not take it back apart from what it led to.
            parts.append(item.model_copy(update={"opaque": None}))
        elif paragraphs and item.strip():
            start = 0 if index == first else -len(_PARAGRAPH_START.split(item.lstrip("\n")))
            parts.append(Text(text="".join(paragraphs[start:])))
            del paragraphs[start:]
    return parts[::-1]


def _blocked(item: QueuedMessage, block: Block) -> QueuedMessage:
    return item.model_copy(update={"message": _WITHHELD, "blocked": block.message})


async def _each_text(value: Any, check: Callable[[str], Awaitable[str]]) -> Any:
    if isinstance(value, dict):
        return {key: await _each_text(item, check) for key, item in value.items()}
    if isinstance(value, list):
        return [await _each_text(item, check) for item in value]
    return await check(value) if isinstance(value, str) else value
