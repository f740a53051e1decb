"""One call of a model: what its request holds, how its window is shared out, and the checks on its reply."""

import asyncio
import copy
import json
import secrets
from collections.abc import Callable, Container
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from _kit_core.errors import ContextOverflowError, KitError, LimitError, ProtocolError
from _kit_core.values import check_json
from agents_kit._calling.context import ToolContext
from agents_kit._calling.tool import Tool
from agents_kit._runs.execution import Execution
from agents_kit._runs.metering import Meter
from agents_kit._runs.setup import Setup
from agents_kit._store.paths import read_back
from agents_kit._telemetry import traced
from agents_kit._values.policy import Action, Rule, Verdict, judge
from agents_kit._values.tool_results import ToolError, ToolResult, result_of
from agents_kit.config import CompactionConfig, CustomAgentConfig
from agents_kit.journal._records import ToolFinished
from agents_kit.journal._steps import READ_OUTPUT, clip
from providers_kit import (
    AssistantMessage,
    Completed,
    File,
    HostedDelta,
    HostedResult,
    Image,
    ModelInfo,
    ModelRequest,
    ProviderBackend,
    RequestOptions,
    Retrying,
    StreamEvent,
    ToolCall,
    ToolSpec,
    Usage,
    estimate_tokens,
)
from providers_kit._protocol import MAX_REPLY_CHARACTERS
from providers_kit.transport._faults import usage_of

_FILE_TAGS = frozenset({"read", "write", "shell", "mcp"})


def system_prompt(setup: Setup) -> str:
    """Instructions, the workspace, what tools such as skills add, and the form of the answer."""
    sections = [setup.instructions]
    context = setup.workspace.context
    # Paths are of no use to other tools, and have led a small model to repeat a call.
    if context.cwd and any(tool.tags & _FILE_TAGS for tool in setup.tools.values()):
        read_only = context.sandbox == "read_only"
        roots = (
            f"{root.path} (read-only)" if read_only or root.access == "read_only" else str(root.path)
            for root in context.roots
        )
        sections.append(f"Working directory: {context.cwd}\nWorkspace folders: {', '.join(roots)}")
    sections += dict.fromkeys(tool.instructions for tool in setup.tools.values())
    if (schema := setup.settings.output_schema) is not None and native_schema(setup) is None:
        sections.append(f"Give your final answer as JSON alone, meeting this schema:\n{json.dumps(schema)}")
    return "\n\n".join(filter(None, sections))


def native_schema(setup: Setup) -> dict[str, Any] | None:
    """The output schema, if it is one that providers take: vendors accept only an object at the root."""
    schema = setup.settings.output_schema
    return schema if schema and schema.get("type") == "object" else None


def request_options(agent: RequestOptions, setup: Setup, policy: tuple[Rule, ...]) -> RequestOptions:
    """The prompt's options over the agent's, less the fallback models that policy would not let through."""
    changes: dict[str, Any] = {}
    for name, value in setup.settings.request_options or ():
        if value not in (None, ()):
            changes[name] = {**getattr(agent, name), **value} if isinstance(value, dict) else value
    fallbacks = changes.get("fallback_models", agent.fallback_models)
    verdicts = ((model, model_verdict(policy, setup, model)) for model in fallbacks)
    changes["fallback_models"] = tuple(
        model for model, verdict in verdicts if not verdict or verdict.effect == "allow"
    )
    for name in ("extra_body", "metadata"):  # A later change in place must not reach an earlier request.
        value = changes.get(name, getattr(agent, name))
        changes[name] = copy.deepcopy(value) if value else {}
    return agent.model_copy(update=changes)


def model_verdict(policy: tuple[Rule, ...], setup: Setup, model: str) -> Verdict | None:
    if not policy:
        return None
    action = Action(
        kind="model", name=model, workspace=setup.workspace, context=setup.context, user=setup.user
    )
    return judge(policy, action)


_ASSUMED_WINDOW = 128_000
_SMALLEST_GUESS = 2048


@dataclass(frozen=True)
class Window:
    """Sizes in tokens. Each share is at most a quarter of the window, which suits small local models."""

    size: int
    config: CompactionConfig

    @property
    def usable(self) -> int:
        return self.size - self._share(self.config.reserve_tokens)

    @property
    def keep(self) -> int:
        return self._share(self.config.keep_recent_tokens)

    @property
    def result_limit(self) -> int:
        return self._share(self.config.max_tool_result_tokens)

    @property
    def summary_limit(self) -> int:
        return self._share(self.config.reserve_tokens) * 2 // 3 + 1

    @property
    def passages(self) -> int:
        return self._share(3000)

    def _share(self, tokens: int) -> int:
        return max(1, min(tokens, self.size // 4))


class Windows:
    """The window of each model: as configured or reported, and lower once an overflow has shown it to be."""

    def __init__(self, config: CustomAgentConfig) -> None:
        self.configured = config.context_window
        self._config = config
        self._learned: dict[str, int] = {}

    def of(self, model: ModelInfo) -> Window:
        size = self.configured or model.context_window or _ASSUMED_WINDOW
        return Window(min(size, self._learned.get(model.selector, size)), self._config.compaction)

    def learn(self, model: ModelInfo, error: ContextOverflowError, refused: ModelRequest) -> None:
        parts = (part for message in refused.messages for part in message.content)
        if error.window is None and any(isinstance(part, Image | File) for part in parts):
            return  # The limit may be one of bytes, which says nothing of other conversations.
        guess = max(_SMALLEST_GUESS, estimate_tokens(refused) * 3 // 4)
        self._learned[model.selector] = min(self.of(model).size, error.window or guess)


Listener = Callable[[StreamEvent], object]
_MOST_CHARACTERS_PER_TOKEN = 16


class _HostedWork:
    """The hosted calls that an attempt has finished. Their vendor bills them even if the reply breaks off."""

    def __init__(self) -> None:
        self._names: list[str] = []

    def note(self, delta: HostedDelta) -> None:
        if isinstance(delta.part, HostedResult) and not delta.part.error:
            self._names.append(delta.part.name)

    def settle(self, reported: Usage | None) -> Usage | None:
        """The usage of an attempt that failed. The count then starts again, for the next attempt."""
        names, self._names = self._names, []
        if not names or (reported and (reported.web_searches or reported.web_fetches)):
            return reported
        seen = Usage(web_searches=names.count("web_search"), web_fetches=names.count("web_fetch"))
        return reported + seen if reported else seen


@traced("chat", lambda provider, request, *_: (request,))
async def ask_model(
    provider: ProviderBackend,
    request: ModelRequest,
    on_event: Listener,
    meter: Meter | None = None,
    token_budget: int | None = None,
) -> AssistantMessage:
    """One call, each attempt of which is charged to `meter` at the price of the model that made it."""
    model, reply, size = request.model, None, 0
    most, limit = _longest_reply(token_budget)
    work = _HostedWork()
    try:
        async with aclosing(provider.stream(request)) as stream:
            async for event in stream:
                if isinstance(event, Completed):
                    reply = event.message
                elif isinstance(event, Retrying):
                    await _retry(replace(event, usage=work.settle(event.usage)), model, on_event, meter)
                    model, size = event.fallback or model, 0
                elif isinstance(event, HostedDelta):
                    work.note(event)
                    on_event(event)
                elif (size := size + (len(event.text) or 1)) > most:
                    raise LimitError(
                        f"The reply of {request.model} passed the limit of {limit}, and was cut off.",
                        "Set max_output_tokens, or ask for less at a time.",
                    )
                else:
                    on_event(event)
        if reply is None:
            raise ProtocolError(
                f"The stream of {request.model} ended without a reply.", "Call resume() to try again."
            )
    except (Exception, asyncio.CancelledError) as error:
        if meter and (usage := work.settle(usage_of(error) if isinstance(error, KitError) else None)):
            await meter.charge(model, usage)
        raise
    return await meter.charge_reply(model, request, reply) if meter else reply


async def _retry(event: Retrying, model: str, on_event: Listener, meter: Meter | None) -> None:
    on_event(replace(event, usage=await meter.charge(model, event.usage)) if meter and event.usage else event)
    if meter:
        await meter.admit(event.fallback or model)


def _longest_reply(token_budget: int | None) -> tuple[int, str]:
    """The provider counts tokens only at the end, so a stream that cannot fit the budget is cut by length."""
    if token_budget and (most := max(token_budget, 1000) * _MOST_CHARACTERS_PER_TOKEN) < MAX_REPLY_CHARACTERS:
        return most, f"token_budget={token_budget}"
    return MAX_REPLY_CHARACTERS, f"{MAX_REPLY_CHARACTERS:,} characters"


def usable(
    reply: AssistantMessage, request: ModelRequest, used_ids: Container[str] = (), paused_text: str = ""
) -> AssistantMessage:
    """A reply that a conversation can go on from: not empty, with no cut-off call and no repeated call id.

    `paused_text` is that of the paused replies that it goes on from, which may be the whole answer.
    """
    if reply.stop_reason not in ("stop", "tool_use") and reply.tool_calls:
        content = tuple(part for part in reply.content if not isinstance(part, ToolCall))
        reply = reply.model_copy(update={"content": content})
    if reply.tool_calls:
        return _with_storable_calls(reply, used_ids)
    if reply.stop_reason == "paused":
        return reply
    if reply.stop_reason == "length" and not reply.text.strip():
        raise LimitError(
            f"{request.model} reached its output limit before any text, as thinking or a long tool call can.",
            "Raise max_output_tokens or lower reasoning_effort.",
        )
    if not (reply.text.strip() or (reply.stop_reason == "stop" and paused_text.strip())):
        cause = (
            "had its reply withheld by a filter"
            if reply.stop_reason == "content_filter"
            else "gave an empty reply"
        )
        raise ProtocolError(f"{request.model} {cause}.", "Call resume() to try again, or reword the prompt.")
    if request.tool_choice == "required" and not reply.hosted:
        raise ProtocolError(
            f"{request.model} answered without the required tool call.", "Call resume() to try again."
        )
    return reply


def _with_storable_calls(reply: AssistantMessage, used_ids: Container[str]) -> AssistantMessage:
    seen = {""}
    content = []
    for part in reply.content:
        if isinstance(part, ToolCall):
            if part.id in seen or part.id in used_ids:
                part = part.model_copy(update={"id": f"call_{secrets.token_hex(12)}"})
            seen.add(part.id)
            part = _storable(part)
        content.append(part)
    return reply if tuple(content) == reply.content else reply.model_copy(update={"content": tuple(content)})


def _storable(call: ToolCall) -> ToolCall:
    """Arguments that would not read back the same count as malformed, so the model is asked for others."""
    try:
        check_json(call.arguments)
    except ValueError as error:
        return call.model_copy(update={"arguments": {}, "malformed": f"(Left out: {error}.)"})
    return call


_PARAMETERS = {
    "type": "object",
    "properties": {"call_id": {"type": "string"}, "offset": {"type": "integer", "minimum": 0}},
    "required": ["call_id"],
}


@cache
def read_output_spec() -> ToolSpec:
    description = "Read a tool's truncated output from a character offset."
    return ToolSpec(name=READ_OUTPUT, description=description, parameters=_PARAMETERS)


def read_output_tool(run: Execution, page_tokens: Callable[[], int]) -> Tool:
    async def read(arguments: dict[str, Any], context: ToolContext) -> ToolResult:
        text, offset = await _stored_output(run, arguments["call_id"]), arguments.get("offset", 0)
        page = clip(text[offset:], page_tokens())
        if (end := offset + len(page)) < len(text):
            page += f"\n[Goes on at offset={end} of {len(text)}.]"
        return result_of(page)

    return Tool(spec=read_output_spec(), run=read, idempotent=True, tags=frozenset({"read"}))


async def _stored_output(run: Execution, call_id: str) -> str:
    async for _, _, record in read_back(run.store.state, run.journal.head):
        if isinstance(record, ToolFinished) and record.result.call_id == call_id:
            return record.result.text
    raise ToolError(f"No call has the id {call_id!r}. Use the id in the truncation marker.")
