"""Ordered rules over tool calls and model calls."""

import copy
import inspect
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple, Self

from pydantic import model_validator

from _kit_core.values import Config
from agents_kit._values.workspaces import WorkspaceInfo

Effect = Literal["allow", "deny", "escalate"]


@dataclass(frozen=True, kw_only=True, slots=True)
class Action:
    """A tool call or model call that is about to be made."""

    kind: Literal["tool", "model"]
    name: str
    workspace: WorkspaceInfo
    context: Any = None
    tags: frozenset[str] = frozenset()
    arguments: dict[str, Any] = field(default_factory=dict)


class Rule(Config):
    """Matches a call when all that it names does. With `model` it is about model calls, otherwise tools."""

    effect: Effect
    tool: str | None = None
    """A name, or a pattern such as `github_*`."""
    model: str | None = None
    tags: Set[str] = frozenset()
    when: Callable[[Action], bool] | None = None
    """A quick, plain function. If it raises, the call is denied."""
    reason: str | None = None
    name: str | None = None
    """What the audit trail calls this rule; by default its number."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.model is not None and (self.tool is not None or self.tags):
            raise ValueError("a rule is about models or about tools; write two rules")
        if inspect.iscoroutinefunction(self.when):
            raise ValueError("`when` must be a plain function; use the before_tool hook for async checks")
        return self

    def matches(self, action: Action) -> bool:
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


def judge(rules: Sequence[Rule], action: Action) -> Verdict | None:
    """The verdict of the first rule that matches."""
    for number, rule in enumerate(rules, 1):
        by = f"rule {rule.name or number}"
        try:
            if rule.matches(action):
                return Verdict(rule.effect, by, rule.reason)
        except Exception as error:
            return Verdict("deny", by, f"the rule raised {type(error).__name__}")
    return None
