"""Random operations, done to a plain reference and to two agents: one stays open, one is always reopened."""

import asyncio
import os
import random

import pytest

from agents_kit import Allow, BusyError, Deny, KitError, tool
from agents_kit.tools import delegate_tool
from providers_kit import TextDelta, ToolCall
from providers_kit.testing import ScriptedModel
from tests.durability.faults import FaultyStore
from tests.durability.reference import PLANTED, TOOLS, Reference
from tests.storage.stores import stored_bytes

SEEDS = int(os.environ.get("STATE_MACHINE_SEEDS", "3"))
STEPS = 70
WEIGHTS = {"prompt": 8, "resume": 4, "decide": 3, "abort": 2, "crash": 2, "reopen": 1, "steer": 1}
WEIGHTS |= {"follow_up": 1, "compact": 3, "undo": 3, "redo": 3, "fork": 2, "delete_earlier": 2, "delete": 0.5}
HELPER = "Help."


def label(message):
    if message.role == "tool" and message.is_error:
        return "tool", "unknown" if message.outcome_unknown else "error"
    if message.role == "assistant" and message.tool_calls:
        return "assistant", message.tool_calls[0].name
    return message.role, message.text


class Subject:
    """The same operations on a real agent. Each returns once the run rests, or hangs in a model or tool."""

    def __init__(self, shop, store, name):
        self.requests, self.effects, self.summaries = [], [], []
        self._shop, self._real, self._name = shop, store, name
        self._hanging = asyncio.Event()
        self._callers, self._earlier = [], []

    async def open(self):
        self._store, self._model = FaultyStore(self._real), ScriptedModel.from_function(self._answer)
        tools = [self._tool(name) for name in TOOLS]
        tools.append(delegate_tool(instructions=HELPER, tools=[*TOOLS, "delegate"]))
        self._agent = await self._shop.agent(
            self._store, model=self._model, tools=tools, lifecycle_timeout=0.001, max_recoveries=STEPS
        )
        self._workspace = await self._agent.workspace("shop")
        self.chat = await self._workspace.conversation(self._name)

    async def close(self):
        await self._agent.shutdown()
        await asyncio.gather(*self._callers, return_exceptions=True)
        self._model.assert_done()

    async def reopen(self):
        await self.close()
        await self.open()

    async def crash(self):
        await self._store.die()
        await self.reopen()

    async def prompt(self, text):
        await self._until_rest(self.chat.prompt(text))

    async def resume(self):
        await self._until_rest(self.chat.resume())

    async def decide(self, allow):
        for interaction in await self.chat.pending():
            await self.chat.resolve_notification(interaction.id, Allow() if allow else Deny())

    async def fork(self):
        self._name += "+"
        self._earlier.append(self.chat.id)
        self.chat = await self.chat.fork(self._name)

    async def delete_earlier(self, choice):
        if self._earlier:
            id = self._earlier.pop(choice % len(self._earlier))
            try:
                await self._workspace.delete_conversation(id)
            except BusyError:
                await (await self._workspace.get_conversation(id)).abort()
                await self._workspace.delete_conversation(id)

    async def delete(self):
        await self._workspace.delete_conversation(self.chat.id)
        self.chat = await self._workspace.conversation(self._name)

    async def open_tasks(self):
        """How many runs below the conversation in use have not ended."""
        infos = await self._workspace.list_conversations()
        assert {info.delegated_by for info in infos} <= {None, *(info.id for info in infos)}
        family, statuses = [self.chat.id], []
        for parent in family:
            family += [info.id for info in infos if info.delegated_by == parent]
        for id in family[1:]:
            statuses += [run.status for run in await (await self._workspace.get_conversation(id)).list_runs()]
        return sum(status in ("running", "waiting", "interrupted", "failed") for status in statuses)

    def __getattr__(self, operation):
        return getattr(self.chat, operation)

    async def _until_rest(self, work):
        self._hanging.clear()
        caller, hanging = asyncio.create_task(work), asyncio.create_task(self._hanging.wait())
        self._callers.append(caller)
        await asyncio.wait([caller, hanging], return_when=asyncio.FIRST_COMPLETED)
        hanging.cancel()
        if caller.done():
            caller.result()

    async def _hang(self):
        self._hanging.set()
        await asyncio.Event().wait()

    async def _stall(self):
        yield TextDelta("partial")
        await self._hang()

    def _tool(self, name):
        async def act() -> str:
            self.effects.append(name)
            if name == "linger":
                await self._hang()
            return f"{name} done"

        return tool(act, name=name, description=name, approval=name == "refund")

    def _answer(self, request):
        if not request.tools:
            self.summaries.append(request)
            return f"summary {len(self.summaries)}"
        last, is_helper = request.messages[-1], request.system == HELPER
        if not is_helper:
            self.requests.append(request)
        word, _, rest = last.text.partition(" ") if last.role == "user" else (None, None, None)
        if word in (*TOOLS, "delegate"):
            arguments = {"task": rest} if word == "delegate" else {}
            call = ToolCall(id=f"call_{len(self.requests)}", name=word, arguments=arguments)
            return [rest.split()[-1].replace("said", "private"), call] if is_helper else call
        return self._stall() if word == "stall" else "answer"


def choose(rng, step):
    [operation] = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
    if operation in ("prompt", "steer", "follow_up"):
        action = rng.choice(["hello", "hello", "charge", "stall", *TOOLS])
        return operation, f"{'delegate ' * rng.choice([0, 0, 0, 1, 2])}{action} said-{step:03}"
    if operation == "delete_earlier":
        return operation, rng.randrange(100)
    return (operation, rng.random() < 0.7) if operation == "decide" else (operation,)


async def refusal_of(target, operation, *arguments):
    try:
        if work := getattr(target, operation)(*arguments):
            await work
    except KitError as error:
        return type(error)
    return None


async def check(subject, reference):
    assert [label(message) for message in await subject.history()] == reference.history
    assert [item.text for item in await subject.queued()] == [text for _, text, _ in reference.queue]
    assert len(await subject.pending()) == reference.pending
    assert await subject.open_tasks() == reference.open_tasks
    assert subject.effects == reference.effects
    for request, history in zip(subject.requests, reference.requests, strict=True):
        sent = [label(message) for message in request.messages]
        if "<summary>" in sent[0][1]:
            assert sent[1:] == history[1 - len(sent) :]
        else:
            assert sent == history


def check_erasure(folder, reference):
    """The store's files hold the history in use, and no word that only a deleted conversation had."""
    stored = stored_bytes(folder)
    found = set(PLANTED.findall(stored.decode("latin-1")))
    assert found - set().union(*reference.planted) == set()
    assert reference.in_history <= found


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_any_sequence_of_operations_matches_the_reference(shop, seed):
    rng, reference, store = random.Random(seed), Reference(), await shop.connect()
    steady, restless = Subject(shop, store, "steady"), Subject(shop, store, "restless")
    await steady.open()
    await restless.open()
    for step in range(STEPS):
        action = choose(rng, step)
        print(action)  # Shown on failure.
        if reference.status != "running":
            await restless.reopen()
        refusal = await refusal_of(reference, *action)
        for subject in (steady, restless):
            assert await refusal_of(subject, *action) is refusal
            await check(subject, reference)
        assert steady.requests == restless.requests
        assert steady.summaries == restless.summaries
        check_erasure(shop.location, reference)
    await steady.close()
    await restless.close()
