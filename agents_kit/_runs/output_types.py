"""The output types that this agent was given. A store holds only their schemas, which lack the validators."""

from collections import OrderedDict
from typing import Any

from agents_kit._values.schemas import schema_of
from agents_kit.journal._state import RunState

_MAX_RUNS = 100_000
"""Other processes may end the runs unseen, so the oldest are forgotten."""


class OutputTypes:
    def __init__(self) -> None:
        self._by_run: OrderedDict[str, Any] = OrderedDict()

    def remember(self, run_id: str, output_type: Any) -> None:
        if output_type is not None and not isinstance(output_type, dict):
            self._by_run[run_id] = output_type
            if len(self._by_run) > _MAX_RUNS:
                self._by_run.popitem(last=False)

    def forget(self, run_id: str) -> None:
        self._by_run.pop(run_id, None)

    def of(self, run: RunState) -> Any:
        """The type behind a run's stored schema, or `None` if it is not at hand."""
        known = self._by_run.get(run.id)
        return known if known is not None and schema_of(known) == run.start.settings.output_schema else None
