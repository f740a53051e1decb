"""How an application governs its runs: ordered rules over tool and model calls, and hooks."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Sequence, Set
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Annotated, Any, Generic, Literal, NamedTuple, Self, TypeAlias

from pydantic import AfterValidator, Field, field_validator, model_validator
from typing_extensions import TypeVar

from _kit_core.values import Coerced, Config, Positional, default, well_formed
from agents_kit._values.decisions import Deny
from agents_kit._values.prompts import MAX_PROMPT_CHARACTERS
from agents_kit._values.workspaces import Name, WorkspaceInfo, checked_text
from providers_kit import AssistantMessage, Message, ToolCall, ToolMessage

Effect = Literal["allow", "deny", "escalate"]


@dataclass(frozen=True, kw_only=True, slots=True)
class Action:
    """A tool call or model call that is about to be made."""

    kind: Literal["tool", "model"]
    """Whether a tool or a model is about to be called."""
    name: str
    """The name of the tool, or the model as it was selected, such as `"openai/gpt-5"`."""
    workspace: WorkspaceInfo
    """The workspace that the run is in."""
    context: Any = None
    """The JSON that the prompt was given as `context`, or `None`."""
    user: str | None = None
    """The user of the conversation, or `None` if it has none."""
    tags: frozenset[str] = frozenset()
    """The tool's tags. A model call has none."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """The tool call's arguments, already checked against its schema. A model call has none."""


class Rule(Config):
    """One entry of an agent's `policy`. The first rule that matches a call decides it.

    A rule matches when all of its conditions hold. With `model` it is about model calls, and otherwise about
    tool calls.
    """

    effect: Effect
    """What happens to a call that matches. `"escalate"` makes the run wait for an approval."""
    tool: str | None = None
    """The name of a tool, or a pattern such as `github_*`. `None` matches every tool."""
    model: str | None = None
    """A model, or a pattern such as `openai/*`. It cannot be combined with `tool` or `tags`."""
    tags: Set[str] = frozenset()
    """The tool must have all of these."""
    when: Callable[[Action], bool] | None = None
    """A further condition, as a quick function that is not async. If it raises, the call is denied."""
    reason: str | None = None
    """Told to the model after a denial, shown with an approval, and kept in the audit trail."""
    name: str | None = None
    """What the audit trail calls this rule. By default it is its number in the policy, from 1."""
    approvers: Coerced[tuple[Name, ...] | None, Sequence[str] | None] = default(None)
    """Who may decide what this rule escalates, by the name that they give as `by`. By default, anyone."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.model is not None and (self.tool is not None or self.tags):
            raise ValueError("a rule is about models or about tools; write two rules")
        if self.approvers and self.effect != "escalate":
            raise ValueError('only a rule with effect="escalate" has approvers')
        if self.approvers == ():
            raise ValueError("approvers is empty; name someone, or leave it out to let anyone decide")
        if inspect.iscoroutinefunction(self.when):
            raise ValueError("`when` must be a plain function; use the before_tool hook for async checks")
        return self

    def matches(self, action: Action) -> bool:
        """Whether all of this rule's conditions hold for a call."""
        if (self.model is not None) != (action.kind == "model"):
            return False
        if not fnmatchcase(action.name, self.model or self.tool or "*") or not self.tags <= action.tags:
            return False
        return self.when is None or bool(
            self.when(replace(action, arguments=copy.deepcopy(action.arguments)))
        )


class Verdict(NamedTuple):
    effect: Effect
    by: str
    reason: str | None = None
    approvers: tuple[str, ...] = ()


def judge(rules: Sequence[Rule], action: Action) -> Verdict | None:
    """The verdict of the first rule that matches."""
    for number, rule in enumerate(rules, 1):
        by = f"rule {rule.name or number}"
        try:
            if rule.matches(action):
                return Verdict(rule.effect, by, rule.reason, rule.approvers or ())
        except Exception as error:
            return Verdict("deny", by, f"the rule raised {type(error).__name__}")
    return None


_T = TypeVar("_T")
_Change: TypeAlias = _T | Awaitable[_T | None] | None


Deps = TypeVar("Deps", default=Any, covariant=True)
_Words = Annotated[
    str, AfterValidator(lambda text: checked_text(well_formed(text), "text", MAX_PROMPT_CHARACTERS))
]


@dataclass(frozen=True, kw_only=True)
class RunContext(Generic[Deps]):
    """What a hook, a `deps` function or an `instructions` function is told about the run."""

    run_id: str | None
    """The run at hand. It is `None` outside one, as during `compact()` or the import of a history."""
    conversation_id: str
    """The conversation that the run is in."""
    workspace: WorkspaceInfo
    """The workspace that the conversation is in."""
    context: Any
    """The JSON that the prompt was given as `context`, or `None`."""
    user: str | None = None
    """The user of the conversation, or `None` if it has none."""
    deps: Deps = field(default=None, repr=False)  # type: ignore[assignment]
    """What the agent's `deps` function gave. That function itself sees `None` here."""


class Replace(Positional):
    """What `check_input` or `check_output` returns to go on with another text."""

    text: _Words = Field(kw_only=False)
    """What is stored and sent on in place of the checked text. It may not be blank."""


class Block(Positional):
    """What `check_input` or `check_output` returns to drop the text and end the run."""

    message: _Words = Field(kw_only=False)
    """The run's answer, which the user gets as `output`. It may not be blank."""


Guardrail = Callable[[RunContext, str], _Change[Replace | Block]]


class Hooks(Config):
    """Functions that see, and may change, the steps of each run.

    Each is sync or async, takes a `RunContext` first, and returns `None` to change nothing. After a crash a
    hook may be called again for the same step.
    """

    before_run: Callable[[RunContext, str], _Change[str]] | None = None
    """Sees the prompt's text before it is stored, and may replace it. If it raises, no run starts."""
    transform_context: Callable[[RunContext, list[Message]], _Change[Sequence[Message]]] | None = None
    """May replace the messages of one request. History is unchanged, and calls keep their results."""
    before_tool: Callable[[RunContext, ToolCall], _Change[Deny | dict[str, Any]]] | None = None
    """May block the call or return other arguments, before policy and approval. Raising blocks it."""
    after_tool: Callable[[RunContext, ToolCall, ToolMessage], _Change[Any]] | None = None
    """May return what the tool should have returned. If it raises, the result is withheld."""
    before_compaction: Callable[[RunContext, list[Message]], _Change[str]] | None = None
    """Sees what is about to be summarised, and may return the summary itself."""
    before_run_end: Callable[[RunContext, AssistantMessage], _Change[str]] | None = None
    """Sees the answer, and may return a message that makes the run go on."""
    check_input: Guardrail | None = None
    """Sees each text of a user before anything else does, and may return `Replace` or `Block`.

    If it raises, the text is refused.
    """
    check_output: Guardrail | None = None
    """Sees each text of the model before it is stored or streamed, and may return `Replace` or `Block`.

    If it raises, the run fails without the text.
    """

    @field_validator("check_input", "check_output")
    @classmethod
    def _check_parameters(cls, hook: Guardrail | None) -> Guardrail | None:
        """A guardrail's own errors are never quoted, so this one would be hard to find later."""
        try:
            signature = inspect.signature(hook, follow_wrapped=False) if hook else None
        except ValueError:  # Some built-in functions have none.
            return hook
        try:
            if signature is not None:
                signature.bind("run", "text")
        except TypeError:
            raise ValueError("give a function that takes (run, text)") from None
        return hook
