"""The workspace "shop" of the sample stores, which holds every kind of a conversation's record."""

import asyncio
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from agents_kit import (
    AgentBuilder,
    AgentConfig,
    AgentStorage,
    Allow,
    KitError,
    KnowledgeSource,
    Submit,
    ToolContext,
    tool,
)
from agents_kit.routines import Cron, Event, Heartbeat, Interval, Prompt, SendMessage
from agents_kit.tools import Rule, coding_tools, delegate_tool
from providers_kit import AssistantMessage, Image, Text, Thinking
from providers_kit.testing import HashEmbedder, ScriptedModel, call
from storage_kit import (
    Database,
    LanceDatabaseConfig,
    LanceStateStoreConfig,
    SqliteStateStoreConfig,
)

STORES = Path(__file__).with_name("stores")
FILES = Path("/tmp/agents-kit-sample")  # A workspace's root is stored, so it is a path that any machine has.
EMBEDDED = {
    "sqlite": lambda path: SqliteStateStoreConfig(path=path),
    "lance": LanceStateStoreConfig.directory,
}


@tool(approval=True)
def refund(cents: int) -> str:
    return f"Refunded {cents}."


@tool(idempotent=True)
async def survey(context: ToolContext) -> str:
    await context.notify("Asking.")
    return f"Rated {await context.ask('How many stars?', int)}."


async def hang(context: ToolContext) -> None:
    await context.notify("hanging")
    await asyncio.Event().wait()


@asynccontextmanager
async def sample_agent(store, index, model, tools=(), **settings):
    storage = AgentStorage(store)
    config = AgentConfig(lifecycle_timeout=0.1, policy=[Rule(effect="deny", tool="bash")], **settings)
    stored = await storage.list_agents()
    builder = (
        AgentBuilder.reopen(config, storage, stored[0].id) if stored else AgentBuilder.create(config, storage)
    )
    builder.with_toolset([refund, survey, hang, coding_tools(), delegate_tool(instructions="Help."), *tools])
    builder.with_knowledge_database(Database.from_config(LanceDatabaseConfig.directory(index)))
    async with await builder.with_provider(model).with_embedder(HashEmbedder()).build() as agent:
        yield agent


async def views(agent):
    """All that a user can read, as JSON."""
    shop = await agent.workspace("shop")
    found = {
        "workspaces": await agent.list_workspaces(),
        "knowledge": await shop.list_knowledge(),
        "routines": await shop.list_routines(),
        "routine runs": await shop.list_routine_runs("ship"),
        "approvals": await shop.list_approvals(),
        "conversations": await shop.list_conversations(),
    }
    for info in found["conversations"]:
        chat = await shop.get_conversation(info.id)
        for view in ("history", "list_runs", "audit", "pending", "queued", "list_checkpoints"):
            found[f"{info.name} {view}"] = await getattr(chat, view)()
        found[f"{info.name} notifications"] = [item async for item in chat.notification_stream(follow=False)]
    return {name: [item.model_dump(mode="json") for item in items] for name, items in found.items()}


async def _finished_work(shop):
    chat = await shop.conversation("finished")
    await chat.configure(instructions="Be brief.")
    await chat.withdraw(await chat.steer("Never mind."))
    await chat.follow_up("Thanks.")
    image = Image(data="aGk=", media_type="image/png")
    waiting = await chat.prompt("Are refunds possible? 退款", images=[image], context={"customer": 7})
    await chat.resolve_notification(waiting.pending[0].id, Submit(content=5))
    with suppress(KitError):
        await chat.resume()
    await chat.resume()
    await chat.checkpoint("answered")
    await chat.prompt("As JSON.", output_type={"type": "object"}, idempotency_key="once")
    await chat.compact()
    await chat.prompt("Undo this.")
    await chat.undo()
    parent = await chat.fork("deleted")
    await parent.fork("fork")
    await shop.delete_conversation(parent.id)


async def _start_hanging(shop, name):
    chat = await shop.conversation(name)
    await chat.start("Hang.")
    async for notification in chat.notification_stream():
        if notification.text == "hanging":
            break


async def _open_work(shop, other):
    remembered = await shop.conversation("remembered")
    await remembered.resolve_notification(
        (await remembered.prompt("Go.")).pending[0].id, Allow(remember="conversation")
    )
    await (await shop.conversation("waiting")).prompt("Go.")
    await (await shop.conversation("queued")).enqueue("Later.")
    await _start_hanging(shop, "aborted")
    await (await (await other.workspace("shop")).conversation("aborted")).abort()
    await _start_hanging(shop, "interrupted")


def _script():
    calls = [call("write", path="note.txt", content="Hi"), call("bash", command="ls"), call("survey")]
    signed = AssistantMessage(content=[Thinking(text="Hm.", signature="c2ln"), Text(text="Yes.")])
    finished = [
        calls,
        "",
        call("delegate", task="Check."),
        "Checked.",
        signed,
        "Welcome.",
        "{}",
        "A summary.",
        "Undone.",
    ]
    return ScriptedModel(
        *finished, call("refund", cents=1), call("refund", cents=2), call("hang"), call("hang")
    )


async def write_shop(store, index):
    async with (
        sample_agent(store, index, model := _script()) as agent,
        sample_agent(store, index, ScriptedModel()) as other,
    ):
        shop = await agent.workspace("shop", root=FILES)
        await agent.update_workspace(shop.id, expected_revision=1, reasoning_effort="low")
        await shop.ingest_knowledge([KnowledgeSource(source_id="refunds", text="Refunds take 30 days.")])
        await shop.add_routine("ship", trigger=Event("paid"), action=SendMessage("Paid."))
        await shop.add_routine("report", trigger=Cron("0 9 1 1 *"), action=Prompt("Report."))
        await shop.add_routine("pulse", trigger=Interval(seconds=3600), action=Heartbeat("- Disks?"))
        await shop.emit_event("paid", idempotency_key="1")
        await _finished_work(shop)
        await _open_work(shop, other)
    model.assert_done()
