"""An agent's deletions on each kind of store."""

import pytest

from agents_kit import AgentBuilder, AgentConfig, AgentStorage
from providers_kit.testing import ScriptedModel
from storage_kit import Batch
from tests.erasure.helpers import plant, planted
from tests.storage.stores import ALL, EMBEDDED


@pytest.mark.parametrize("kind", ALL)
async def test_deleted_text_leaves_the_entries_and_the_files(place):
    store = await place.connect()

    async def assert_only(*words):
        entries = b"".join(entry.value for entry in await store.scan("")).decode()
        assert [word for word in ("shared", "own") if plant(word) in entries] == list(words)
        assert place.kind not in EMBEDDED or planted(place.location) == set(words)

    builder = AgentBuilder.create(AgentConfig(), AgentStorage(store))
    async with await builder.with_provider(ScriptedModel("Yes.", "No.")).build() as agent:
        workspace = await agent.workspace("main")
        chat = await workspace.conversation("chat")
        await chat.prompt(plant("shared"))
        await chat.fork()
        await chat.prompt(plant("own"))
        await assert_only("shared", "own")
        assert (await workspace.delete_conversation(chat.id)).left == {}
        await assert_only("shared")
        assert (await agent.delete_workspace(workspace.id, expected_revision=1)).left == {}
        await assert_only()


@pytest.mark.parametrize("kind", EMBEDDED)
async def test_wipe_removes_what_was_deleted_by_key(place):
    store = await place.connect()
    await store.commit(Batch(puts={"key": plant("secret").encode()}))
    await store.commit(Batch(deletes={"key"}))
    assert planted(place.location) == {"secret"}
    await store.wipe()
    assert planted(place.location) == set()
