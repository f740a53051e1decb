"""The part of a runtime that is the same for every program."""

import asyncio
import sys
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import ClassVar, Generic, NoReturn, TypeVar

from _kit_core.errors import ClosedError, InvalidConfigError, KitError, UnsupportedError
from _kit_core.process import environment_with
from _kit_core.tasks import cancel_and_wait, finish
from agents_kit._runs.env import RunEnv
from agents_kit._runs.execution import Execution
from agents_kit._runs.metering import Meter
from agents_kit._runs.runtime import Feature
from agents_kit._runs.setup import Setup
from agents_kit._store.journal import Journal
from agents_kit._values.conversations import CompactionResult
from agents_kit._values.credentials import redact
from agents_kit._values.workspaces import Defaults, ToolSelection
from agents_kit.config import (
    AgentConfig,
    CodexConfig,
    CustomAgentConfig,
    CustomLoopLimits,
    CustomToolApproval,
    OpenCodeConfig,
)
from agents_kit.runtimes._loop import Loop
from agents_kit.runtimes.native._link import Link, as_protocol_error
from agents_kit.runtimes.native._relay import Program, Relay, Session
from providers_kit import ModelInfo
from providers_kit._config import ServerConfig
from providers_kit._vendors import VENDORS, config_from_env, keys_in, split_selector
from providers_kit.transport._credentials import long_enough

L = TypeVar("L", bound=Link)

_WATCH_SECONDS = 0.5
_MAX_ERROR_CHARACTERS = 1000
_UNHEARD_HOOKS = ("transform_context", "before_tool", "after_tool", "before_compaction", "check_output")
_NO_LIMITS = CustomLoopLimits(max_model_turns=sys.maxsize, max_tool_actions=sys.maxsize)


def cwd_of(setup: Setup) -> str:
    return str(setup.workspace.context.cwd or Path.cwd().anchor)


class NativeRuntime(Program, Generic[L]):
    unguarded: ClassVar[tuple[str, ...]]
    """The names under which the program may run a tool without asking, which no rule can therefore govern."""

    def __init__(self, agent: AgentConfig, config: CodexConfig | OpenCodeConfig) -> None:
        self.defaults = Defaults(
            model=config.model, reasoning_effort=getattr(config, "reasoning_effort", None)
        )
        self._env = environment_with(config.env)
        self._secrets = keys_in(self._env)
        self._loop_config = CustomAgentConfig(tool_approval=config.tool_approval, loop_limits=_NO_LIMITS)
        self._links: dict[str, L] = {}
        self._waiting: dict[str, tuple[Session, asyncio.Task[None]]] = {}
        """The turns whose runs wait for a decision, and their watchers, by conversation id."""
        self._closed = False
        self._check_agent(agent)
        self._check_model(config.model)

    @abstractmethod
    async def _models(self) -> list[ModelInfo]: ...

    def _refuse(self, what: str, remedy: str = "Leave it out") -> NoReturn:
        raise UnsupportedError(
            f"The {self.name} runtime cannot {what}.", f'{remedy}, or use runtime="custom".'
        )

    def _check_agent(self, agent: AgentConfig) -> None:
        if agent.runtime.tool_approval is CustomToolApproval.DENY:
            self._refuse("deny every tool, as tool_approval asks")
        for hook in _UNHEARD_HOOKS:
            if getattr(agent.hooks, hook):
                self._refuse(f"call the hook {hook} for the program's own work")
        for number, rule in enumerate(agent.policy, 1):
            if rule.model is not None:
                self._refuse(f"enforce rule {rule.name or number} on the program's model calls")
            if not rule.tags and (names := [n for n in self.unguarded if fnmatchcase(n, rule.tool or "*")]):
                what = f"enforce rule {rule.name or number} on {names[0]}, which may run without asking"
                self._refuse(what, "Name other tools in the rule")

    def _check_model(self, selector: str | None) -> None:
        if selector == "local":
            self._refuse('set up model="local"', 'Give "ollama/NAME"')
        self._server_of(selector)

    def _server_of(self, selector: str | None) -> ServerConfig | None:
        """The address and key of a selector's provider, if it is one of the kit's."""
        if selector is None or selector.partition("/")[0] not in VENDORS:
            return None
        return config_from_env(split_selector(selector)[0], self._env)

    def require(self, feature: Feature) -> None:
        if feature == "steer":
            self._refuse("steer a turn", "Use follow_up()")
        if feature == "branch":
            self._refuse("checkpoint, restore, undo, redo or fork", "Start a new conversation")

    async def check(self, setup: Setup) -> None:
        settings, context = setup.settings, setup.workspace.context
        self._check_model(settings.model)
        if settings.tool_selection and dict(settings.tool_selection) != dict(ToolSelection.AUTO):
            self._refuse("narrow or require tools, as tool_selection asks")
        if any(tool.specialist for tool in setup.tools.values()):
            self._refuse("hand a conversation off", "Use delegate_tool")
        if hosted := [tool.name for tool in setup.tools.values() if tool.spec.hosted]:
            self._refuse(f"offer the hosted {hosted[0]}", "Leave it out and use the program's own web tools")
        if settings.cost_budget is not None or setup.workspace.budget:
            self._refuse("hold a budget, since the program makes its own model calls")
        if settings.request_options is not None:
            self._refuse("apply request_options")
        if context.cwd and not await asyncio.to_thread(context.cwd.is_dir):
            raise InvalidConfigError(f"The workspace's folder {context.cwd} does not exist.", "Create it.")

    async def compact(
        self,
        env: RunEnv,
        journal: Journal,
        setup: Setup,
        meter: Meter,
        instructions: str | None,
        require_rest: Callable[[], Awaitable[object]],
    ) -> CompactionResult:
        self._refuse("compact on request", "Let the program compact by itself")

    async def drive(self, run: Execution) -> None:
        relay = Relay(self, run)
        try:
            if waiting := self._waiting.pop(run.journal.id, None):
                relay.session = waiting[0]
                await cancel_and_wait(waiting[1])
                await relay.adopt(waiting[0])
            await Loop(run, self._loop_config, relay, relay.tools).run()
            if relay.session and run.state.status == "waiting":
                watcher = asyncio.create_task(self._watch(run, relay.session), name="agents-kit waiting turn")
                self._waiting[run.journal.id], relay.session = (relay.session, watcher), None
        except KitError as error:
            raise self._presentable(error) from None
        finally:
            await finish(relay.end_turn())

    async def _watch(self, run: Execution, session: Session) -> None:
        """Stop a waiting turn once its run has been ended, deleted or taken up elsewhere."""
        journal, state, lease = run.journal, run.state, run.state.lease
        with suppress(KitError), run.store.followers.following(journal) as follower:
            while journal.state.run is state and state.is_open and not session.turn.broken:
                if state.lease != lease and state.owner != run.lifecycle.owner:
                    break
                await follower.wait(seconds=_WATCH_SECONDS)  # A turn breaks without a record.
        await finish(session.turn.stop())
        self._waiting.pop(journal.id, None)

    async def _linked(self, key: str, connect: Callable[[], L]) -> L:
        if (link := self._links.get(key)) and link.failure.done():
            await link.close()
        if self._closed:
            raise ClosedError("The agent has shut down.", "Open it again.")
        if self._links.get(key) is link and (link is None or link.failure.done()):
            self._links[key] = connect()
        link = self._links[key]
        await link.ready()
        return link

    async def list_models(self) -> list[ModelInfo]:
        try:
            with as_protocol_error(self.name):
                models = {model.selector: model for model in await self._models()}
        except KitError as error:
            raise self._presentable(error) from None
        if (selector := self.defaults.model) is not None:
            models.setdefault(selector, ModelInfo(selector=selector))
        return [models[selector] for selector in sorted(models)]

    def _presentable(self, error: KitError) -> KitError:
        """The error without credentials and of a bounded length, since it may quote the program."""

        def cleaned(text: str) -> str:
            text, half = redact(text, self.secrets()), _MAX_ERROR_CHARACTERS // 2
            return text if len(text) <= _MAX_ERROR_CHARACTERS else f"{text[:half]} ... {text[-half:]}"

        cause, remedy = (error.cause, cleaned(error.remedy)) if error.remedy else (str(error), None)
        KitError.__init__(error, cleaned(cause), remedy)  # In place, so its class and other fields stay.
        return error

    def secrets(self) -> frozenset[str]:
        return long_enough(self._secrets)

    async def close(self) -> None:
        self._closed = True
        waiting, self._waiting = list(self._waiting.values()), {}
        try:
            await cancel_and_wait(*(watcher for _, watcher in waiting))
            await asyncio.gather(*(session.turn.stop() for session, _ in waiting))
        finally:
            await finish(asyncio.gather(*(link.close() for link in self._links.values())))
