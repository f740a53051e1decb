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
    """It needs an approval if its tool was declared with `approval`."""
    INTERACTION = "interaction"
    """It needs an approval, whatever its tool."""
    ALLOW = "allow"
    """It runs without asking, whatever its tool."""
    DENY = "deny"
    """It is refused."""


class CustomLoopLimits(Config):
    """Bounds on the work for one message of the user."""

    max_model_turns: PositiveInt = 50
    """The most replies of the model. A run that needs more ends with `LimitError`."""
    max_tool_actions: NonNegativeInt = 200
    """The most tool calls. A run that makes more ends with `LimitError`."""
    max_parallel_tool_actions: PositiveInt = 8
    """How many calls of one reply run at once. The others wait."""
    max_output_retries: NonNegativeInt = 2
    """How often an answer that misses its `output_type` is sent back, before a `ProtocolError`."""


class CompactionConfig(Config):
    """When older turns are summarised. Each size is also held to a quarter of the model's window."""

    enabled: bool = True
    """Whether turns are summarised automatically when a request nears the model's context window."""
    reserve_tokens: PositiveInt = 16_384
    """The tokens of the window that a request leaves free for the reply."""
    keep_recent_tokens: PositiveInt = 20_000
    """About how many tokens of the latest turns stay word for word."""
    max_tool_result_tokens: PositiveInt = 12_000
    """The most that the model sees of one tool result. It can page through the rest."""


class CustomAgentConfig(Config):
    """The kit's own loop, over a model provider."""

    model: Name | None = None
    """The model to call, such as `"openai/gpt-5"` or `"local"`.

    With `None`, the workspace, the conversation or the prompt has to name one.
    """
    tool_selection: ToolSelection = ToolSelection.AUTO
    """Which tools are offered, unless a workspace, conversation or prompt says otherwise."""
    loop_limits: CustomLoopLimits = Field(default_factory=CustomLoopLimits)
    """How many model calls and tool calls one message of the user may lead to."""
    tool_approval: CustomToolApproval = CustomToolApproval.PER_TOOL
    """What happens to a tool call that no policy rule matches."""
    reasoning_effort: ThinkingLevel | None = None
    """How much the model thinks before it answers. `None` leaves that to the model."""
    context_window: PositiveInt | None = None
    """The tokens that a request may hold. `None` asks the provider, and else assumes 128,000."""
    compaction: CompactionConfig = Field(default_factory=CompactionConfig)
    """When and how far older turns are summarised."""
    request_options: RequestOptions = Field(default_factory=RequestOptions)
    """The temperature, output limit, fallback models and other settings of each model call."""
    steering_mode: Literal["one_at_a_time", "all"] = "one_at_a_time"
    """Whether one queued `steer` message is delivered before each model call, or all that wait."""
    follow_up_mode: Literal["one_at_a_time", "all"] = "one_at_a_time"
    """Whether one queued `follow_up` message is delivered after each answer, or all that wait."""


class RepairConfig(Config):
    """When a worker retries or gives up a run, and when a tool is withheld. Times are in seconds."""

    stall_timeout: PositiveFloat = 3600
    """How long a run may store nothing before it is stopped and counts as failed."""
    max_retries: NonNegativeInt = 5
    """How often a failed or stalled run is tried again before it ends as `"abandoned"`."""
    retry_delay: PositiveFloat = 2
    """The wait before a failed run's first retry. It triples each time, up to an hour."""
    max_tool_failures: PositiveInt | None = 5
    """After so many crashes or timeouts in a row, a tool is withheld. `None` never withholds one."""
    tool_pause: PositiveFloat = 60
    """How long a tool is first withheld. It doubles each time that the tool fails again, up to 64-fold."""


class _ProgramConfig(Config):
    """A coding agent that runs as another program. It is started when first needed, unless `url` is set."""

    model: Name | None = None
    """The model, as `"provider/name"`. With `None`, the program's own login and default model apply."""
    tool_approval: CustomToolApproval = CustomToolApproval.PER_TOOL
    """Which of the program's actions need an approval. `DENY` is not supported."""
    env: dict[str, str] = Field(default_factory=dict, repr=False, exclude=True)
    """Environment variables over this process's own, for the program and the provider's address and key."""
    settings: dict[str, JsonValue] = Field(default_factory=dict, repr=False, exclude=True)
    """The program's own settings, laid over its configuration for this agent alone."""
    request_timeout: PositiveFloat = 60
    """Seconds that the program has to start, and to acknowledge a request."""
    stall_timeout: PositiveFloat = 600
    """Seconds for which the program may stay silent during a turn."""


class CodexConfig(_ProgramConfig):
    """Codex, through its app server."""

    command: Items[str] = Field(default=default(("codex",)), min_length=1)
    """The program to start, with any arguments that must come first."""
    url: str | None = Field(default=None, pattern=r"^(wss?|unix)://.", repr=False)
    """A running app server to attach to, as `ws://HOST:PORT` or `unix://PATH`. `None` starts one."""
    token: str | None = Field(default=None, pattern=r"^[!-~]+$", repr=False, exclude=True)
    """The bearer token of the server at `url`, or `None` if it needs none."""
    reasoning_effort: ThinkingLevel | None = None
    """How much the model thinks before it answers. `None` leaves that to Codex."""


class OpenCodeConfig(_ProgramConfig):
    """OpenCode, through its server."""

    command: Items[str] = Field(default=default(("opencode",)), min_length=1)
    """The program to start, with any arguments that must come first."""
    url: str | None = Field(default=None, pattern=r"^https?://[^@]+$")
    """The `http://` or `https://` address of a running server to attach to. `None` starts one."""
    username: str = "opencode"
    """The name with which to log in to the server."""
    password: str | None = Field(default=None, repr=False, exclude=True)
    """The password of the server at `url`, or `None` if it needs none."""


RuntimeConfig = CustomAgentConfig | CodexConfig | OpenCodeConfig
"""What carries out an agent's runs: the kit's own loop, Codex or OpenCode."""
Instructions = str | Callable[[RunContext], Awaitable[str | None] | str | None]


class AgentConfig(Config):
    """The settings of an agent, which `open_agent` also takes as keywords. Only the name is stored."""

    runtime: RuntimeConfig = Field(default_factory=CustomAgentConfig)
    """What carries out the runs, with its own settings such as the model."""
    name: Name | None = None
    """Unique in a store. Without it a new agent is `"default"`, or goes by its id if that is taken."""
    instructions: Instructions | None = None
    """The start of the system prompt, or a sync or async function of the `RunContext` that gives it.

    A function is asked each time that a run starts or is resumed.
    """
    deps: Callable[[RunContext], object] | None = Field(default=None, repr=False)
    """A function of the `RunContext` that gives what tools and hooks find as `deps`, such as a connection.

    It may return an object, an awaitable or a context manager. It is called in whichever process starts or
    resumes a run, and its result is never stored.
    """
    prices: Coerced[dict[str, Price], Mapping[str, Price]] = Field(default_factory=lambda: default({}))
    """What models cost, by a name such as `"openai/gpt-5"`. These win over the built-in catalogue."""
    lifecycle_timeout: PositiveFloat = 30
    """Seconds that shutdown lets running work finish."""
    prompt_limit: PositiveInt = 32
    """How many runs this process carries out at once."""
    queue_limit: NonNegativeInt = 1024
    """How many more prompts may wait for their turn, and how many messages a conversation may queue."""
    prompt_timeout: PositiveFloat | None = None
    """Seconds that a run may take unless its prompt has a `timeout`. `None` sets no limit."""
    lease_timeout: PositiveFloat = 15
    """Seconds after which the runs of a process that is paused or cut off may be taken over."""
    store_timeout: PositiveFloat = 60
    """Seconds after which a call to the state store that has no answer counts as a fault."""
    max_recoveries: NonNegativeInt = 5
    """How often a run is taken up after a crash, with no tool finishing between, before it is given up."""
    repair: RepairConfig = Field(default_factory=RepairConfig)
    """When workers retry or give up a run, and when a failing tool is withheld."""
    policy: Items[Rule] = default(())
    """Rules that allow, deny or escalate tool and model calls. The first that matches decides."""
    approver: Approver | None = None
    """Decides approvals and questions as they come up. With `None`, the run waits for a decision."""
    hooks: Hooks = Field(default_factory=Hooks)
    """Functions that see, and may change, the steps of each run."""
    observers: Items[Callable[[Any], object]] = default(())
    """Sync or async functions that are given each event of this agent's work."""
    workflows: Items[Callable[..., Any]] = default(())
    """The `@workflow` functions whose jobs this agent can take up, whoever started them."""
