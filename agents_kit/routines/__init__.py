"""Unattended work: routines and their triggers, repair, and the registry of workers."""

from agents_kit._store.workers import WorkerInfo
from agents_kit._values.routines import (
    Cron,
    Event,
    Heartbeat,
    Interval,
    Prompt,
    RoutineAction,
    RoutineInfo,
    RoutineRun,
    SendMessage,
    StartWorkflow,
    Trigger,
)
from agents_kit._values.runs import Problem, RepairResult

__all__ = [
    "Cron",
    "Event",
    "Heartbeat",
    "Interval",
    "Problem",
    "Prompt",
    "RepairResult",
    "RoutineAction",
    "RoutineInfo",
    "RoutineRun",
    "SendMessage",
    "StartWorkflow",
    "Trigger",
    "WorkerInfo",
]
