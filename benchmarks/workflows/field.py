"""Who is measured, in which forms, and at which sizes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Entrant:
    label: str
    module: str
    environment: str | None
    forms: dict
    """By case. The likely winner is first, since its time limits that of the others."""


OURS = "agents-kit"
ENTRANTS = {
    OURS: Entrant("agents-kit", "kit", None, {"row": ["async", "sync"], "fan": ["async", "sync"]}),
    "dbos": Entrant(
        "DBOS",
        "dbos",
        "dbos",
        {
            "row": ["sync+wal", "async+wal", "sync", "async"],
            "fan": ["threads+wal", "pool+wal", "queue+wal", "pool"],
        },
    ),
    "langgraph": Entrant(
        "LangGraph",
        "langgraph",
        "langgraph-functions",
        {"row": ["sync", "async"], "fan": ["sync batches", "async batches", "sync", "async"]},
    ),
}
STEPS = {"row": 1000, "fan": 10_000}
TRACED_STEPS = 500
RESUMED_STEPS = (25_000, 50_000, 100_000)
SLEEPERS = 10_000
IDLE_SECONDS = 20
