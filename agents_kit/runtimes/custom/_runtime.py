"""The kit's own loop, as a runtime."""

from typing import TYPE_CHECKING

from _kit_core.errors import AbortedError, ConflictError, InvalidConfigError, KitError
from agents_kit._runs.admission import require_rest
from agents_kit._runs.execution import Execution
from agents_kit._runs.runtime import Feature
from agents_kit._runs.setup import Setup
from agents_kit._store.journal import Journal
from agents_kit._values.conversations import CompactionResult
from agents_kit._values.runs import failure_of
from agents_kit._values.workspaces import Defaults
from agents_kit.config import CustomAgentConfig
from agents_kit.events import CompactionEnd
from agents_kit.journal._records import Record
from agents_kit.journal._steps import READ_OUTPUT
from agents_kit.runtimes.custom._compaction import Compactor, count_turns, with_queue
from agents_kit.runtimes.custom._loop import Loop
from agents_kit.runtimes.custom._model_step import ModelStep
from agents_kit.runtimes.custom._request import Windows, model_verdict, request_options
from providers_kit import ModelInfo, ProviderBackend
from storage_kit import Batch

if TYPE_CHECKING:
    from agents_kit._core import Core


class CustomRuntime:
    def __init__(self, config: CustomAgentConfig, provider: ProviderBackend | None) -> None:
        if config.model and provider is None:
            raise InvalidConfigError(f"The model {config.model!r} has no provider. Call with_provider(...).")
        self._config = config
        self._optional_provider = provider
        self._windows = Windows(config)
        self.defaults = Defaults(
            model=config.model or getattr(provider, "default_model", None),
            reasoning_effort=config.reasoning_effort,
            tool_selection=config.tool_selection,
        )

    @property
    def _provider(self) -> ProviderBackend:
        if self._optional_provider is None:
            raise InvalidConfigError("This agent has no model provider. Build it with with_provider(...).")
        return self._optional_provider

    def require(self, feature: Feature) -> None:
        """This runtime has every feature."""

    def check(self, setup: Setup) -> None:
        self._model_of(setup)

    def _model_of(self, setup: Setup) -> str:
        if setup.settings.model is None or self._optional_provider is None:
            raise InvalidConfigError(
                'This agent has no model. Open it with one, such as model="local" or model="ollama/qwen3".'
            )
        return setup.settings.model

    async def drive(self, run: Execution) -> None:
        model = ModelStep(run, self._config, self._provider, self._windows, self._model_of(run.setup))
        tools = {READ_OUTPUT: model.read_output, **run.setup.tools} if run.setup.tools else {}
        await Loop(run, self._config, model, tools).run()

    async def compact(
        self, core: "Core", journal: Journal, setup: Setup, instructions: str | None
    ) -> CompactionResult:
        model = self._model_of(setup)
        if (verdict := model_verdict(core.config.policy, setup, model)) and verdict.effect != "allow":
            raise AbortedError(
                f"Policy does not simply allow calls to {model} ({verdict.by}). Use another model."
            )
        info = (await self._provider.model_info(model)).model_copy(update={"selector": model})
        options = request_options(self._config.request_options, setup, core.config.policy)
        compactor = Compactor(
            core, journal, self._provider, self._windows, info, options, setup.hook_context(None)
        )
        state, before = journal.state, list(journal.state.context)
        record = await compactor.compact("manual", instructions)
        if record is None:
            turns, summary = count_turns(before), state.compaction.result.summary if state.compaction else ""
            return CompactionResult(
                original_turns=turns, compacted_turns=turns, summary=summary, tokens_saved=0
            )

        async def plan(batch: Batch) -> list[Record]:
            await require_rest(core, journal)
            if journal.state.context != before:
                raise ConflictError("The conversation changed while it was summarised. Call compact() again.")
            return [with_queue(record, journal.state)]

        try:
            await journal.append(plan)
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
