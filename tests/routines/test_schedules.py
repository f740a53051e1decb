from datetime import datetime

import pytest

from agents_kit import Hooks, InvalidInputError, NotFoundError
from agents_kit.routines import Cron, Event, Interval, Prompt, SendMessage
from tests.agent.helpers import Door
from tests.support.waiting import until

HELLO = SendMessage("Hello.")
MINUTELY = Interval(seconds=60)


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("expr", "start", "expected"),
    [
        ("0 9 * * 1-5", "2027-03-12T09:00-05:00", ["2027-03-15T09:00-04:00"]),
        ("30 2 * * *", "2027-03-14T00:00-05:00", ["2027-03-14T03:00-04:00", "2027-03-15T02:30-04:00"]),
        ("30 1 * * *", "2027-11-07T00:00-04:00", ["2027-11-07T01:30-04:00", "2027-11-08T01:30-05:00"]),
        ("30 1 * * *", "2027-11-07T01:10-05:00", ["2027-11-08T01:30-05:00"]),
        ("@hourly", "2027-11-07T00:30-04:00", ["2027-11-07T01:00-04:00", "2027-11-07T01:00-05:00"]),
    ],
)
async def test_cron_follows_the_wall_clock_across_daylight_saving(node, store, expr, start, expected):
    store.time = at(start)
    worker = await node()
    await worker.shop.add_routine("r", trigger=Cron(expr, timezone="America/New_York"), action=HELLO)
    for count, moment in enumerate(expected, 1):
        [routine] = await worker.shop.list_routines()
        assert routine.next_at == at(moment)
        store.time = routine.next_at
        await worker.reaches("r", *["sent"] * count)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Cron("every day"), "not a cron expression"),
        (lambda: Cron("61 * * * *"), "minute"),
        (lambda: Cron("0 0 30 2 *"), "day-of-month"),
        (lambda: Cron("0 0 */30 2 1#5"), "no date matches"),
        (lambda: Cron("* * * * *", timezone="Mars/Olympus"), "no time zone"),
        (lambda: Cron("* * * * *", timezone="../UTC"), "no time zone"),
        (lambda: Interval(seconds=0), "seconds"),
        (lambda: Interval(seconds=float("inf")), "seconds"),
        (lambda: Event(" "), "blank"),
        (lambda: Prompt(""), "blank"),
    ],
)
def test_bad_triggers_and_actions_are_refused(make, cause):
    with pytest.raises(InvalidInputError, match=cause):
        make()


async def test_each_due_time_fires_once_among_several_workers(node, store):
    first, *_ = [await node() for _ in range(4)]
    start = store.time
    await first.shop.add_routine("say", trigger=MINUTELY, action=HELLO)
    await first.shop.add_routine("ask", trigger=MINUTELY, action=Prompt("Report."))
    for count in range(1, 6):
        store.time += 60
        await first.reaches("say", *["sent"] * count)
        await first.reaches("ask", *["completed"] * count)
    due_times = [start + 60 * count for count in range(1, 6)]
    assert [notice.data["due_at"] for notice in await first.notices("routine:say")] == due_times
    runs = await (await first.shop.conversation("routine:ask")).list_runs()
    assert [run.context["due_at"] for run in runs] == due_times
    assert (await first.shop.list_routine_runs("ask", limit=1))[0].output == "Re: Report."


async def test_missed_times_fire_once_or_not_at_all_and_the_rhythm_holds(node, store):
    worker, start = await node(), store.time
    await worker.shop.add_routine("once", trigger=MINUTELY, action=HELLO)
    await worker.shop.add_routine("skip", trigger=MINUTELY, action=HELLO, missed="skip")
    store.time += 86_400 + 30
    await worker.reaches("once", "sent")
    await worker.reaches("skip", "skipped")
    assert {routine.next_at for routine in await worker.shop.list_routines()} == {start + 86_400 + 60}


@pytest.mark.parametrize(
    ("overlap", "meanwhile", "finally_"), [(None, "skipped", "skipped"), ("queue", "queued", "completed")]
)
async def test_overlap(node, store, overlap, meanwhile, finally_):
    door = Door()
    worker = await node(tools=[door.tool])
    await worker.shop.add_routine("r", trigger=MINUTELY, action=Prompt("call hold"), overlap=overlap)
    store.time += 60
    await door.entered.wait()
    store.time += 60
    await worker.reaches("r", "running", meanwhile)
    door.opened.set()
    await worker.reaches("r", "completed", finally_)


async def test_adding_again_updates_and_keeps_the_due_time_of_the_same_trigger(node, store):
    worker, start = await node(), store.time
    await worker.shop.add_routine("r", trigger=MINUTELY, action=HELLO)
    store.time += 59
    assert (
        await worker.shop.add_routine("r", trigger=MINUTELY, action=SendMessage("New."))
    ).next_at == start + 60
    store.time += 1
    await worker.reaches("r", "sent")
    changed = await worker.shop.add_routine("r", trigger=Interval(seconds=1000), action=HELLO)
    assert await worker.shop.list_routines() == [changed]
    store.time += 999
    await store.rounds("timer/")
    assert [notice.text for notice in await worker.notices("routine:r")] == ["New."]


async def test_pause_fire_resume_and_delete(node, store):
    worker = await node()
    shop = worker.shop
    await shop.add_routine("r", trigger=MINUTELY, action=HELLO)
    await shop.pause_routine("r")
    assert (await shop.add_routine("r", trigger=Interval(seconds=30), action=HELLO)).paused
    store.time += 600
    await store.rounds("timer/")
    assert (await shop.fire_routine("r")).number == 1
    assert (await shop.resume_routine("r")).next_at == store.time + 30
    store.time += 30
    await worker.reaches("r", "sent", "sent")
    await shop.delete_routine("r")
    assert await shop.list_routines() == await store.scan("timer/") == []
    for method in (shop.fire_routine, shop.pause_routine, shop.delete_routine, shop.list_routine_runs):
        with pytest.raises(NotFoundError, match="list_routines"):
            await method("r")


async def test_the_timers_of_a_deleted_workspace_are_dropped(node, store):
    worker = await node()
    await worker.shop.add_routine("r", trigger=MINUTELY, action=SendMessage("A secret."))
    await worker.agent.delete_workspace(worker.shop.id, expected_revision=1)
    assert not any(b"secret" in entry.value for entry in await store.scan(""))
    store.time += 60

    async def is_dropped():
        return not await store.scan("timer/")

    await until(is_dropped)


async def test_a_hook_that_refuses_a_prompt_fails_that_firing_alone(node, store):
    def screen(context, text):
        if "forbidden" in text:
            raise PermissionError("not this")

    worker = await node(hooks=Hooks(before_run=screen))
    await worker.shop.add_routine("bad", trigger=MINUTELY, action=Prompt("Do the forbidden."))
    await worker.shop.add_routine("good", trigger=MINUTELY, action=Prompt("Report."))
    store.time += 60
    await worker.reaches("bad", "failed")
    await worker.reaches("good", "completed")
    [notice] = await worker.notices("routine:bad")
    assert notice.kind == "error" and "not this" in notice.text
