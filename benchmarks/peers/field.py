"""Who takes part, and the work that they are given."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Entrant:
    label: str
    module: str
    environment: str | None
    """The name of a file in `requirements/`, or `None` for the environment that runs the harness."""
    options: dict = field(default_factory=dict)
    rival: bool = False
    """A peer that saves every step. Targets are set against the best of these."""


OURS, FLOOR = "agents-kit", "floor-sqlite"
ENTRANTS = {
    OURS: Entrant("agents-kit", "kit", None),
    "langgraph": Entrant("LangGraph", "langgraph", "langgraph", {"delta": False}, rival=True),
    "langgraph-delta": Entrant(
        "LangGraph, delta channel", "langgraph", "langgraph", {"delta": True}, rival=True
    ),
    "openai-agents": Entrant("OpenAI Agents", "openai_agents", "openai-agents", rival=True),
    "pydantic-ai": Entrant("Pydantic AI with DBOS", "pydantic_ai", "pydantic-ai", rival=True),
    "pydantic-ai-steps": Entrant(
        "Pydantic AI, StepPersistence", "pydantic_ai_steps", "pydantic-ai-steps", rival=True
    ),
    "agno-checkpoint": Entrant("Agno, checkpoints", "agno", "agno", {"checkpoint": "tool-batch"}, rival=True),
    "agno": Entrant("Agno, saving at the end", "agno", "agno", {"checkpoint": "runs"}),
    FLOOR: Entrant("Floor: httpx, two commits", "floor", "floor", {"saves": True}),
    "floor": Entrant("Floor: httpx, no storage", "floor", "floor", {"saves": False}),
}


@dataclass(frozen=True)
class Workload:
    task: str
    sizes: dict
    ours_only: bool = False
    once: bool = False
    """It runs in the first round only: it counts, or takes its own medians."""
    traced: bool = False

    def takes(self, who):
        if self.ours_only:
            return who == OURS
        # httpx's pool is slow under concurrency, so the floors are floors for one conversation only.
        return ENTRANTS[who].module != "floor" or self.sizes["conversations"] == 1


WORKLOADS = {
    "steps20": Workload("race", {"conversations": 1, "steps": 20}),
    "steps200": Workload("race", {"conversations": 1, "steps": 200}),
    "steps400": Workload("race", {"conversations": 1, "steps": 400}, ours_only=True, once=True),
    "concurrent100": Workload("race", {"conversations": 100, "steps": 5}),
    "concurrent1000": Workload("race", {"conversations": 1000, "steps": 5}, ours_only=True),
    "syncs": Workload("race", {"conversations": 1, "steps": 50}, once=True, traced=True),
    "stream": Workload("stream", {"deltas": 10_000}, ours_only=True),
    "stored": Workload("stored", {"few": 10, "many": 10_000}, ours_only=True, once=True),
    "churn": Workload("churn", {"conversations": 2500, "steps": 20}, ours_only=True, once=True),
    "long": Workload("long", {"few": 200, "many": 2000}, ours_only=True, once=True),
}
MEASURES = {name: [name] for name in WORKLOADS if name != "steps400"} | {
    "concurrent1000": ["concurrent100", "concurrent1000"],
    "start": ["steps20"],
    "memory": ["concurrent100"],
    "disk": ["steps20", "steps200", "steps400"],
}
"""What `--measure` takes, and the workloads behind each."""
