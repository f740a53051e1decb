"""Which tools a model is offered. A hosted call cannot be stopped, so its tool is judged beforehand."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Self, cast

from _kit_core.errors import InvalidConfigError
from agents_kit._calling.tool import BY_DEFAULT, Permissions, Tool, VendorTool
from agents_kit._runs.setup import Setup
from agents_kit._values.policy import Rule, Verdict
from agents_kit.config import CustomToolApproval
from providers_kit import ToolSpec

logger = logging.getLogger("agents_kit")

_TWINS = {"web_search": "web_fetch", "web_fetch": "web_search"}


class _UnknownArguments(Mapping[str, Any]):
    """Looks empty, and notes that a rule has looked."""

    was_read = False

    def __getitem__(self, name: str) -> Any:
        self.was_read = True
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        self.was_read = True
        return iter(())

    def __len__(self) -> int:
        self.was_read = True
        return 0

    def __repr__(self) -> str:
        self.was_read = True
        return "{}"

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Offers:
    """One for an agent, so that each cause of withholding a tool is logged once."""

    def __init__(self, mode: CustomToolApproval) -> None:
        self._mode = mode
        self._logged: set[tuple[str, str]] = set()

    def specs(self, setup: Setup, policy: tuple[Rule, ...]) -> list[ToolSpec]:
        withheld = {
            tool.name: cause
            for tool in setup.tools.values()
            if isinstance(tool, VendorTool) and (cause := self._objection(tool, setup, policy))
        }
        specs = [
            _alone(tool.spec) if withheld or self._twin_is_ruled_out(tool, setup, policy) else tool.spec
            for tool in setup.tools.values()
            if tool.name not in withheld
        ]
        selection = setup.settings.tool_selection
        for name, cause in withheld.items():
            if not specs and selection and selection.mode == "required":
                raise InvalidConfigError(f"A tool call is required, but {name} is not offered: {cause}.")
            if (name, cause) not in self._logged:
                self._logged.add((name, cause))
                logger.warning(
                    "%s is not offered in the workspace %r: %s.", name, setup.workspace.name, cause
                )
        return specs

    def _objection(self, tool: Tool, setup: Setup, policy: tuple[Rule, ...]) -> str | None:
        if not setup.workspace.context.network:
            return "it needs a workspace with network=True"
        verdict, reads_arguments = self._judge(tool, setup, policy)
        remedy = f'To offer it, put Rule(effect="allow", tool="{tool.name}") first'
        if reads_arguments:
            return f"a rule reads its arguments, which are not known before the vendor runs it. {remedy}"
        by = f"tool_approval={self._mode.value!r}" if verdict.by == BY_DEFAULT else verdict.by
        if verdict.effect == "escalate":
            return f"{by} asks for an approval, which a hosted call cannot wait for. {remedy}"
        return f"{by} denies it" if verdict.effect == "deny" else None

    def _twin_is_ruled_out(self, tool: Tool, setup: Setup, policy: tuple[Rule, ...]) -> bool:
        """Some vendors search and fetch with one tool, so a rule counts for the one that the agent lacks."""
        if not tool.spec.hosted:
            return False
        name = _TWINS[tool.spec.hosted.name]
        if any(other.spec.hosted and other.spec.hosted.name == name for other in setup.tools.values()):
            return False
        twin = replace(tool, spec=tool.spec.model_copy(update={"name": name}))
        verdict, reads_arguments = self._judge(twin, setup, policy)
        return reads_arguments or (verdict.by != BY_DEFAULT and verdict.effect != "allow")

    def _judge(self, tool: Tool, setup: Setup, policy: tuple[Rule, ...]) -> tuple[Verdict, bool]:
        """The verdict, and whether a rule read the arguments to reach it."""
        permissions = Permissions(setup.workspace, lambda: setup.context, policy, self._mode, setup.user)
        arguments = _UnknownArguments()
        return permissions.verdict(tool, cast("dict[str, Any]", arguments)), arguments.was_read


def _alone(spec: ToolSpec) -> ToolSpec:
    """Tell the provider that the other hosted tool is forbidden."""
    if spec.hosted is None:
        return spec
    return spec.model_copy(update={"hosted": spec.hosted.model_copy(update={"alone": True})})
