"""The handle of a job."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Any, Generic

from _kit_core.errors import IntegrationError, KitError
from _kit_core.lazy import LazyModule
from agents_kit._api.handle import Target, checked_position, on_any_loop
from agents_kit._values import displays
from agents_kit._values.runs import T

if TYPE_CHECKING:
    from agents_kit import workflows
    from agents_kit._store.jobs import JobAddress, JobHead
    from agents_kit.workflows._following import JobFollower
    from agents_kit.workflows._jobs import Jobs
else:
    workflows = LazyModule("agents_kit.workflows")


@on_any_loop
class Job(Generic[T]):
    """One start of a workflow. Get one from `Workspace.start_workflow` or `get_job`.

    Dropping this handle, or cancelling `wait`, stops nothing.
    """

    def __init__(self, target: Target, head: "JobHead") -> None:
        self._target = target
        self._head = head
        self._callee = target.jobs.get().callee_of(head)
        self._last_read: workflows.JobInfo | None = None
        """Kept only in a notebook, whose display cannot wait for the store."""

    @property
    def id(self) -> str:
        """What `Workspace.get_job` takes to find this job again, in any process."""
        return self._head.id

    @property
    def name(self) -> str:
        """The name that it was started under, which is unique in its workspace. Without one, its `id`."""
        return self._head.name

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def _repr_html_(self) -> str | None:
        return displays.load().html_of(self)

    def _ipython_display_(self) -> None:
        displays.load().show(self)

    async def info(self) -> "workflows.JobInfo":
        """The job's status and steps. This reads its whole log, and starts nothing."""
        from agents_kit.workflows._reading import job_info

        info = await job_info(self._jobs, self._head.address)
        self._last_read = info if self._target.viewer else None
        return info

    async def wait(self) -> T:
        """Wait through any sleeps, signals and approvals, and return the workflow's result.

        If this agent has the workflow, it takes the job up whenever that is due and nobody else does. If the
        workflow raised an exception, this raises it too.

        Raises:
            AbortedError: The job was cancelled.
            InvalidStateError: The job is blocked, because the code does not fit its stored steps.
        """
        try:
            result: T = await self._follower.result(self._callee)
        except Exception as error:
            if not isinstance(error, IntegrationError):  # The store may be away.
                await self._read_for_display()
            raise
        await self._read_for_display()
        return result

    async def signal(self, name: str, payload: Any = None, *, idempotency_key: str | None = None) -> bool:
        """Store a signal, with a JSON payload, for one `flow.wait_for(name)` to take now or later.

        A signal that repeats an `idempotency_key` is dropped. It returns `False`, and stores nothing, if the
        job has completed or was cancelled.
        """
        return await self._jobs.signal(self._head.address, name, payload, idempotency_key)

    async def cancel(self) -> None:
        """End the job for good, in whichever process it is, with its child workflows and prompts."""
        await self._follower.cancel()
        await self._read_for_display()

    async def retry(self) -> None:
        """Go on with a job that has failed. Only what failed runs again, and `wait` gives the new outcome.

        It also runs the failed items of a completed job's last `flow.map` again, and does nothing while the
        job has not ended.

        Raises:
            InvalidStateError: The job was cancelled, or has completed with nothing to retry.
        """
        await self._jobs.retry(self._head.address)

    async def events(self, *, after: int | None = None) -> AsyncGenerator["workflows.JobEvent", None]:
        """Yield the job's events, from its start or beyond the position `after`, until `wait` would end."""
        async with aclosing(self._follower.events(checked_position(after or 0))) as events:
            async for event in events:
                yield event

    async def _read_for_display(self) -> None:
        if self._target.viewer:
            with suppress(KitError):
                await self.info()

    @property
    def _jobs(self) -> "Jobs":
        self._target.require_open()
        return self._target.jobs.get()

    @property
    def _follower(self) -> "JobFollower":
        from agents_kit.workflows._following import JobFollower

        return JobFollower(self._jobs, self._head.address, self._target.require_open)


def known_of(job: Job[Any]) -> "tuple[Target, workflows.JobInfo | None]":
    """What a display can have without the store, even once the agent has shut down."""
    return job._target, job._last_read  # noqa: SLF001


def place_of(job: Job[Any]) -> "tuple[Jobs, JobAddress]":
    """The one way in for the shells."""
    return job._jobs, job._head.address  # noqa: SLF001
