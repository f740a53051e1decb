"""When a routine is due. Times are seconds since the epoch."""

import time
from datetime import datetime
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import Field, model_validator

from _kit_core.values import Positional
from agents_kit._values.workspaces import Name

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_CENTURY = 100 * 365 * 86_400


class Cron(Positional):
    """The times that a cron expression names, on the wall clock of an IANA time zone."""

    expr: str = Field(kw_only=False, max_length=1000)
    timezone: str = Field(default="UTC", max_length=100)
    type: Literal["cron"] = Field(default="cron", repr=False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{self.timezone!r} is no time zone; use a name like 'Europe/Paris'") from None
        try:
            self.next_after(time.time())
        except (CronSimError, ValueError) as error:
            raise ValueError(
                f"{self.expr!r:.80} is not a cron expression ({error}); write one like '0 9 * * 1-5'"
            ) from None
        return self

    def next_after(self, moment: float) -> float:
        """The first due time beyond `moment`."""
        start = datetime.fromtimestamp(moment, ZoneInfo(self.timezone))
        for due in CronSim(_SHORTHANDS.get(self.expr.strip(), self.expr), start):
            if due.timestamp() > moment:  # In a repeated hour, the first match can lie in its first pass.
                return due.timestamp()
        raise ValueError("no date matches it")


class Interval(Positional):
    """Every so many seconds, counted from when the routine was added or resumed."""

    seconds: float = Field(kw_only=False, ge=0.01, le=_CENTURY)
    type: Literal["interval"] = Field(default="interval", repr=False)


class Event(Positional):
    """Each time `Workspace.emit_event` is called with this name."""

    name: Name = Field(kw_only=False)
    type: Literal["event"] = Field(default="event", repr=False)


Trigger = Annotated[Cron | Interval | Event, Field(discriminator="type")]


def next_due(trigger: Trigger, now: float, previous: float | None = None) -> float | None:
    """The first due time beyond `now`. An interval keeps in step with its `previous` one."""
    start = now if previous is None else previous
    match trigger:
        case Cron():
            return trigger.next_after(max(start, now))
        case Interval(seconds=seconds):
            due = start + (max(0, now - start) // seconds + 1) * seconds
            return due if due > now else due + seconds
    return None
