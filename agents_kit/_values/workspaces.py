"""What a workspace is: a name, a context, a revision, and the defaults that prompts take from it."""

import os
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, ValidationInfo, WrapValidator, model_validator

from _kit_core.values import Coerced, StrPath, Value, default, is_stored, well_formed
from agents_kit._values.foreign_paths import ForeignPath, is_foreign
from agents_kit._values.knowledge import KnowledgePolicy
from providers_kit import ThinkingLevel
from providers_kit._money import Dollars


class ToolSelection(Value):
    """The tools on offer, and whether the model must call one before it answers."""

    mode: Literal["auto", "none", "required"] = "auto"
    """With `"auto"` the model chooses, with `"none"` it calls no tool, and with `"required"` at least one."""
    names: Coerced[tuple[str, ...] | None, Sequence[str] | None] = default(None)
    """The only tools to offer, or `None` for all of the agent's."""

    AUTO: ClassVar["ToolSelection"]
    """Offers every tool, and lets the model choose."""
    NONE: ClassVar["ToolSelection"]
    """Lets the model call no tool."""
    REQUIRED: ClassVar["ToolSelection"]
    """Offers every tool, and demands a call to one before the answer."""

    @classmethod
    def allowed(cls, names: Iterable[str] | str, *more: str) -> Self:
        """Offer only these tools."""
        return cls(names=(names, *more) if isinstance(names, str) else (*names, *more))

    @classmethod
    def required_one_of(cls, names: Iterable[str] | str, *more: str) -> Self:
        """Offer only these tools, and demand a call to one."""
        return cls(mode="required", names=cls.allowed(names, *more).names)

    @model_validator(mode="before")
    @classmethod
    def _from_mode(cls, value: Any) -> Any:
        return {"mode": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.names is not None and not 0 < len(self.names) == len(set(self.names)):
            raise ValueError("name at least one tool, and each only once")
        return self


ToolSelection.AUTO = ToolSelection.model_construct()
ToolSelection.NONE = ToolSelection.model_construct(mode="none")
ToolSelection.REQUIRED = ToolSelection.model_construct(mode="required")


SandboxMode = Literal["read_only", "workspace_write", "full_access"]
"""What the built-in file and shell tools may do. Your own tools are never confined.

- `"read_only"`: read the workspace's roots.
- `"workspace_write"`: also write the roots that are writable.
- `"full_access"`: reach any path but the store and your logins, with an approval for each change or command.
"""
MAX_NAME_LENGTH = 512


def checked_text(text: str, noun: str, longest: int) -> str:
    if not text.strip() or len(text) > longest:
        raise ValueError(f"give a {noun} of 1 to {longest:,} characters that is not blank")
    text.encode()  # A lone surrogate raises a ValueError here.
    return text


def _absolute(given: Any, as_path: Callable[[Any], Path], info: ValidationInfo) -> Path:
    if isinstance(given, ForeignPath):
        return given
    if is_stored(info) and isinstance(given, str) and is_foreign(given):
        return ForeignPath(given)
    if "\0" in str(path := as_path(given)):
        raise ValueError("a path cannot hold a NUL character")
    return Path(os.path.normpath(path.expanduser().absolute()))


Name = Annotated[str, AfterValidator(lambda name: checked_text(name, "name", MAX_NAME_LENGTH))]
AbsolutePath = Annotated[Path, WrapValidator(_absolute)]


class WorkspaceRoot(Value):
    """A folder that the workspace's tools can reach. Where roots nest, the innermost one decides."""

    path: Coerced[AbsolutePath, StrPath]
    """The folder. `~` is expanded, and a relative path is made absolute at once."""
    access: Literal["read_only", "read_write"] = "read_write"
    """Whether the built-in tools may also change what is in it."""


class WorkspaceContext(Value):
    """Where a workspace's tools work, and what they may do. A root may be given as a plain path."""

    roots: Coerced[tuple[WorkspaceRoot, ...], Sequence[WorkspaceRoot | StrPath]] = default(())
    """The folders that the built-in tools can reach. If only `cwd` is given, that is the one root."""
    cwd: Coerced[AbsolutePath | None, StrPath | None] = default(None)
    """Where relative paths start, inside a root. By default the first root, or `None` if there is none."""
    sandbox: SandboxMode = "workspace_write"
    """How the built-in file and shell tools are confined."""
    network: bool = False
    """Whether sandboxed commands may use the network, and web search and fetch are offered."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, fields: Any, info: ValidationInfo) -> Any:
        if not isinstance(fields, dict) or not isinstance(fields.get("roots", ()), list | tuple):
            return fields
        roots = [
            WorkspaceRoot.model_validate(
                {"path": root} if isinstance(root, str | os.PathLike) else root, context=info.context
            )
            for root in fields.get("roots", ())
        ]
        cwd = fields.get("cwd") or (roots[0].path if roots else None)
        return {**fields, "roots": roots or ([{"path": cwd}] if cwd else []), "cwd": cwd}

    @model_validator(mode="after")
    def _check_roots(self) -> Self:
        if any(isinstance(root.path, ForeignPath) for root in self.roots):
            return self  # Only their own system can compare them.
        if self.cwd and not any(self.cwd.is_relative_to(root.path) for root in self.roots):
            raise ValueError(f"cwd {self.cwd} lies outside every root; add a root that holds it")
        if len({root.path for root in self.roots}) < len(self.roots):
            raise ValueError("a root is listed twice; list each once")
        return self


class Defaults(Value):
    """Settings that a prompt takes from its conversation, else its workspace, else its agent.

    A field that is `None` leaves the choice to the next of these.
    """

    model: Name | None = None
    """The model to call, such as `"openai/gpt-5"` or `"local"`."""
    instructions: Annotated[str, AfterValidator(well_formed)] | None = None
    """The start of the system prompt. It replaces the instructions of the wider levels."""
    extra_instructions: Annotated[str, AfterValidator(well_formed)] | None = None
    """Added to the instructions. Those of the workspace, the conversation and the prompt all apply."""
    reasoning_effort: ThinkingLevel | None = None
    """How much the model thinks before it answers."""
    knowledge_policy: KnowledgePolicy | None = None
    """Which knowledge is searched for passages to add to a prompt."""
    tool_selection: ToolSelection | None = None
    """Which tools are offered, and whether the model must call one."""


def laid_over(base: Defaults, change: Defaults) -> Defaults:
    """`base` with the defaults that `change` was given, where an explicit `None` clears one."""
    given = change.model_fields_set & Defaults.model_fields.keys()
    return base.model_copy(update={name: getattr(change, name) for name in given})


class Budget(Value):
    """The US dollars that a workspace may spend in each day or month, in UTC."""

    usd: Dollars
    """Once this much is spent in the period, further model calls raise `LimitError`."""
    per: Literal["day", "month"]
    """The calendar period after which the count starts again."""


class WorkspaceInfo(Value):
    """A workspace as it is stored."""

    id: str
    """What `Agent.get_workspace` takes, such as `workspace_0a1b...`. It never changes."""
    name: Name
    """What `Agent.workspace` finds it by. It is unique in the agent."""
    context: WorkspaceContext
    """Its folders, and what the built-in tools may do there."""
    defaults: Defaults
    """The settings that its prompts take unless they or their conversations give their own."""
    revision: int
    """Starts at 1 and rises with each update. Pass it as `expected_revision` to update or delete."""
    budget: Budget | None = Field(default=None, exclude_if=lambda budget: budget is None)
    """What `Workspace.set_budget` has set, or `None` if there is no limit."""


class _WorkspaceChange(Defaults):
    """`context` and `defaults` replace the whole; each other field replaces its own part of them."""

    context: WorkspaceContext | None = None
    """Its folders, sandbox and network as one value. `root`, `sandbox` and `network` win over it."""
    defaults: Defaults | None = None
    """All of its defaults as one value. A default that is also given by itself wins over this."""
    root: Coerced[AbsolutePath | None, StrPath | None] = default(None)
    """One writable folder, as its only root and its `cwd`."""
    sandbox: SandboxMode | None = None
    """How the built-in file and shell tools are confined. A new workspace has `"workspace_write"`."""
    network: bool | None = None
    """Whether sandboxed commands and the web tools may use the network. In a new workspace they may not."""


def changed_by(info: WorkspaceInfo, change: _WorkspaceChange) -> WorkspaceInfo:
    context = dict(change.context or info.context)
    if change.root not in (None, context["cwd"]):
        context |= {"roots": [change.root], "cwd": change.root}
    context |= {
        name: value for name in ("sandbox", "network") if (value := getattr(change, name)) is not None
    }
    defaults = laid_over(change.defaults or info.defaults, change)
    return info.model_copy(update={"context": WorkspaceContext(**context), "defaults": defaults})


class NewWorkspace(_WorkspaceChange):
    """The request of `Agent.new_workspace`."""

    name: Name
    """What `Agent.workspace` finds it by: unique in the agent, and up to 512 characters."""


class UpdateWorkspaceRequest(_WorkspaceChange):
    """The request of `Agent.update_workspace`. What is not given is kept."""

    id: str
    """The workspace to change."""
    expected_revision: PositiveInt
    """The `revision` that you last saw. If it has another by now, the call raises `ConflictError`."""
    name: Name | None = None
    """A new name, or `None` to keep the old one."""


class DeleteWorkspaceRequest(Value):
    """The request of `Agent.delete_workspace`."""

    id: str
    """The workspace to delete."""
    expected_revision: PositiveInt
    """The `revision` that you last saw. If it has another by now, the call raises `ConflictError`."""


class WorkspaceUpdateReadiness(StrEnum):
    """The answer of `Agent.check_workspace_update`. It reserves nothing."""

    READY = "ready"
    """The update would have gone through at that moment."""
    BUSY = "busy"
    """A run or an ingest was in progress, so the update would have raised `BusyError`."""
