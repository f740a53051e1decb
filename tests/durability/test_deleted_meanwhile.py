"""A conversation that is deleted while someone reads it is gone, not damaged."""

import itertools

import pytest

from agents_kit import NotFoundError
from tests.durability.faults import FaultyStore
from tests.durability.shop import chat_of


class OvertakenStore(FaultyStore):
    """Calls `meanwhile` just before one read of a journal."""

    reads_left = 0

    async def scan(self, prefix, **options):
        if prefix.startswith("log/"):
            self.reads_left -= 1
            if self.reads_left == 0:
                await self.meanwhile()
        return await super().scan(prefix, **options)


@pytest.mark.parametrize("operation", ["history", "list_runs", "undo", "abort"])
async def test_a_deletion_between_any_two_reads_is_not_reported_as_damage(shop, operation):
    store, writer = OvertakenStore(await shop.connect()), await shop.agent()
    reader, workspace, refusals = await shop.agent(store), await writer.workspace("shop"), 0
    for number in itertools.count(1):
        chat = await chat_of(writer, f"deleted at {number}")
        for _ in range(2):
            await chat.prompt("charge")
        await chat.undo()
        theirs = await chat_of(reader, f"deleted at {number}")
        store.meanwhile, store.reads_left = lambda id=chat.id: workspace.delete_conversation(id), number
        try:
            await getattr(theirs, operation)()
        except NotFoundError:
            refusals += 1
        if store.reads_left > 0:
            break
    assert refusals > 1
