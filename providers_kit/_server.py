"""One server: what its models take, and one attempt at a call in the nearest form that works."""

import asyncio
import logging
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import cached_property
from typing import Any

from _kit_core.errors import ContextOverflowError, KitError, ProtocolError, UnsupportedError
from providers_kit._config import (
    AnthropicConfig,
    ChatGPTConfig,
    DeepSeekConfig,
    GeminiConfig,
    OllamaConfig,
    OpenAIConfig,
    ServerConfig,
)
from providers_kit._protocol import Completed, ModelInfo, ModelRequest, Retrying, StreamEvent
from providers_kit.models._fitting import Fitted, demand_for_call, fit
from providers_kit.models._hosted import hosted_tools, not_hosted
from providers_kit.models._profile import Profile, catalogued_window, profile_of
from providers_kit.transport._credentials import Login
from providers_kit.transport._endpoint import Endpoint
from providers_kit.transport._faults import ReportedError, billed, with_retries
from providers_kit.transport._pool import Pool
from providers_kit.wire._adapter import SHAPE_ERRORS, Adapter

_MAX_LESSONS = 16
_MAX_REMINDERS = 2

logger = logging.getLogger("agents_kit.providers")


class Server:
    def __init__(self, config: ServerConfig, pool: Pool, login: Login | None = None) -> None:
        self.name = config.name
        self.endpoint = Endpoint(config, pool, login)
        self._adapter = _adapter_for(self.endpoint)
        self._profiles: dict[str, Profile] = {}
        """What the server has reported and what refusals have taught, beyond a model's name."""
        self._windows: dict[str, int | None] = {}
        self._warned: set[tuple[str, str]] = set()

    async def model_info(self, model: str) -> ModelInfo:
        report = await self._adapter.describe(model)
        self._profiles[model] = profile_of(model, report).joined(self._profiles.get(model, Profile()))
        return await self._completed(report.info if report else ModelInfo(selector=model), model)

    async def list_models(self) -> list[ModelInfo]:
        try:
            reports = await with_retries(self._adapter.list_models, self.endpoint.pool.config)
        except SHAPE_ERRORS:
            raise self.endpoint.nonsense("it is not a list of models").after(attempts=1) from None
        return [await self._completed(report.info, report.info.selector) for report in reports]

    async def attempt(self, request: ModelRequest) -> AsyncGenerator[StreamEvent, None]:
        """Ask until the model has nothing more to teach. A fault that may pass is the caller's to retry."""
        known = profile = self._profile(request.model)
        lessons, recipient = 0, None
        if hosted := hosted_tools(request):
            if not self._hosts_tools(request.model):
                raise not_hosted(f"{self.name}/{request.model}", hosted[0].name)
            recipient = self._hosting.recipient(request)
        while True:
            fitted = await fit(request, profile.without(*self._adapter.lacks), recipient)
            try:
                async with aclosing(self._ask(fitted)) as events:
                    async for event in events:
                        if isinstance(event, Completed):
                            self._remember(fitted, is_new=profile is not known)
                        yield event
                return
            except ReportedError as reported:
                error = self.endpoint.explain(reported, request.model, request.options)
                lesson = (
                    await self._lesson(reported, error, request, fitted) if lessons < _MAX_LESSONS else None
                )
                if lesson is None:
                    raise error from None
            profile, lessons = lesson, lessons + 1
            yield Retrying(lessons, 0, str(error))

    def _ask(self, fitted: Fitted) -> AsyncGenerator[StreamEvent, None]:
        adapter = self._responses if fitted.over_responses else self._adapter
        if fitted.recipient:
            adapter = self._hosting
        if fitted.must_call:
            return self._ask_for_call(adapter, fitted)
        return adapter.attempt(fitted.request, fitted.profile)

    async def _ask_for_call(self, adapter: Adapter[Any], fitted: Fitted) -> AsyncGenerator[StreamEvent, None]:
        """Send the request, and remind a model that cannot be forced of the call that it owes."""
        request = fitted.request
        for attempt in range(1, _MAX_REMINDERS + 2):
            reply = None
            async with aclosing(adapter.attempt(request, fitted.profile)) as events:
                async for event in events:
                    if (
                        isinstance(event, Completed)
                        and event.message.stop_reason == "stop"
                        and not event.message.hosted
                    ):
                        reply = event.message
                    else:
                        yield event
            if reply is None:
                return
            self._remember(fitted, is_new=True)
            fault = f"{reply.model} answered without the required tool call"
            if attempt > _MAX_REMINDERS:
                error = ProtocolError(f"{fault}, {attempt} times.", "Try again, or use a stronger model.")
                raise billed(error, reply.usage)
            yield Retrying(attempt, 0, fault, usage=reply.usage)
            request = replace(request, messages=[*request.messages, reply, demand_for_call(request)])

    async def _lesson(
        self, reported: ReportedError, error: KitError, request: ModelRequest, fitted: Fitted
    ) -> Profile | None:
        from providers_kit.models._lessons import Refusal, lesson_of

        is_about_bytes = reported.status == 413
        refused = reported.status in (400, 404, 405, 422) or isinstance(error, UnsupportedError)
        if not (is_about_bytes or (refused and not isinstance(error, ContextOverflowError))):
            return None
        # A model's name may hold a word such as "thinking" or "vision".
        words = re.sub(rf"(?<!\w){re.escape(request.model.lower())}(?!\w)", "it", reported.details.lower())
        over_chat = isinstance(self.endpoint.config, OpenAIConfig) and not (
            fitted.over_responses or fitted.recipient
        )
        return await lesson_of(Refusal(reported.status, words, request, fitted, over_chat))

    def _remember(self, fitted: Fitted, *, is_new: bool) -> None:
        """A lesson counts only once it has led to a reply, since a refusal can be misread."""
        model = fitted.request.model
        if is_new:
            self._profiles[model] = self._profile(model).joined(fitted.profile)
        for note in fitted.notes:
            if (model, note) not in self._warned:
                self._warned.add((model, note))
                logger.warning("%s/%s %s.", self.name, model, note)

    def _profile(self, model: str) -> Profile:
        return self._profiles.get(model) or profile_of(model)

    async def _completed(self, info: ModelInfo, model: str) -> ModelInfo:
        """Fill in what the server did not say, from the catalogue and then from the model's family."""
        if isinstance(self.endpoint.config, OllamaConfig):
            return info
        profile = self._profile(model)
        # The catalogue takes time and memory to load, and knows nothing of a model served on this machine.
        if (
            not info.context_window
            and model not in self._windows
            and (profile.vendor or not self.endpoint.is_local)
        ):
            address = self.endpoint.url.geturl()
            self._windows[model] = await asyncio.to_thread(catalogued_window, model, address, profile.vendor)
        window = info.context_window or self._windows.get(model) or profile.window
        return info.model_copy(
            update={
                "context_window": window,
                "caches_prompts": bool(profile.vendor) or None,
                "supports_pdf": profile.takes("pdf") or None,
                "supports_hosted_tools": self._hosts_tools(model) or None,
            }
        )

    def _hosts_tools(self, model: str) -> bool:
        """A compatible server may speak Responses too, and pass over a tool that it lacks without a word."""
        config = self.endpoint.config
        if isinstance(config, OllamaConfig | GeminiConfig):
            return False
        if isinstance(config, OpenAIConfig) and not isinstance(config, DeepSeekConfig):
            return self.endpoint.is_vendors_own or self._profile(model).vendor == "openai"
        return True

    @cached_property
    def _hosting(self) -> Adapter[Any]:
        """The format for a request with hosted tools. Chat completions has none."""
        if isinstance(self.endpoint.config, DeepSeekConfig):
            from providers_kit.wire._deepseek import DeepSeekSearchAdapter

            return DeepSeekSearchAdapter(self.endpoint)
        return self._responses if isinstance(self.endpoint.config, OpenAIConfig) else self._adapter

    @cached_property
    def _responses(self) -> Adapter[Any]:
        from providers_kit.wire._responses import ResponsesAdapter

        return ResponsesAdapter(self.endpoint)


def _adapter_for(endpoint: Endpoint) -> Adapter[Any]:
    if isinstance(endpoint.config, OllamaConfig):
        from providers_kit.wire._ollama import OllamaAdapter

        return OllamaAdapter(endpoint, endpoint.config)
    if isinstance(endpoint.config, OpenAIConfig):
        from providers_kit.wire._chat import ChatAdapter

        return ChatAdapter(endpoint)
    if isinstance(endpoint.config, AnthropicConfig):
        from providers_kit.wire._anthropic import AnthropicAdapter

        return AnthropicAdapter(endpoint)
    if isinstance(endpoint.config, ChatGPTConfig):
        from providers_kit.wire._chatgpt import ChatGPTAdapter

        return ChatGPTAdapter(endpoint)
    from providers_kit.wire._responses import ResponsesAdapter

    return ResponsesAdapter(endpoint)
