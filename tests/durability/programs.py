"""Random workflows. A program is a tree of tuples, and a place is the path to one of its nodes."""

import asyncio
import random
from collections import Counter, defaultdict

from agents_kit import DeadlineError
from agents_kit.workflows import OutcomeUnknownError, step, step_key, workflow

STEPS = ["once", "again", "same", "same", "flaky", "caught", "approved", "value", "prompt", "chat"]
LEAVES = [*STEPS, "sleep", "silence", "map_steps"]
SIGNALS = ["signal", "impatient"]
BRANCHES = [
    "sequence",
    "sequence",
    "gather",
    "gather",
    "group",
    "arrival",
    "child",
    "failing_child",
    "map",
    "race",
]
WIDTH = 3


def generate(chance, depth=3, leaves=(*LEAVES, *SIGNALS)):
    if depth == 0 or (depth < 3 and chance.random() < 0.25):
        return (chance.choice(leaves),)
    kind = chance.choice(BRANCHES)
    count = 1 if kind == "map" else chance.randint(2, WIDTH)
    if kind == "race":  # How many signals a loser takes would depend on timing.
        leaves = LEAVES
    return (kind, *(generate(chance, depth - 1, leaves) for _ in range(count)))


def signals_in(node):
    kind, *parts = node
    return (kind in SIGNALS) + sum(map(signals_in, parts)) * (WIDTH if kind == "map" else 1)


async def first_of(calls):
    """The index and the result of the winner. The others are cancelled."""
    tasks = [asyncio.create_task(call) for call in calls]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    return next((index, task.result()) for index, task in enumerate(tasks) if task in done)


class World:
    """Runs a program, and keeps what happened outside the store. A node's result never depends on timing."""

    def __init__(self, program, seed):
        self.program, self._chance = program, random.Random(seed)
        self.effects = Counter()
        """Of the steps that must not run twice."""
        self.keys = defaultdict(set)
        self.seen = defaultdict(set)
        """What may differ between jobs, but not between the replays of one."""
        self.signals = {}
        self._tries = Counter()

        @workflow
        async def main(flow, node: list, place: str):
            return await self.run(flow, node, place)

        self.main = main

    async def run(self, flow, node, place):
        kind, *parts = node
        return await getattr(self, f"_{kind}")(flow, place, *parts)

    def _see(self, place, value):
        self.seen[place].add(repr(value))

    async def _dawdle(self):
        await asyncio.sleep(self._chance.choice([0, 0, 0.001, 0.003, 0.008]))

    async def act(self, place: str) -> str:
        self.effects[place] += 1
        await self._dawdle()
        return place

    @step(idempotent=True)
    async def repeatable(self, place: str) -> str:
        self.keys[place].add(step_key())
        await self._dawdle()
        return place

    @step(idempotent=True, approval=True)
    async def guarded(self, place: str) -> str:
        return await self.repeatable(place)

    @step(idempotent=True)
    async def draw(self) -> float:
        await self._dawdle()
        return self._chance.random()

    @step(idempotent=True, retries=2, retry_delay=0.001)
    async def stumble(self, place: str) -> str:
        self.keys[place].add(step_key())
        self._tries[place] += 1
        await self._dawdle()
        if self._tries[place] <= 2:
            raise OSError(place)
        return place

    @step(idempotent=True)
    async def refuse(self, place: str) -> None:
        await self._dawdle()
        raise KeyError(place)

    async def _once(self, flow, place):
        try:
            self._see(place, await flow.step(self.act, place))
            assert self.effects[place] == 1
        except OutcomeUnknownError:
            self._see(place, "unknown")
        return place

    async def _approved(self, flow, place):
        return await flow.step(self.guarded, place)

    async def _again(self, flow, place):
        return await flow.step(self.repeatable, place)

    async def _same(self, flow, place):
        """Only their order tells these calls apart. The next blocks the job if it gets another's result."""
        self._see(place, drawn := await flow.step(self.draw))
        await flow.step(self.repeatable, f"{place} {drawn}")

    async def _flaky(self, flow, place):
        return await flow.step(self.stumble, place)

    async def _caught(self, flow, place):
        try:
            await flow.step(self.refuse, place)
        except KeyError as error:
            return await flow.step(self.repeatable, error.args[0])
        raise AssertionError

    async def _sleep(self, flow, place):
        await flow.sleep(self._chance.choice([0, 0.002, 0.01]))

    async def _signal(self, flow, place):
        self.signals[place] = await flow.wait_for("go")
        self._see(place, self.signals[place])

    async def _impatient(self, flow, place):
        """A signal that comes just too late for one wait must go to the next."""
        index, payload = await first_of([flow.wait_for("go"), flow.sleep(0.002)])
        self.signals[place] = await flow.wait_for("go") if index else payload
        self._see(place, (index, self.signals[place]))

    async def _silence(self, flow, place):
        try:
            return await flow.wait_for("never", timeout=0.003)
        except DeadlineError:
            return "silence"

    async def _value(self, flow, place):
        self._see(place, (await flow.uuid(), await flow.now(), await flow.random()))

    async def _prompt(self, flow, place):
        """The model's reply is another at each call."""
        self._see(place, (await flow.prompt("Say something.")).output)

    async def _chat(self, flow, place):
        self._see(place, (await flow.prompt("Say something.", conversation=flow.job_id)).output)

    def _each(self, flow, place, parts):
        return [self.run(flow, part, f"{place}.{index}") for index, part in enumerate(parts)]

    async def _sequence(self, flow, place, *parts):
        return [await self.run(flow, part, f"{place}.{index}") for index, part in enumerate(parts)]

    async def _gather(self, flow, place, *parts):
        return await asyncio.gather(*self._each(flow, place, parts))

    async def _group(self, flow, place, *parts):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in self._each(flow, place, parts)]
        return [task.result() for task in tasks]

    async def _arrival(self, flow, place, *parts):
        """The order in which tasks end is the same at a replay."""
        order = []

        async def arrive(index, part):
            result = await self.run(flow, part, f"{place}.{index}")
            order.append(index)
            return result

        results = await asyncio.gather(*(arrive(*each) for each in enumerate(parts)))
        self._see(place, order)
        return results

    async def _race(self, flow, place, *parts):
        self._see(place, await first_of(self._each(flow, place, parts)))

    async def _child(self, flow, place, *parts):
        return await flow.step(self.main, ["sequence", *parts], place)

    async def _failing_child(self, flow, place, *parts):
        @workflow
        async def failing(flow, place: str):
            raise LookupError(await self._gather(flow, place, *parts))

        try:
            await flow.step(failing, place)
        except LookupError as error:
            return error.args[0]
        raise AssertionError

    async def _map(self, flow, place, part):
        @workflow
        async def item(flow, place: str):
            return await self.run(flow, part, place)

        return await flow.map(item, [f"{place}.{index}" for index in range(WIDTH)], concurrency=2)

    async def _map_steps(self, flow, place):
        places = [f"{place}.{index}" for index in range(WIDTH)]
        outcomes = await flow.map(self.act, places, concurrency=2, return_exceptions=True)
        self._see(place, outcomes)
        return [
            place if isinstance(outcome, OutcomeUnknownError) else outcome
            for place, outcome in zip(places, outcomes, strict=True)
        ]
