from agents_kit import LimitError
from agents_kit.routines import Heartbeat, Interval
from tests.support.waiting import until

HOURLY = Interval(seconds=3600)


async def beat(worker, store, *statuses):
    """Let an hour pass, and then the moments in which the verdict is looked for."""
    store.time += 3600

    async def has_verdict():
        store.time += 0.25
        return await worker.statuses("pulse") == list(statuses)

    await until(has_verdict)


async def test_only_a_finding_notifies_and_it_does_so_once(node, store):
    replies = iter(["**HEARTBEAT_OK**", "The disk is full, so not HEARTBEAT_OK", "HEARTBEAT_OK"])
    workers = [await node(lambda _: next(replies)) for _ in range(2)]
    await workers[0].shop.add_routine("pulse", trigger=HOURLY, action=Heartbeat("- Is there disk space?"))
    await beat(workers[0], store, "ok")
    await beat(workers[0], store, "ok", "attention")
    await beat(workers[0], store, "ok", "attention", "ok")
    [notice] = await workers[0].notices("routine:pulse")
    assert notice.kind == "warning" and notice.text.startswith("The disk is full")
    assert [len(request.messages) for each in workers for request in each.model.requests] == [1, 1, 1]


async def test_the_file_is_read_each_time_and_an_empty_one_costs_no_call(node, store, tmp_path):
    worker = await node(lambda _: "HEARTBEAT_OK")
    (root := tmp_path / "files").mkdir()
    await worker.agent.update_workspace(worker.shop.id, expected_revision=1, root=root)
    await worker.shop.add_routine("pulse", trigger=HOURLY, action=Heartbeat())
    await beat(worker, store, "skipped")
    (root / "HEARTBEAT.md").write_text("# Checks\n<!-- add\nsome -->\n- [ ]\n")
    await beat(worker, store, "skipped", "skipped")
    (root / "HEARTBEAT.md").write_text("- [ ] Did the backup run?", "utf-16")
    await beat(worker, store, "skipped", "skipped", "ok")
    [request] = worker.model.requests
    assert "Did the backup run?" in request.messages[0].text


async def test_a_check_that_cannot_start_or_finish_is_not_silent(node, store):
    worker = await node(lambda _: LimitError("The reply was cut off."))
    await worker.shop.add_routine("pulse", trigger=HOURLY, action=Heartbeat())  # The workspace has no root.
    await beat(worker, store, "failed")
    await worker.shop.add_routine("pulse", trigger=HOURLY, action=Heartbeat("- Anything?"))
    await beat(worker, store, "failed", "limit_reached")

    async def has_both():
        store.time += 0.25
        return [notice.kind for notice in await worker.notices("routine:pulse")] == ["error", "error"]

    await until(has_both)
