"""What the tests of workflows share."""

from tests.support.waiting import until


async def reaches(job, status):
    async def has_status():
        return (await job.info()).status == status

    await until(has_status)


async def steps_of(job):
    return [(step.name, step.status) for step in (await job.info()).steps]


async def replayed(office, function, *args):
    """The result of a workflow that waits for "go", from a new agent that replays what came before."""
    await reaches(await office.start(function, *args), "waiting")
    await office.reopen()
    job = await office.start(function, *args)
    await job.signal("go")
    return await job.wait()
