"""Durable workflows: async functions whose finished steps hand back their stored results after a crash."""

from _kit_core.errors import OutcomeUnknownError
from agents_kit._values.jobs import JobEvent, JobInfo, JobStatus, StepInfo
from agents_kit.workflows._declare import step, workflow
from agents_kit.workflows._flow import Flow
from agents_kit.workflows._steps import step_key

__all__ = [
    "Flow",
    "JobEvent",
    "JobInfo",
    "JobStatus",
    "OutcomeUnknownError",
    "StepInfo",
    "step",
    "step_key",
    "workflow",
]
