"""Starting a conversation from an existing history. It is stored as runs that have ended, so nothing runs."""

import asyncio
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import accumulate
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from _kit_core.errors import InvalidInputError, KitError, LimitError
from _kit_core.values import describe_faults, new_id
from agents_kit._runs.env import RunEnv
from agents_kit._runs.guardrails import Guardrails, at_the_door
from agents_kit._store.agent_store import AgentStore
from agents_kit._store.importing import entries_of
from agents_kit._store.journal import Journal
from agents_kit._values.conversations import NewConversation
from agents_kit._values.policy import Block, RunContext
from agents_kit.journal._importing import check_history, invalid
from providers_kit import File, Message, Text, UserMessage

MAX_MESSAGES = 100_000
OPENING = "(The conversation begins.)"
"""Stands before an assistant's greeting, since models want a user to speak first."""


async def from_history(
    env: RunEnv,
    store: AgentStore,
    workspace_id: str,
    request: NewConversation,
    history: object,
    *,
    from_client: bool = False,
) -> Journal:
    """A client may have written the replies too, so `check_input` sees all. A blocked turn is left out."""
    id, messages = new_id("conversation"), await asyncio.to_thread(_parsed, history)
    checks = env.config.hooks.check_input is not None
    said = [(index, it) for index, it in enumerate(messages) if it.role == "user" or (checks and from_client)]
    due = [(index, it) for index, it in said if checks or (it.role == "user" and it.files)]
    blocked: set[int] = set()
    if due:
        workspace = await store.workspaces.load(workspace_id)
        known = RunContext(
            run_id=None, conversation_id=id, workspace=workspace, context=None, user=request.user
        )
        async with at_the_door(env, known) as guardrails:
            for index, message in due:
                screened = await _screened(guardrails, index, message)
                if not isinstance(screened, Block):
                    messages[index] = screened
                elif from_client:
                    blocked.add(index)
                else:  # The replies after it may well repeat it.
                    raise invalid(index, f"was blocked ({screened.message})", "Leave it out.")
    entries = await asyncio.to_thread(entries_of, id, _without_turns(messages, blocked))
    return await store.new_conversation(workspace_id, request, id=id, entries=entries)


def _without_turns(messages: list[Message], blocked: set[int]) -> list[Message]:
    turns = list(accumulate(message.role == "user" for message in messages))
    dropped = {turns[index] for index in blocked}
    return [message for message, turn in zip(messages, turns, strict=True) if turn not in dropped]


def _parsed(history: object) -> list[Message]:
    if isinstance(history, str):
        history = _items_of(history)
    if not isinstance(history, Iterable) or isinstance(history, Mapping | bytes):
        raise InvalidInputError(
            f"Invalid history: it is a {type(history).__name__}.", "Give a list of messages, or their JSON."
        )
    messages: list[Message] = []
    for index, item in enumerate(history):
        if index == MAX_MESSAGES:
            raise LimitError(f"The history has over {MAX_MESSAGES:,} messages.", "Leave out its start.")
        messages.append(_message(index, item))
    check_history(messages)
    return messages


def _items_of(text: str) -> Any:
    """Those of a JSON array, or the lines of JSONL."""
    if not (text := text.lstrip("\ufeff").strip()).startswith("["):
        return [line for line in text.split("\n") if line.strip()]
    try:
        return from_json(text)
    except (ValueError, TypeError) as error:
        raise InvalidInputError(f"Invalid history: it is not JSON ({error}).", "Mend it.") from None


def _message(index: int, item: object) -> Message:
    try:
        fields = from_json(item) if isinstance(item, str) else item
    except (ValueError, TypeError) as error:
        raise invalid(index, f"is not JSON ({error})") from None
    if isinstance(fields, Mapping):
        if fields.get("role") in ("system", "developer"):
            raise invalid(index, "is a system message", "Give its text as instructions=.")
        if fields.get("tool_calls") or "tool_call_id" in fields:
            raise invalid(
                index,
                "has a tool call or result in OpenAI's form",
                "Give those as ToolCall and ToolMessage from providers_kit, or leave them out.",
            )
        if isinstance(fields.get("content"), str):
            fields = {**fields, "content": [Text(text=fields["content"])]}
    try:
        return _adapter().validate_python(fields)
    except ValidationError as error:
        raise invalid(index, f"is not a message ({describe_faults(error):.300})") from None


async def _screened(guardrails: Guardrails, index: int, message: Message) -> Message | Block:
    text = await guardrails.text(message.text)
    if not isinstance(message, UserMessage):  # From a client, it holds nothing but text.
        return text if isinstance(text, Block) else message.model_copy(update={"content": (Text(text=text),)})
    try:
        files = await guardrails.files(message.files) if message.files and not isinstance(text, Block) else []
    except KitError as error:
        raise type(error)(f"In messages[{index}]: {error.cause}", error.remedy) from error.__cause__
    for verdict in (text, files):
        if isinstance(verdict, Block):
            return verdict
    assert isinstance(text, str) and isinstance(files, list)
    read = iter(files)
    content = [next(read) if isinstance(part, File) else part for part in message.content]
    if text != message.text:
        content = [*(part for part in content if not isinstance(part, Text)), Text(text=text)]
    return UserMessage(content=content)


@cache
def _adapter() -> TypeAdapter[Message]:
    return TypeAdapter(Message)
