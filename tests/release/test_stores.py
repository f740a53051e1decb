import json
import shutil
from typing import get_args

import pytest
from packaging.version import Version

from agents_kit import Allow, ConflictError, LimitError, OutcomeUnknownError
from agents_kit.journal._records import Record
from agents_kit.testing import skip_sleep
from providers_kit.testing import ScriptedModel
from storage_kit import PostgresStateStoreConfig, StateStore
from tests.release.club import answer, club_agent, club_views, evaluate_greetings, order
from tests.release.samples import EMBEDDED, STORES, sample_agent, views
from tests.support.systems import WINDOWS

SAMPLES = [
    pytest.param(
        path, id=f"{path.parent.name}-{path.stem}", marks=() if path.stem in EMBEDDED else pytest.mark.live
    )
    for path in sorted(STORES.glob("*/*.zip"))
]
FIRST_RELEASE = [sample for sample in SAMPLES if sample.values[0].parent.name == "1"]
LATER_RELEASES = [sample for sample in SAMPLES if sample not in FIRST_RELEASE]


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
        reports = [item for item in await agent.recover() if not item.job_id]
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


@pytest.mark.parametrize("store", FIRST_RELEASE, indirect=True)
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


@pytest.mark.parametrize("store", LATER_RELEASES, indirect=True)
async def test_released_jobs_users_spend_and_evaluations_open_whole_and_go_on(store, tmp_path):
    model = ScriptedModel.from_function(answer)
    async with club_agent(store, tmp_path / "index", model) as agent:
        then = json.loads((tmp_path / "club.json").read_text("utf-8"))
        assert as_far_as(await club_views(agent), then) == then

        club = await agent.workspace("club")
        await finish_the_jobs(agent, club)
        if WINDOWS:  # There the model is told more about `bash`, so the stored replies are out of date.
            with pytest.raises(ConflictError, match="a difference in the tools"):
                await evaluate_greetings(agent)
        else:
            report = await evaluate_greetings(agent)
            assert (report.scores, model.requests) == ({"default": {"contains": 0.5}}, [])
        await go_on_with_the_users(club, model)
        await spend_the_budget(club)


async def finish_the_jobs(agent, club):
    names = ("finished", "sleeping", "listening", "asking", "cut short")
    finished, sleeping, listening, asking, cut_short = [
        await club.start_workflow(order, name, name=name) for name in names
    ]
    await skip_sleep(sleeping)
    await listening.signal("paid", "by card")
    await agent.decide(next(it for it in await agent.pending() if it.job_id == asking.id), Allow())
    receipts = [await job.wait() for job in (finished, sleeping, listening, asking)]
    assert [it.outcome for it in receipts] == ["Hello. 2 4", "woke", "by card", "Refunded 3."]
    with pytest.raises(OutcomeUnknownError):
        await cut_short.wait()
    await cut_short.retry()
    receipts.append(await cut_short.wait())
    assert [it.taken_by for it in receipts] == ["the writer"] * 5, "a finished step ran again"


async def go_on_with_the_users(club, model):
    ann = await club.conversation("ann", user="ann")
    assert (await ann.prompt("Hello.")).agent == "billing"
    sent = model.requests[-1]
    assert "You handle invoices." in sent.system
    assert "Invoice 7: 30 dollars." in sent.messages[0].model_dump_json()

    again = await club.conversation("ann again", user="ann")
    assert (await again.prompt("Read the note.")).output == "Likes tea."
    assert (await again.prompt("Refund.")).output == "Refunded 4."
    bob = await club.conversation("bob", user="bob")
    assert (await bob.prompt("Read the note.")).output != "Likes tea."
    assert (await bob.prompt("Refund.")).status == "waiting"

    await club.erase_user("ann")
    assert await club.list_conversations(user="ann") == []
    assert await (await club.conversation("ann", user="ann")).list_knowledge(scope="user") == []


async def spend_the_budget(club):
    chat, before = await club.conversation("costly"), await club.spend()
    reply = await chat.prompt("Spend it all.")
    assert (await club.spend()).cost == before.cost + reply.usage.cost
    with pytest.raises(LimitError, match="budget"):
        await chat.prompt("Hello.")


async def test_the_newest_sample_holds_every_kind_of_record(tmp_path):
    releases = (path for path in STORES.iterdir() if path.name != "1")
    shutil.unpack_archive(max(releases, key=lambda path: Version(path.name)) / "sqlite.zip", tmp_path)
    async with await StateStore.connect(EMBEDDED["sqlite"](tmp_path / "store")) as store:
        stored = {json.loads(entry.value)["type"] for entry in await store.scan("log/")}
    assert stored == {kind.model_fields["type"].default for kind in get_args(get_args(Record)[0])}
