import json
import shutil
from typing import get_args

import pytest

from agents_kit import Allow
from agents_kit.journal._records import Record
from providers_kit.testing import ScriptedModel
from storage_kit import PostgresStateStoreConfig, StateStore
from tests.release.samples import EMBEDDED, STORES, sample_agent, views

SAMPLES = [
    pytest.param(
        path, id=f"{path.parent.name}-{path.stem}", marks=() if path.stem in EMBEDDED else pytest.mark.live
    )
    for path in sorted(STORES.glob("*/*.zip"))
]


@pytest.fixture(params=SAMPLES)
async def store(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    if request.param.stem in EMBEDDED:
        config = EMBEDDED[request.param.stem](tmp_path / "store")
    else:
        url = request.getfixturevalue("postgres_url")
        request.getfixturevalue("postgres_server").client("psql", "-q", "-f", tmp_path / "dump.sql", url)
        config = PostgresStateStoreConfig(url=url)
    async with await StateStore.connect(config) as opened:
        yield opened


def as_far_as(now, then):
    """`now` without the fields that were added since `then`."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: as_far_as(now.get(name), value) for name, value in then.items()}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(as_far_as, now, then))
    return now


async def test_a_released_store_opens_whole_and_goes_on(store, tmp_path):
    model = ScriptedModel.from_function(lambda request: "Done.")
    async with sample_agent(store, tmp_path / "index", model) as agent:
        then = json.loads((tmp_path / "views.json").read_text("utf-8"))
        assert as_far_as(await views(agent), then) == then

        shop = await agent.workspace("shop")
        names = ("finished", "fork", "waiting", "queued", "remembered")
        finished, fork, waiting, queued, remembered = [await shop.conversation(name) for name in names]
        await waiting.resolve_notification((await waiting.pending())[0].id, Allow())
        reports = await agent.recover()
        assert [(item.status, len(item.unknown_outcomes)) for item in reports] == [
            ("completed", 0),
            ("completed", 0),
            ("completed", 1),
        ]
        assert [(await chat.history())[-2].text for chat in (remembered, waiting)] == [
            "Refunded 1.",
            "Refunded 2.",
        ]
        assert (await queued.resume()).output == "Done."
        assert (await finished.prompt("As JSON.", idempotency_key="once")).structured == {}
        await finished.redo()
        assert (await finished.history())[-1].text == "Undone."
        assert [hit.source_id for hit in (await fork.prompt("How long do refunds take?")).citations] == [
            "refunds"
        ]
        assert "A summary." in model.requests[-1].messages[0].text
        assert (await shop.add_knowledge(tmp_path / "views.json")).added == ["views.json"]
        assert len(await shop.emit_event("paid", idempotency_key="2")) == 1
    model.assert_done()


async def test_a_released_run_says_what_is_unknown_of_its_requests(store, tmp_path):
    model = ScriptedModel.from_function(lambda request: "Done.")
    async with sample_agent(store, tmp_path / "index", model) as agent:
        shop, checked = await agent.workspace("shop"), 0
        for info in await shop.list_conversations():
            chat = await shop.get_conversation(info.id)
            runs = [await chat.get_run(run.id) for run in await chat.list_runs()]
            requests = [request for run in runs for request in await run.requests()]
            replies = [message for message in await chat.history() if message.role == "assistant"]
            assert [request.reply for request in requests] == replies
            assert all({"system", "tools", "messages"} <= set(it.unknown) and it.messages for it in requests)
            checked += len(requests)
        assert checked

        queued = await shop.conversation("queued")
        assert await (await queued.get_run((await queued.resume()).run_id)).requests() == model.requests


async def test_the_newest_sample_holds_every_kind_of_record(tmp_path):
    shutil.unpack_archive(max(STORES.iterdir(), key=lambda path: int(path.name)) / "sqlite.zip", tmp_path)
    async with await StateStore.connect(EMBEDDED["sqlite"](tmp_path / "store")) as store:
        stored = {json.loads(entry.value)["type"] for entry in await store.scan("log/")}
    assert stored == {kind.model_fields["type"].default for kind in get_args(get_args(Record)[0])}
