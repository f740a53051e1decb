"""Random workflows whose steps end in random order, and whose agents die at random commits."""

import asyncio
import os
import random
import secrets

import pytest

from agents_kit import Allow, IntegrationError
from providers_kit.testing import ScriptedModel
from tests.durability.faults import FaultyStore
from tests.durability.programs import World, generate, signals_in
from tests.support.waiting import until

SEEDS = int(os.environ.get("JOB_PROGRAM_SEEDS", "20"))
DEATHS = 5


async def live(shop, store, world, name):
    """One agent's try at the job. The signals come while it runs."""
    model = ScriptedModel.from_function(lambda _: secrets.token_hex())
    agent = await shop.agent(store, model=model, max_recoveries=DEATHS, approver=lambda _: Allow())

    async def see_through():
        workspace = await agent.workspace("shop")
        job = await workspace.start_workflow(world.main, world.program, "root", name=name)
        for number in range(signals_in(world.program)):
            await job.signal("go", number, idempotency_key=str(number))
        return await job.wait()

    return agent, asyncio.create_task(see_through())


async def die_on_the_way(shop, real, world, chance):
    store = FaultyStore(real)
    agent, work = await live(shop, store, world, "disturbed")
    is_killed = chance.random() < 0.8  # Otherwise it shuts down.
    store.fail_commit(chance.randint(1, 14), landed=chance.random() < 0.5, lasting=is_killed)
    await until(lambda: store.struck or work.done())
    if is_killed:
        await store.die()
    work.cancel()
    [outcome] = await asyncio.gather(work, return_exceptions=True)
    await agent.shutdown()
    if isinstance(outcome, Exception) and not isinstance(outcome, IntegrationError):
        raise outcome


async def finish(shop, real, world, name):
    agent, work = await live(shop, real, world, name)
    result = await work
    await agent.shutdown()
    return result


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_a_job_that_keeps_dying_ends_as_one_that_is_undisturbed(shop, seed):
    chance, real = random.Random(seed), await shop.connect()
    program = generate(chance)
    expected = await finish(shop, real, World(program, seed), "undisturbed")

    world = World(program, seed + 1)
    for _ in range(DEATHS):
        await die_on_the_way(shop, real, world, chance)

    assert await finish(shop, real, world, "disturbed") == expected
    assert {place: values for place, values in world.seen.items() if len(values) > 1} == {}
    assert {place: keys for place, keys in world.keys.items() if len(keys) > 1} == {}
    assert set(world.effects.values()) <= {1}
    assert sorted(world.signals.values()) == list(range(signals_in(program)))
