"""The kit's own runtime: getting each reply of a run from a model provider, with a request that fits."""

import copy
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from _kit_core.errors import (
    AbortedError,
    ConflictError,
    ContextOverflowError,
    InvalidConfigError,
    InvalidInputError,
    KitError,
)
from agents_kit import events
from agents_kit._runs.deltas import Delta
from agents_kit._runs.env import RunEnv
from agents_kit._runs.execution import Execution
from agents_kit._runs.gate import new_interaction
from agents_kit._runs.metering import Meter
from agents_kit._runs.runtime import Feature
from agents_kit._runs.setup import Setup
from agents_kit._store.journal import Journal
from agents_kit._values.conversations import CompactionResult
from agents_kit._values.copies import LentMessages
from agents_kit._values.decisions import Allow
from agents_kit._values.runs import failure_of
from agents_kit._values.workspaces import Defaults
from agents_kit.config import CustomAgentConfig
from agents_kit.events import CompactionEnd
from agents_kit.journal._records import Asked, Compacted, Notified, Record, Ruled
from agents_kit.journal._request_changes import ModelCall
from agents_kit.journal._requests import live_entries
from agents_kit.journal._steps import READ_OUTPUT, Context, context_of, paired
from agents_kit.runtimes._loop import Loop, Replier
from agents_kit.runtimes.custom._compaction import Compactor, Reason, count_turns, with_queue
from agents_kit.runtimes.custom._offer import Offers
from agents_kit.runtimes.custom._request import (
    Window,
    Windows,
    ask_model,
    model_verdict,
    native_schema,
    read_output_spec,
    read_output_tool,
    request_options,
    system_prompt,
    usable,
)
from providers_kit import (
    AssistantMessage,
    Message,
    ModelInfo,
    ModelRequest,
    ProviderBackend,
    Retrying,
    StreamEvent,
    ToolMessage,
    ToolSpec,
    UserMessage,
    estimate_tokens,
)
from providers_kit._tokens import unsent_tokens
from providers_kit.models._hosted import hosted_tools, not_hosted
from storage_kit import Batch

if TYPE_CHECKING:
    from agents_kit.runtimes.custom._attachments import Attachments

_SMALLEST_RESULT = 64


class ModelStep(Replier):
    def __init__(
        self,
        run: Execution,
        config: CustomAgentConfig,
        provider: ProviderBackend,
        windows: Windows,
        model: str,
        tools: Sequence[ToolSpec],
    ) -> None:
        super().__init__(run)
        self._provider = provider
        self._windows = windows
        self._model = ModelInfo(selector=model)
        self._model_is_known = False
        self._summary_failed = False
        self._computed_system = callable(run.env.config.instructions)
        self._template = ModelRequest(
            model=model,
            messages=(),
            system=system_prompt(run.setup),
            tools=tools,
            thinking=run.setup.settings.reasoning_effort,
            output_schema=copy.deepcopy(native_schema(run.setup)),
            context_window=config.context_window,
            options=request_options(config.request_options, run.setup, run.env.config.policy),
            stream_arguments=not run.env.config.hooks.check_output,
        )
        self._has_functions = any(not tool.hosted for tool in tools)
        self._fixed_tokens = estimate_tokens(self._template)

    @property
    def _window(self) -> Window:
        return self._windows.of(self._model)

    def page_tokens(self) -> int:
        """How much of a cut result the model may read at a time."""
        return self._window.result_limit * 3 // 4

    @cached_property
    def _attachments(self) -> "Attachments":
        from agents_kit.runtimes.custom._attachments import Attachments

        return Attachments(self._run)

    async def next_reply(self) -> AssistantMessage | None:
        """The reply, not yet stored; or `None` if the call first needs a decision."""
        if not await self._is_permitted():
            return None
        if not self._model_is_known:
            info = await self._provider.model_info(self._template.model)
            if not info.supports_hosted_tools and (hosted := hosted_tools(self._template)):
                raise not_hosted(self._template.model, hosted[0].name)
            self._model = info.model_copy(update={"selector": self._template.model})
            self._model_is_known = True
            if self._computed_system or self._run.env.config.hooks.transform_context:
                await self._run.journal.recall_requests()
        await self._run.add_passages(self._window.passages)
        while True:
            try:
                return await self._fitted_reply()
            except ContextOverflowError:
                if not (self._run.journal.state.has_files and self._attachments.shrink()):
                    raise

    async def _fitted_reply(self) -> AssistantMessage:
        call = await self._fitted_call()
        try:
            return await self._ask(call)
        except ContextOverflowError as error:
            if not self._window.config.enabled:
                raise
            self._windows.learn(self._model, error, call.request)
            await self._compact("overflow")
            retry = await self._fitted_call()
            if retry.request.messages == call.request.messages:
                raise
        return await self._ask(retry)

    async def _is_permitted(self) -> bool:
        run, model = self._run, self._template.model
        verdict = model_verdict(run.env.config.policy, run.setup, model)
        approval = run.state.model_approval
        if verdict and verdict.effect == "deny":
            await run.commit(Ruled(subject=model, effect="deny", by=verdict.by, reason=verdict.reason))
            raise AbortedError(
                f"Policy denies calls to {model} ({verdict.reason or verdict.by}).", "Use another model."
            )
        if approval and approval.interaction.arguments == {"model": model}:
            if not isinstance(approval.decision, Allow):
                raise AbortedError(f"The call to {model} was denied.", "Send a new prompt to go on.")
        elif verdict and verdict.effect == "escalate":
            title = f"Call {model}? {verdict.reason or ''}".strip()
            interaction = new_interaction(
                run, kind="approval", title=title, arguments={"model": model}, approvers=verdict.approvers
            )
            await run.commit(Asked(interaction=interaction, by=verdict.by))
            return False
        elif verdict:
            await run.commit(Ruled(subject=model, effect="allow", by=verdict.by, reason=verdict.reason))
        return True

    async def _fitted_call(self) -> ModelCall:
        """Make room in the cheapest way that will do: drop old passages, summarise, cut results further."""
        window = self._window
        context = self._context(limit := window.result_limit)
        if self._fits(context, window.usable):
            return await self._call(context, limit)
        if window.config.enabled:
            await self._make_room(limit)
            context = self._context(limit)
        while not self._fits(context, self._window.usable) and limit > _SMALLEST_RESULT:
            limit //= 2
            context = self._context(limit)
        return await self._call(context, limit)

    async def _make_room(self, limit: int) -> None:
        if record := self._compactor().without_old_passages():
            await self._store(record)
        context = self._context(limit)
        optional = self._fits(context, self._window.size)
        if self._fits(context, self._window.usable) or (optional and self._summary_failed):
            return
        try:
            await self._compact("threshold")
        except KitError:
            self._summary_failed = True
            if not optional or self._run.error:
                raise

    def _context(self, result_limit: int) -> Context:
        return context_of(self._run.journal.state, result_limit)

    def _fits(self, context: Context, tokens: int) -> bool:
        excess = context.tokens + max(self._fixed_tokens, self._run.journal.state.uncounted_tokens) - tokens
        return excess <= 0 or excess <= unsent_tokens(self._template, context.messages)

    def _compactor(self) -> Compactor:
        run = self._run
        options, context = self._template.options, run.setup.hook_context(run.state.id)
        return Compactor(
            run.env, run.journal, self._provider, self._windows, self._model, options, context, run.meter
        )

    async def _compact(self, reason: Reason) -> None:
        compactor = self._compactor()
        try:
            record = await compactor.compact(reason)
        finally:
            self._run.note_unsaved_usage()
        if record:
            await self._store(record)

    async def _store(self, record: Compacted) -> None:
        async def plan(batch: Batch) -> list[Record]:
            return [with_queue(record, self._run.journal.state)]

        await self._run.transact(plan)

    async def _call(self, context: Context, result_limit: int) -> ModelCall:
        run, journal = self._run, self._run.journal
        entries, erasures = live_entries(journal.state), journal.requests.erasures
        forms: Mapping[int, int] = {}
        if journal.state.has_files:
            spare = self._window.usable - context.tokens - self._fixed_tokens
            spare += unsent_tokens(self._template, context.messages)
            filled, forms = await self._attachments.filled(context.messages, self._model, spare)
            context = context._replace(messages=filled)
        return ModelCall(
            request=await self._request(context),
            secrets=run.env.secrets,
            erasures=erasures,
            entries=entries,
            fitted=context.messages,
            result_limit=result_limit,
            forms=forms,
            computed_system=self._computed_system,
        )

    async def _request(self, context: Context) -> ModelRequest:
        run = self._run
        changes: dict[str, Any] = {"messages": context.messages}
        selection = run.setup.settings.tool_selection
        required = selection is not None and selection.mode == "required"
        if required and not run.state.has_called:
            changes["tool_choice"] = "required"
        else:
            # To add it only at the first cut would cost such a model its cache and its earlier thinking.
            from_the_start = bool(self._model.caches_prompts) and not required and self._has_functions
            changes["tools"] = self._tools(with_read_output=context.has_cuts or from_the_start)
            if self.answer_only and changes["tools"]:
                changes["tool_choice"] = "none"
        if hook := run.env.config.hooks.transform_context:
            changes["messages"] = await self._transformed(hook, context.messages)
        return replace(self._template, **changes)

    async def _transformed(self, hook: Callable[..., Any], originals: Sequence[Message]) -> list[Message]:
        lent = LentMessages(originals)
        if (messages := await self._run.call_hook(hook, [*lent.copies])) is None:
            return [*map(lent.taken_back, lent.copies)]
        kinds = UserMessage | AssistantMessage | ToolMessage
        if not messages or not all(isinstance(message, kinds) for message in messages):
            raise InvalidInputError("transform_context must return some messages, or None.", "Mend the hook.")
        return paired([*map(lent.taken_back, messages)])

    def _tools(self, *, with_read_output: bool) -> Sequence[ToolSpec]:
        tools = self._template.tools
        if with_read_output and tools and READ_OUTPUT not in self._run.setup.tools:
            tools = [*tools, read_output_spec()]
        return self._run.tool_health.on_offer(tools)

    async def _ask(self, call: ModelCall) -> AssistantMessage:
        run, request = self._run, call.request
        await run.meter.admit(request.model, *request.options.fallback_models)
        self._start_turn(request.model)
        with run.journal.requests.recording(call):
            try:
                budget = run.setup.settings.token_budget
                reply = await ask_model(self._provider, request, self._on_event, run.meter, budget)
            except Exception:
                run.drop_text()
                raise
            self._start_message()
            return usable(reply, request, run.journal.state.call_ids, run.state.paused_text)

    def _on_event(self, event: StreamEvent) -> None:
        run = self._run
        if isinstance(event, Delta):
            self._pass_on(event)
        elif isinstance(event, Retrying):
            run.drop_text()
            self._run.note_usage(event.usage)
            run.journal.requests.keep_retry(event.delay, run.env.redact(event.reason))
            run.emit(
                events.Retry,
                attempt=event.attempt,
                delay=event.delay,
                reason=event.reason,
                fallback=event.fallback,
            )
            if event.fallback:
                text = f"Falling back to {event.fallback}: {event.reason}"
                run.note(Notified(kind="warning", text=text, data={"model": event.fallback}))


class CustomRuntime:
    def __init__(self, config: CustomAgentConfig, provider: ProviderBackend | None) -> None:
        if config.model and provider is None:
            raise InvalidConfigError(
                f"The model {config.model!r} has no provider.", "Call with_provider(...)."
            )
        self._config = config
        self._optional_provider = provider
        self._windows = Windows(config)
        self._offers = Offers(config.tool_approval)
        self.defaults = Defaults(
            model=config.model or getattr(provider, "default_model", None),
            reasoning_effort=config.reasoning_effort,
            tool_selection=config.tool_selection,
        )

    @property
    def _provider(self) -> ProviderBackend:
        if self._optional_provider is None:
            raise InvalidConfigError("This agent has no model provider.", "Build it with with_provider(...).")
        return self._optional_provider

    def require(self, feature: Feature) -> None:
        """This runtime has every feature."""

    async def check(self, setup: Setup) -> None:
        self._model_of(setup)

    def _model_of(self, setup: Setup) -> str:
        if setup.settings.model is None or self._optional_provider is None:
            raise InvalidConfigError(
                "This agent has no model.", 'Open it with one, such as model="local" or model="ollama/qwen3".'
            )
        return setup.settings.model

    async def drive(self, run: Execution) -> None:
        offered = self._offers.specs(run.setup, run.env.config.policy)
        model = ModelStep(
            run, self._config, self._provider, self._windows, self._model_of(run.setup), offered
        )
        read_output = read_output_tool(run, model.page_tokens)
        tools = {READ_OUTPUT: read_output, **run.setup.tools} if run.setup.tools else {}
        await Loop(run, self._config, model, tools).run()

    async def compact(
        self,
        env: RunEnv,
        journal: Journal,
        setup: Setup,
        meter: Meter,
        instructions: str | None,
        require_rest: Callable[[], Awaitable[object]],
    ) -> CompactionResult:
        model = self._model_of(setup)
        if (verdict := model_verdict(env.config.policy, setup, model)) and verdict.effect != "allow":
            raise AbortedError(
                f"Policy does not simply allow calls to {model} ({verdict.by}).", "Use another model."
            )
        info = (await self._provider.model_info(model)).model_copy(update={"selector": model})
        options = request_options(self._config.request_options, setup, env.config.policy)
        compactor = Compactor(
            env, journal, self._provider, self._windows, info, options, setup.hook_context(None), meter
        )
        state, before = journal.state, list(journal.state.context)
        record = await compactor.compact("manual", instructions)
        if record is None:
            turns, summary = count_turns(before), state.compaction.result.summary if state.compaction else ""
            return CompactionResult(
                original_turns=turns, compacted_turns=turns, summary=summary, tokens_saved=0
            )

        async def plan(batch: Batch) -> list[Record]:
            await require_rest()
            if journal.state.context != before:
                raise ConflictError(
                    "The conversation changed while it was summarised.", "Call compact() again."
                )
            await meter.add_to(batch)
            return [with_queue(record, journal.state)]

        try:
            await journal.append(plan)
            meter.confirm()
        except KitError as error:
            journal.emit(CompactionEnd(conversation_id=journal.id, error=failure_of(error)))
            raise
        return record.result

    async def list_models(self) -> list[ModelInfo]:
        return sorted(await self._provider.list_models(), key=lambda model: model.selector)

    def secrets(self) -> frozenset[str]:
        secrets = getattr(self._optional_provider, "secrets", None)
        return secrets() if secrets else frozenset()

    async def close(self) -> None:
        """The provider is closed by the agent, which owns it."""
