"""`requests()` equals what the model was sent, whatever happened in the conversation."""

import random
from contextlib import AsyncExitStack, suppress
from itertools import count

import pytest

from agents_kit import (
    Allow,
    Block,
    Hooks,
    IntegrationError,
    InvalidStateError,
    KitError,
    Replace,
    open_agent,
    tool,
)
from agents_kit.config import RepairConfig
from agents_kit.tools import delegate_tool, handoff_tool
from providers_kit import File, RequestOptions, Text, UserMessage
from providers_kit.testing import ScriptedModel, call
from tests.agent.test_attachments import invoice
from tests.knowledge.helpers import sources

WINDOW = 3000


def said(text):
    return UserMessage(content=[Text(text=text)])


def shouted(message):
    parts = [Text(text=it.text.upper()) if it.type == "text" else it for it in message.content]
    return message.model_copy(update={"content": tuple(parts)})


TRANSFORMS = [
    None,
    lambda messages: None,
    lambda messages: [said("Earlier messages are left out."), *messages[-3:]],
    lambda messages: [shouted(message) for message in messages],
    lambda messages: [message.model_copy(deep=True) for message in messages],
    lambda messages: [*messages, said(f"That makes {len(messages)} messages.")],
    lambda messages: [said("\n".join(f"{it.role}: {it.text[:80]}" for it in messages))],
]


class Model(ScriptedModel):
    async def model_info(self, model):
        """A window that is too wide, so that requests overflow until the agent has learnt the real one."""
        known = {"context_window": WINDOW + 1500, "supports_pdf": True}
        return (await super().model_info(model)).model_copy(update=known)


class World:
    """One store, whose agent is opened anew with other hooks and instructions from time to time."""

    def __init__(self, location, index, seed):
        self.location, self.index, self.random = location, index, random.Random(seed)
        self.stack, self.numbers = AsyncExitStack(), count()
        self.sent = {}
        """By run id."""
        self.delegated = []
        self.chat = None

    async def restart(self):
        await self.stack.aclose()
        pick = self.random.choice
        self.model, transform = Model.from_function(self.answer, WINDOW), pick(TRANSFORMS)
        agent = await self.stack.enter_async_context(
            open_agent(
                self.location,
                provider=self.model,
                embedder=None,
                knowledge=self.index,
                tools=self.tools(),
                instructions=pick(
                    ["Be brief.", lambda run: f"{'Be kind. ' * 40}Visit {next(self.numbers)}."]
                ),
                hooks=Hooks(
                    transform_context=transform and (lambda run, messages: transform(messages)),
                    check_input=lambda run, text: Block("No.") if "forbidden" in text else None,
                    check_output=pick([None, lambda run, text: Replace("Hm.") if "7" in text else None]),
                ),
                request_options=RequestOptions(temperature=pick([None, 0.5])),
                repair=RepairConfig(max_tool_failures=2),
            )
        )
        self.workspace = await agent.workspace("main")
        if self.chat:
            self.chat = await self.workspace.get_conversation(self.chat.id)
        else:
            await self.workspace.add_knowledge(sources(vault="The vault opens at nine."))
            self.chat = await self.workspace.conversation("chat")

    def tools(self):
        def read(lines: int) -> str:
            return "".join(f"Line {next(self.numbers)} of the café's ledger.\n" for _ in range(lines))

        def crash() -> str:
            raise ValueError("It broke.")

        async def interrupt() -> str:
            return await self.chat.steer("Also check the till.")

        @tool(approval=True)
        def pay() -> str:
            return "Paid."

        clerk = delegate_tool("clerk", instructions="Count well.", model="clerk", tools=[read])
        return [
            read,
            crash,
            interrupt,
            pay,
            clerk,
            handoff_tool("billing", instructions="Bill.", tools=[read]),
        ]

    def answer(self, request):
        offered, luck = {spec.name for spec in request.tools}, self.random.random()
        if luck < 0.06:
            return IntegrationError("Down.")
        if luck < 0.45 or not offered or request.tool_choice == "none":
            is_json = request.output_schema and self.random.random() < 0.6
            return '{"total": 1}' if is_json else f"Answer {next(self.numbers)}."
        results = [message.call_id for message in request.messages if message.role == "tool"]
        calls = [
            call("read", lines=1),
            call("read", lines=self.random.choice([20, 150])),
            call("read_output", call_id=results[-1] if results else "none", offset=100),
            call("clerk", task="Count."),
            *map(call, ("crash", "interrupt", "pay", "billing")),
        ]
        calls = [it for it in calls if it.name in offered]
        return self.random.sample(calls, self.random.randint(1, 2))

    async def prompt(self):
        schema = {"type": "object", "properties": {"total": {"type": "integer"}}}
        text = self.random.choice(["Go on.", "Go on.", "When does the vault open?", "Something forbidden."])
        fields = self.random.choice(
            [
                {},
                {},
                {"output_type": schema},
                {"extra_instructions": f"Ticket {next(self.numbers)}.", "model": "other"},
                {"attachments": [File(name="notes.txt", data=b"Some notes. " * 150)]},
                {"attachments": [invoice()]},
            ]
        )
        self.model.requests.clear()
        run = await self.chat.start(text, **fields)
        with suppress(KitError):
            await run.wait()
        self.collect(run.id)
        for _ in range(3):
            if (await self.chat.list_runs())[-1].status in ("waiting", "failed"):
                await self.go_on(run.id)
        await self.chat.abort()
        assert await (await self.chat.get_run(run.id)).requests() == self.sent[run.id]

    async def go_on(self, run_id):
        if self.random.random() < 0.3:
            await self.restart()
        for interaction in await self.chat.pending():
            await self.chat.resolve_notification(interaction.id, Allow())
        with suppress(KitError):
            await self.chat.resume()
        self.collect(run_id)

    def collect(self, run_id):
        own = self.sent.setdefault(run_id, [])
        for request in self.model.requests:
            (self.delegated if request.model == "clerk" else own).append(request)
        self.model.requests.clear()

    async def undo(self):
        with suppress(InvalidStateError):
            await self.chat.undo()
            if self.random.random() < 0.3:
                await self.chat.redo()

    async def compact(self):
        with suppress(KitError):
            await self.chat.compact()

    async def fork(self):
        parent, self.chat = self.chat, await self.chat.fork()
        if self.random.random() < 0.5:
            await self.workspace.delete_conversation(parent.id)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgres", marks=pytest.mark.live)])
async def test_requests_are_what_the_model_was_sent(request, tmp_path, kind, seed):
    location = request.getfixturevalue("postgres_url") if kind == "postgres" else tmp_path / "store"
    world = World(location, tmp_path / "index", seed)
    async with world.stack:
        await world.restart()
        actions = [*[world.prompt] * 8, world.restart, world.undo, world.compact, world.fork]
        for _ in range(20):
            await world.random.choice(actions)()

    async with open_agent(location, provider=ScriptedModel(), embedder=None) as agent:
        workspace, checked = await agent.workspace("main"), 0
        for info in await workspace.list_conversations():
            chat = await workspace.get_conversation(info.id)
            for run in await chat.list_runs():
                requests = await (await chat.get_run(run.id)).requests()
                if info.delegated_by:
                    starts = range(len(world.delegated))
                    assert requests and any(
                        requests == world.delegated[at : at + len(requests)] for at in starts
                    )
                else:
                    assert requests == world.sent[run.id]
                assert not any(it.unknown for it in requests)
                checked += len(requests)
        assert checked
