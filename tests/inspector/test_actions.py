"""Decisions, orders to jobs, the chat, and forking."""

import asyncio
import json

import pytest

from agents_kit import File, Hooks, Replace
from agents_kit.evals import Case, contains, evaluate
from agents_kit.tools import Rule
from agents_kit.workflows import Flow, step, workflow
from providers_kit import AssistantMessage, Completed, Text, TextDelta
from providers_kit.testing import call
from tests.inspector.helpers import choose_row, look_up, path_of, payout, refund, rested, sign_off


async def test_without_the_program_a_decision_is_only_recorded_and_only_once(program, inspect):
    calls = [call("refund", cents=2**60 + 1, note="a\u202eb é"), call("refund", cents=2), call("choose_row")]
    agent = await program(calls, "Done.", tools=[refund, choose_row])
    chat = await (await agent.workspace("shop")).conversation("one")
    await chat.prompt("Go.")
    api = await inspect()
    rows = (await api.get("decisions"))["rows"]
    large, small = sorted(
        (row for row in rows if row["kind"] == "approval"), key=lambda row: row["arguments"]
    )
    [question] = [row for row in rows if row["kind"] == "question"]
    assert '1152921504606846977,\n  "note": "a\\u202eb é"' in large["arguments"]
    await api.post(f"decisions/{large['id']}", type="allow")
    await api.post(f"decisions/{large['id']}", 409, type="deny")
    await api.post(f"decisions/{small['id']}", type="deny", text="Too small.")
    assert (await api.get("session"))["pending"] == 1
    for wrong in ("seven", '"7"'):
        await api.post(f"decisions/{question['id']}", 400, type="submit", text=wrong)
    await api.post(f"decisions/{question['id']}", type="submit", text="7")
    assert (await chat.list_runs())[0].status == "waiting"
    await api.post(f"{await path_of(chat)}/prompt", 400, text="Hello")
    await chat.resume()
    allowed, denied, answered = (message.text for message in await chat.history() if message.role == "tool")
    assert (allowed, "Too small." in denied, answered) == (f"Refunded {2**60 + 1}.", True, "Row 8.")
    assert "inspector" in {entry.by for entry in await chat.audit()}


async def test_an_approval_with_approvers_is_decided_in_the_name_of_one(program, inspect):
    rule = Rule(effect="escalate", tool="refund", approvers=["ada", "bo"])
    agent = await program(call("refund", cents=5), tools=[refund], policy=[rule])
    chat = await (await agent.workspace("shop")).conversation("one")
    await chat.prompt("Go.")
    api = await inspect()
    [row] = (await api.get("decisions"))["rows"]
    assert row["approvers"] == ["ada", "bo"]
    await api.post(f"decisions/{row['id']}", 400, type="allow", by="eve")
    await api.post(f"decisions/{row['id']}", type="allow", by="bo")
    assert (await chat.audit())[-1].by == "bo"


async def test_a_job_is_signalled_decided_and_cancelled(program, inspect):
    workspace = await (await program(workflows=[sign_off, payout])).workspace("ops")
    signed, paid, dropped = [
        await rested(await workspace.start_workflow(it)) for it in (sign_off, payout, sign_off)
    ]
    api, jobs = await inspect(), f"jobs/{workspace.id}"
    assert (await api.get(f"{jobs}/{signed.id}"))["awaited_signals"] == ["signed"]
    await api.post(f"{jobs}/{signed.id}/signal", 400, name="signed", payload="{by}")
    await api.post(f"{jobs}/{signed.id}/retry", 409)
    await api.post(f"{jobs}/{signed.id}/signal", name="signed", payload='{"by": "ann"}')
    [asked] = (await api.get(f"{jobs}/{paid.id}"))["pending"]
    await api.post(f"decisions/{asked['id']}", type="allow")
    await api.post(f"{jobs}/{dropped.id}/cancel")
    await api.post(f"{jobs}/{dropped.id}/signal", 409, name="signed")
    assert (await signed.wait(), await paid.wait()) == ({"by": "ann"}, 5)
    assert json.loads((await api.get(f"{jobs}/{signed.id}"))["result"]) == {"by": "ann"}
    assert (await api.get(f"{jobs}/{dropped.id}"))["statuses"] == {"cancelled": 1}


async def test_a_job_that_no_process_takes_up_says_so(program, inspect):
    @step
    def fail() -> None:
        raise ValueError("No.")

    @workflow
    async def waits_or_fails(flow: Flow, waits: bool) -> None:
        await (flow.wait_for("go", timeout=86_400) if waits else flow.step(fail))

    agent = await program(workflows=[waits_or_fails])
    workspace = await agent.workspace("ops")
    waiting = await rested(await workspace.start_workflow(waits_or_fails, True))
    failed = await workspace.start_workflow(waits_or_fails, False)
    with pytest.raises(ValueError, match="No"):
        await failed.wait()
    await agent.shutdown()
    api, jobs = await inspect(), f"jobs/{workspace.id}"

    async def state_of(job):
        found = await api.get(f"{jobs}/{job.id}")
        return found["needs_process"], bool(found["job"]["wake_at"]), found["statuses"]

    assert await state_of(waiting) == (False, True, {"waiting": 1})
    await api.post(f"{jobs}/{waiting.id}/signal", name="go")
    await api.post(f"{jobs}/{failed.id}/retry")
    assert await state_of(waiting) == await state_of(failed) == (True, False, {"queued": 1})


async def test_a_long_jobs_steps_are_paged_and_filtered_and_its_failure_is_retried(program, inspect):
    broken = {117}

    @step
    async def check(number: int) -> int:
        if number in broken:
            raise ValueError("No currency.")
        return number

    @workflow
    async def check_all(flow: Flow) -> int:
        return len(await flow.map(check, range(120), concurrency=120))

    workspace = await (await program(workflows=[check_all])).workspace("ops")
    job = await workspace.start_workflow(check_all)
    with pytest.raises(Exception, match="No currency"):
        await job.wait()
    api, path = await inspect(), f"jobs/{workspace.id}/{job.id}"
    last_page = await api.get(path, offset=100)
    assert (last_page["total"], len(last_page["steps"]), last_page["can_retry"]) == (121, 21, True)
    failed = (await api.get(path, status="failed", q="currency"))["steps"][-1]
    assert (failed["turn"], failed["depth"]) == (117, 1)
    assert "in check" in (await api.get(f"{path}/steps/{failed['id']}"))["failures"][0]["traceback"]
    broken.clear()
    await api.post(f"{path}/retry")
    assert await job.wait() == 120
    after = await api.get(path)
    assert after["statuses"] == {"completed": 121}
    assert [event["kind"] for event in after["events"]] == ["created", "failed", "retried", "completed"]


async def test_the_chat_streams_and_goes_on_after_a_decision(program, inspect):
    may_finish = asyncio.Event()

    async def slowly(request):
        yield TextDelta("It is ")
        await may_finish.wait()
        yield TextDelta("paid.")
        yield Completed(AssistantMessage(content=(Text(text="It is paid."),)))

    agent = await program(call("refund", cents=5), slowly, tools=[refund])
    api = await inspect(agent)
    await api.post("conversations", 400, workspace="shop", text=" ")
    assert await agent.list_workspaces() == []
    made = await api.post("conversations", workspace="shop", user="ann", text="Refund\nit.")
    chat = await (await agent.workspace("shop")).get_conversation(made["conversation_id"])
    run = await chat.get_run(made["run_id"])
    await api.post(f"decisions/{(await run.wait()).pending[0].id}", type="allow")
    text, url = "", f"{api.origin}/api/{await path_of(chat, run.id)}/text"
    async with api.session.get(url, headers=api.headers) as response:
        async for line in response.content:
            if (text := text + json.loads(line).get("text", "")) == "It is ":
                may_finish.set()
    assert text == (await run.wait()).output == "It is paid."
    assert ((await chat.info()).title, (await chat.info()).user) == ("Refund it.", "ann")
    await api.post(f"{await path_of(chat, run.id)}/abort", 409)


async def test_a_fork_tries_a_run_again_with_its_settings_and_leaves_the_original(program, inspect):
    agent = await program("One.", "Two.", "Two again.", "One again.")
    workspace = await agent.workspace("shop")
    chat, note = await workspace.conversation("one", user="ann"), File(name="note.txt", data=b"Fragile.")
    first = await chat.prompt("First")
    second = await chat.prompt("Second", context={"tier": 2}, attachments=[note])
    api, before = await inspect(agent), await chat.history()

    async def fork(source, run_id, **changes):
        made = await api.post(f"{await path_of(source, run_id)}/fork", **changes)
        forked = await workspace.get_conversation(made["conversation_id"])
        await (run := await forked.get_run(made["run_id"])).wait()
        return forked, (await run.requests())[0]

    forked, request = await fork(chat, second.run_id, text="Second, please", instructions="Be kind.")
    assert [(it.prompt, it.output, it.context) for it in await forked.list_runs()] == [
        ("First", "One.", None),
        ("Second, please", "Two again.", {"tier": 2}),
    ]
    assert (request.system, "Fragile." in request.messages[-1].text) == ("Be kind.", True)
    again, _ = await fork(forked, first.run_id, text="First")  # An inherited run, and the first one.
    assert [message.text for message in await again.history()] == ["First", "One again."]
    assert [(await it.info()).name for it in (forked, again)] == ["one (fork 1)", "one (fork 2)"]
    await api.post(f"{await path_of(chat, first.run_id)}/fork", 400, text="")
    assert (await chat.history(), len(await workspace.list_conversations())) == (before, 3)


async def test_a_fork_keeps_a_cases_served_tools_and_rewrites_its_prompt_only_once(program, inspect):
    steps = [call("look_up", order=1), lambda request: request.messages[-1].text] * 2
    hooks = Hooks(
        check_input=lambda run, text: Replace(text.replace("1234", "****")),
        before_run=lambda run, text: f"[a] {text}",
    )
    agent = await program(*steps, tools=[look_up], hooks=hooks, instructions=lambda run: "Be brief.")
    case = Case(prompt="Where?", expected="Served.", tools={"look_up": "Served."})
    [row] = (await evaluate(agent, [case], scorers=[contains])).rows
    workspace, api = await agent.get_workspace((await agent.list_workspaces())[0].id), await inspect(agent)
    path = f"conversations/{workspace.id}/{row.conversation_id}/runs/{row.run_id}/fork"
    assert await api.get(path) == {"instructions": "Be brief.", "is_served": True, "real_tools": []}
    made = await api.post(path, text="[a] Where is 1234?")
    forked = await workspace.get_conversation(made["conversation_id"])
    await (await forked.get_run(made["run_id"])).wait()
    assert [(it.prompt, it.output) for it in await forked.list_runs()] == [("[a] Where is ****?", "Served.")]
