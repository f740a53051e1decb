"""The nearest request that a model takes, with a note on each thing that the user would notice.

A history that the model has refused is sent in a plainer form. The store is not changed.
"""

import asyncio
import hashlib
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from providers_kit._json import dumps
from providers_kit._messages import (
    AssistantMessage,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from providers_kit._protocol import ModelRequest, ThinkingLevel
from providers_kit._schemas import with_schema
from providers_kit._tokens import Memo
from providers_kit.models._files import fit_files, has_files
from providers_kit.models._hosted import Recipient, fit_hosted, has_hosted_work, hosted_marks
from providers_kit.models._images import fit_images, has_images
from providers_kit.models._profile import Profile

LEVELS: tuple[ThinkingLevel, ...] = get_args(ThinkingLevel)

_NO_REASONING = "refused some of its earlier reasoning, which is left out"
_LEFT_OUT = "refused an earlier prompt or result, which is left out"
_NO_PAGES = "refused some of its earlier web results, which are left out"
_AS_TEXT = "refused some earlier tool calls, which are retold as text"


@dataclass
class Fitted:
    request: ModelRequest
    profile: Profile
    recipient: Recipient | None = None
    """Set for a request with hosted tools, which decide its wire format."""
    over_responses: bool = False
    """Whether a chat completions server is to be asked over its Responses API."""
    must_call: bool = False
    """Whether the kit has to see to a required tool call, since the model cannot be forced."""
    notes: list[str] = field(default_factory=list)

    def change(self, note: str | None, **fields: Any) -> None:
        self.request = replace(self.request, **fields)
        if note:
            self.notes.append(note)

    def change_options(self, note: str, **fields: Any) -> None:
        self.change(note, options=self.request.options.model_copy(update=fields))


async def fit(request: ModelRequest, profile: Profile, recipient: Recipient | None = None) -> Fitted:
    fitted = Fitted(request, profile, recipient)
    is_plain = not profile.refused_parts and all(_is_plain.each(request.messages))
    if not is_plain:
        await _fit_history(fitted)
    for step in (_fit_level, _fit_wire_format, _fit_options, _fit_schema, _fit_choice):
        step(fitted)
    if not is_plain:
        _fit_hosted(fitted)
    if not profile.takes("repeated_roles"):
        fitted.change(None, messages=merge_roles(fitted.request.messages))
    return fitted


def thinking_mode(request: ModelRequest) -> str:
    """Several things are refused only while a model thinks, which some do by default."""
    return "default" if request.thinking is None else "off" if request.thinking == "off" else "on"


def schema_digest(schema: Mapping[str, Any]) -> str:
    return hashlib.sha256(dumps(dict(schema))).hexdigest()


def demand_for_call(request: ModelRequest) -> UserMessage:
    names = ", ".join(tool.name for tool in request.tools)
    return UserMessage(
        content=(Text(text=f"Do not answer yet. You must first call one of these tools: {names}."),)
    )


@Memo
def _is_plain(message: Message) -> bool:
    """Whether every model takes it as it is. A history of such messages is passed over in one look."""
    if message.role == "assistant":
        return not has_hosted_work([message])
    return all(type(part) is Text for part in message.content)


async def _fit_history(fitted: Fitted) -> None:
    """A refused message is known by its text as it was asked, so it goes before any other change."""
    if fitted.profile.refused_parts:
        messages, notes = without_refused(fitted.request.messages, fitted.profile.refused_parts)
        fitted.change(None, messages=messages)
        fitted.notes += notes
    if has_files(fitted.request.messages):
        fitted.change(
            None, messages=await asyncio.to_thread(fit_files, fitted.request.messages, fitted.profile)
        )
    if has_images(fitted.request.messages):
        messages, notes = await fit_images(fitted.request.messages, fitted.profile)
        fitted.change(None, messages=messages)
        fitted.notes += notes


def _fit_level(fitted: Fitted) -> None:
    asked, profile = fitted.request.thinking, fitted.profile
    if asked is None or profile.takes("level", asked):
        return
    at, high = LEVELS.index(asked), LEVELS.index("high")
    offered = [
        index for index, level in enumerate(LEVELS) if level != "off" and profile.takes("level", level)
    ]
    if offered:
        nearest = LEVELS[min(offered, key=lambda index: (abs(index - at), abs(index - high)))]
        fitted.change(f"does not take the thinking level {asked!r}, so it gets {nearest!r}", thinking=nearest)
    else:
        fitted.change(None if asked == "off" else "takes no thinking level, so none is sent", thinking=None)


def _fit_wire_format(fitted: Fitted) -> None:
    request, profile = fitted.request, fitted.profile
    if fitted.recipient:
        return
    if profile.takes("chat") and (not request.tools or profile.takes("chat_tools", thinking_mode(request))):
        return
    if profile.takes("responses"):
        fitted.over_responses = True
        fitted.notes.append("does not take this request over chat completions, so it goes over Responses")
    else:
        fitted.change("takes tools at this address only without thinking, so that is off", thinking="off")


def _fit_options(fitted: Fitted) -> None:
    options, profile = fitted.request.options, fitted.profile
    if options.temperature is not None and not profile.takes("temperature", thinking_mode(fitted.request)):
        fitted.change_options("does not take a temperature, so none is sent", temperature=None)
    if options.metadata and not profile.takes("metadata"):
        fitted.change_options("does not take metadata, so none is sent", metadata={})
    if options.cache_key and not profile.takes("cache_key"):
        fitted.change_options("does not take a cache key, so none is sent", cache_key=None)
    if options.max_output_tokens and not profile.takes("output_limit"):
        fitted.change_options("does not take an output limit, so none is sent", max_output_tokens=None)
    elif (most := profile.max_output) and (options.max_output_tokens or 0) > most:
        fitted.change_options(f"writes at most {most} tokens, so that is its limit", max_output_tokens=most)
    if fitted.request.system and not profile.takes("system_role"):
        fitted.notes.append("takes no system message, so the instructions are sent as the user's")
    if not profile.takes("summary"):
        fitted.notes.append("does not give summaries of its reasoning, so none is asked for")


def _fit_schema(fitted: Fitted) -> None:
    request, profile = fitted.request, fitted.profile
    if (schema := request.output_schema) is None:
        return
    if not profile.takes("schema", schema_digest(schema)) or (
        request.tools and not profile.takes("schema", "tools")
    ):
        note = "cannot enforce this output schema, so it is asked for in words and checked afterwards"
        fitted.change(note, output_schema=None, system=with_schema(request.system, schema))


def _fit_choice(fitted: Fitted) -> None:
    request = fitted.request
    forced = request.tools and request.tool_choice == "required"
    if forced and not fitted.profile.takes("forced_choice", thinking_mode(request)):
        note = "cannot be forced to call a tool, so the call is asked for in words and checked afterwards"
        fitted.change(note, tool_choice="auto", messages=[*request.messages, demand_for_call(request)])
        fitted.must_call = True


def _fit_hosted(fitted: Fitted) -> None:
    """This comes last, since any other change can part a hosted call from its result."""
    messages, refused = fitted.request.messages, fitted.profile.refused_parts
    if has_hosted_work(messages):
        was_refused = refused and any(hash(mark) in refused for mark in hosted_marks(messages))
        note = _NO_PAGES if was_refused else None
        fitted.change(note, messages=fit_hosted(messages, fitted.recipient, refused))


def signatures_in(messages: Sequence[Message]) -> list[str]:
    parts = (part for message in messages for part in message.content)
    return [part.signature for part in parts if isinstance(part, Thinking | ToolCall) and part.signature]


def past_calls(messages: Sequence[Message]) -> list[str]:
    """The calls before the user last spoke, which the work in hand does not depend on."""
    last = max((at for at, message in enumerate(messages) if isinstance(message, UserMessage)), default=0)
    return [
        _mark(part) for message in messages[:last] for part in message.content if isinstance(part, ToolCall)
    ]


def unanswered(messages: Sequence[Message]) -> list[str]:
    """The prompts and results that the user went on from without a reply: all else was accepted once."""
    return [_whole(messages[at]) for at in _unanswered_at(messages)]


def without_refused(messages: Sequence[Message], refused: Container[int]) -> tuple[list[Message], list[str]]:
    """The messages without what was refused of them, and a note on each kind of change."""
    notes: dict[str, None] = {}
    result: list[Message] = []
    left_out = {at for at in _unanswered_at(messages) if hash(_whole(messages[at])) in refused}
    retold = False
    for at, message in enumerate(messages):
        if at in left_out:
            gap = Text(text="[Left out: the vendor refused this.]")
            message, notes[_LEFT_OUT] = message.model_copy(update={"content": (gap,)}), None
        if isinstance(message, AssistantMessage):
            if any(hash(signature) in refused for signature in signatures_in([message])):
                message, notes[_NO_REASONING] = _unsigned(message), None
            if retold := any(hash(_mark(call)) in refused for call in message.tool_calls):
                message, notes[_AS_TEXT] = _calls_as_text(message), None
        elif retold and isinstance(message, ToolMessage):
            message = UserMessage(content=(Text(text=f"[Result of {message.name}]\n"), *message.content))
        result.append(message)
    return result, list(notes)


def merge_roles(messages: Sequence[Message]) -> list[Message]:
    """Join neighbours of one role, which a run that failed leaves behind and some chat templates refuse."""
    merged: list[Message] = []
    for message in messages:
        if isinstance(message, AssistantMessage) and not (message.text or message.tool_calls):
            continue
        if merged and merged[-1].role == message.role != "tool":
            content = (*merged[-1].content, Text(text="\n\n"), *message.content)
            merged[-1] = merged[-1].model_copy(update={"content": content})
        else:
            merged.append(message)
    return merged


def _unanswered_at(messages: Sequence[Message]) -> list[int]:
    found, user_follows = [], False
    for at in reversed(range(len(messages))):
        role = messages[at].role
        if user_follows and role != "assistant":
            found.append(at)
        user_follows = role == "user" or (user_follows and role == "tool")
    return found


def _whole(message: Message) -> str:
    return f"{message.role} {message.text}"


def _mark(call: ToolCall) -> str:
    """More than its id, which some servers count from zero in every conversation."""
    return f"{call.id} {call.name} {call.arguments}"


def _unsigned(message: AssistantMessage) -> AssistantMessage:
    content = tuple(
        part.model_copy(update={"signature": None}) if isinstance(part, ToolCall) else part
        for part in message.content
        if not isinstance(part, Thinking)
    )
    return message.model_copy(update={"content": content})


def _calls_as_text(message: AssistantMessage) -> AssistantMessage:
    calls = (f"[Called {call.name} with {dumps(call.arguments).decode()}]" for call in message.tool_calls)
    return message.model_copy(update={"content": (Text(text="\n".join([message.text, *calls]).strip()),)})
