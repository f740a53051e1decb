"""Erasure of, and damage to, what is stored beside a journal's records."""

from agents_kit import KnowledgeSource, open_agent
from providers_kit import Retrying
from providers_kit.testing import ScriptedModel, call
from storage_kit import Batch, SqliteStateStoreConfig, StateStore


class Quoting(ScriptedModel):
    async def stream(self, request):
        yield Retrying(1, 0, f"Refused: {request.messages[0].text[-200:]}")
        async for event in super().stream(request):
            yield event


async def test_the_reason_of_a_retry_is_erased_with_a_source(tmp_path):
    async with open_agent(tmp_path, provider=Quoting("Yes."), embedder=None) as agent:
        shop = await agent.workspace("shop")
        await shop.add_knowledge(
            [KnowledgeSource(source_id="rules", text="Refunds are open for ZEBRA days.")]
        )
        assert (await (await shop.conversation("ticket")).prompt("How long are refunds open?")).citations
        await shop.remove_knowledge("rules", erase=True)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"ZEBRA" in path.read_bytes()]


async def test_stored_bytes_that_are_no_text_spoil_only_their_part(tmp_path):
    def crash() -> str:
        """Fail."""
        raise ValueError

    model = ScriptedModel(call("crash"), "Sorry.")
    async with open_agent(
        tmp_path, provider=model, embedder=None, tools=[crash], instructions="Rules. " * 99
    ) as agent:
        chat = await (await agent.workspace("shop")).conversation("ticket")
        reply = await chat.prompt("Try.")
        async with await StateStore.connect(SqliteStateStoreConfig(path=tmp_path)) as store:
            keys = [
                it.key
                for it in await store.scan("", limit=1000)
                if "/part/" in it.key or "/traceback/" in it.key
            ]
            await store.commit(Batch(puts=dict.fromkeys(keys, b"\xff{")))
        assert (await chat.list_runs())[0].tool_calls[0].traceback == "\ufffd{"
        assert "system" in (await (await chat.get_run(reply.run_id)).requests())[0].unknown
