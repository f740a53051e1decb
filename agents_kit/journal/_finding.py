"""Finding a run among the records of a history."""

from collections.abc import Sequence

from _kit_core.errors import NotFoundError
from agents_kit.journal import _records as records
from agents_kit.journal._records import Placed


def start_of(path: Sequence[Placed], run_id: str | None) -> int:
    """Where in a path a run starts, or the first run."""
    for index, (_, _, record) in enumerate(path):
        if isinstance(record, records.RunStarted) and run_id in (None, record.run_id):
            return index
    raise NotFoundError(f"This history has no run {run_id!r:.80}; it may be queued, or have been undone.")
