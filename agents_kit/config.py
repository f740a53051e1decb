"""The settings of an agent. Making them does no I/O, and none is stored, so a reopen may change any."""

from collections.abc import Awaitable, Callable, Mapping
from enum import StrEnum
from typing import Any, Literal

from pydantic import Field, JsonValue, NonNegativeInt, PositiveFloat, PositiveInt

from _kit_core.values import Coerced, Config, Items, default
from agents_kit._values.decisions import Approver
from agents_kit._values.policy import Hooks, Rule, RunContext
from agents_kit._values.workspaces import Name, ToolSelection
from providers_kit import Price as Price  # For the lazy exports, which name nothing outside the package.
from providers_kit import RequestOptions, ThinkingLevel

__all__ = [
    "CodexConfig",
    "CompactionConfig",
    "CustomAgentConfig",
    "CustomLoopLimits",
    "CustomToolApproval",
    "OpenCodeConfig",
    "RepairConfig",
    "RuntimeConfig",
    "ToolSelection",
]


class CustomToolApproval(StrEnum):
    """What happens to a tool call that no policy rule matches."""

    PER_TOOL = "per_tool"
    INTERACTION = "interaction"
    ALLOW = "allow"
    DENY = "deny"


class CustomLoopLimits(Config):
    """Bounds on the work for one message of the user."""

    max_model_turns: PositiveInt = 50
    max_tool_actions: NonNegativeInt = 200
    max_parallel_tool_actions: PositiveInt = 8
    max_output_retries: NonNegativeInt = 2
    """How often an answer that misses its `output_type` is sent back."""


class CompactionConfig(Config):
    """When older turns are summarised. Each size is also held to a quarter of the model's window."""

    enabled: bool = True
    reserve_tokens: PositiveInt = 16_384
    """The room that a request leaves for the reply."""
    keep_recent_tokens: PositiveInt = 20_000
    max_tool_result_tokens: PositiveInt = 12_000


class CustomAgentConfig(Config):
    """The kit's own loop, over a model provider."""

    model: Name | None = None
    tool_selection: ToolSelection = ToolSelection.AUTO
    loop_limits: CustomLoopLimits = Field(default_factory=CustomLoopLimits)
    tool_approval: CustomToolApproval = CustomToolApproval.PER_TOOL
    reasoning_effort: ThinkingLevel | None = None
    context_window: PositiveInt | None = None
    compaction: CompactionConfig = Field(default_factory=CompactionConfig)
    request_options: RequestOptions = Field(default_factory=RequestOptions)
    steering_mode: Literal["one_at_a_time", "all"] = "one_at_a_time"
    follow_up_mode: Literal["one_at_a_time", "all"] = "one_at_a_time"


class RepairConfig(Config):
    """When a worker retries or gives up a run, and when a tool is withheld. Times are in seconds."""

    stall_timeout: PositiveFloat = 3600
    """How long a run may store nothing before it is stopped and counts as failed."""
    max_retries: NonNegativeInt = 5
    retry_delay: PositiveFloat = 2
    """The wait before a failed run's first retry. Each further one is three times as long."""
    max_tool_failures: PositiveInt | None = 5
    tool_pause: PositiveFloat = 60
    """How long a tool is first withheld. It doubles each time that the tool fails again."""


class _ProgramConfig(Config):
    """A coding agent that runs as another program. It is started when first needed, unless `url` is set."""

    model: Name | None = None
    """`"provider/name"`. Without it the program's own login and default model apply."""
    tool_approval: CustomToolApproval = CustomToolApproval.PER_TOOL
    env: dict[str, str] = Field(default_factory=dict, repr=False, exclude=True)
    """Variables over this process's own, for the program and for the provider's address and key."""
    settings: dict[str, JsonValue] = Field(default_factory=dict, repr=False, exclude=True)
    """The program's own settings, laid over its configuration for this agent alone."""
    request_timeout: PositiveFloat = 60
    """Seconds that the program has to start, and to acknowledge a request."""
    stall_timeout: PositiveFloat = 600
    """The longest silence during a turn."""


class CodexConfig(_ProgramConfig):
    """Codex, through its app server."""

    command: Items[str] = Field(default=default(("codex",)), min_length=1)
    url: str | None = Field(default=None, pattern=r"^(wss?|unix)://.", repr=False)
    """A running app server to attach to, as `ws://HOST:PORT` or `unix://PATH`."""
    token: str | None = Field(default=None, pattern=r"^[!-~]+$", repr=False, exclude=True)
    reasoning_effort: ThinkingLevel | None = None


class OpenCodeConfig(_ProgramConfig):
    """OpenCode, through its server."""

    command: Items[str] = Field(default=default(("opencode",)), min_length=1)
    url: str | None = Field(default=None, pattern=r"^https?://[^@]+$")
    """A running server to attach to."""
    username: str = "opencode"
    password: str | None = Field(default=None, repr=False, exclude=True)


RuntimeConfig = CustomAgentConfig | CodexConfig | OpenCodeConfig
Instructions = str | Callable[[RunContext], Awaitable[str | None] | str | None]


class AgentConfig(Config):
    """What every runtime shares."""

    runtime: RuntimeConfig = Field(default_factory=CustomAgentConfig)
    name: Name | None = None
    """Unique in a store. Without it a new agent is `"default"`, or goes by its id if that is taken."""
    instructions: Instructions | None = None
    """A function is asked each time that a run starts or is resumed."""
    deps: Callable[[RunContext], object] | None = Field(default=None, repr=False)
    """Gives what tools and hooks work with: an object, an awaitable or a context manager. Never stored."""
    prices: Coerced[dict[str, Price], Mapping[str, Price]] = Field(default_factory=lambda: default({}))
    """By model selector. They win over the catalogue."""
    lifecycle_timeout: PositiveFloat = 30
    """Seconds that shutdown lets running work finish."""
    prompt_limit: PositiveInt = 32
    queue_limit: NonNegativeInt = 1024
    """The prompts that may wait for a slot, and the messages that one conversation may have queued."""
    prompt_timeout: PositiveFloat | None = None
    lease_timeout: PositiveFloat = 15
    """Seconds after which the runs of a process that is paused or cut off may be taken over."""
    store_timeout: PositiveFloat = 60
    """Seconds after which a call to the state store that has no answer counts as a fault."""
    max_recoveries: NonNegativeInt = 5
    """The crashes in a row after which a run is given up."""
    repair: RepairConfig = Field(default_factory=RepairConfig)
    policy: Items[Rule] = default(())
    approver: Approver | None = None
    hooks: Hooks = Field(default_factory=Hooks)
    observers: Items[Callable[[Any], object]] = default(())
    """Each is an `agents_kit.events.Observer`."""
    workflows: Items[Callable[..., Any]] = default(())
    """Those whose jobs this agent can take up, whoever started them."""
