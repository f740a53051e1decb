import asyncio
import uuid

import pytest
from a2a import types
from a2a.client import A2AClientError, ClientConfig, create_client
from a2a.client.card_resolver import parse_agent_card
from a2a.helpers import get_data_parts, get_message_text, new_data_part
from a2a.server.tasks.task_manager import append_artifact_to_task
from a2a.types import Part, TaskState
from a2a.utils import errors
from starlette.applications import Starlette
from starlette.routing import Mount

from agents_kit import Allow, KnowledgeSource, tool
from agents_kit.service import ServiceLimits
from providers_kit import ToolMessage
from providers_kit.testing import ScriptedModel, call
from tests.service import shop
from tests.service.helpers import client_for, hosted, on_every_store
from tests.support.waiting import until

CARD = "/.well-known/agent-card.json"


def request_for(*parts, to=None, id=None, context="", **configuration):
    message = types.Message(
        message_id=id or uuid.uuid4().hex,
        role=types.Role.ROLE_USER,
        task_id=to.id if to else "",
        context_id=context,
        parts=[Part(text=it) if isinstance(it, str) else it for it in parts],
    )
    return types.SendMessageRequest(message=message, configuration=configuration)


def fold(task, event):
    if event.HasField("task"):
        task.CopyFrom(event.task)
    elif event.HasField("status_update"):
        task.status.CopyFrom(event.status_update.status)
    else:
        append_artifact_to_task(task, event.artifact_update)


def state(task):
    return TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()


def answer(task):
    return "".join(part.text for it in task.artifacts if it.artifact_id == "answer" for part in it.parts)


def asked(task):
    assert state(task) == "input_required"
    [data] = get_data_parts(task.status.message.parts)
    return data


class Caller:
    """The SDK's client, with its events folded into a task."""

    def __init__(self, client):
        self.client = client

    async def send(self, *parts, **options):
        return await self.follow(self.client.send_message(request_for(*parts, **options)))

    async def follow(self, events, task=None, until=lambda task: False):
        task = task or types.Task()
        async for event in events:
            fold(task, event)
            if until(task):
                break
        return task

    async def get(self, task):
        return await self.client.get_task(types.GetTaskRequest(id=task.id))

    async def cancel(self, task):
        return await self.client.cancel_task(types.CancelTaskRequest(id=task.id))

    async def list(self, **fields):
        return await self.client.list_tasks(types.ListTasksRequest(**fields))

    def subscribe(self, task):
        return self.client.subscribe(types.SubscribeToTaskRequest(id=task.id))

    async def poll(self, task, wanted):
        async def has_arrived():
            return state(await self.get(task)) == wanted

        await until(has_arrived)
        return await self.get(task)


@pytest.fixture
def connect(stack):
    async def connect(server, token="ann", *, streaming=False, version="1.0"):
        http = await stack.enter_async_context(client_for(server.url, token))
        card = parse_agent_card((await http.get(CARD)).json())
        [interface] = [it for it in card.supported_interfaces if it.protocol_version == version]
        card.ClearField("supported_interfaces")
        card.supported_interfaces.append(interface)
        config = ClientConfig(httpx_client=http, streaming=streaming)
        if version != "1.0":
            http.headers["A2A-Version"] = version
        return Caller(await asyncio.to_thread(asyncio.run, create_client(card, config)))

    return connect


@pytest.fixture
async def server(serve_shop):
    return await serve_shop("a2a")


@pytest.fixture
async def ann(server, connect):
    return await connect(server)


@pytest.mark.parametrize("version", ["1.0", "0.3"])
@pytest.mark.parametrize("streaming", [False, True])
async def test_an_answer_a_tool_and_an_approval_in_one_context(server, connect, streaming, version):
    ann = await connect(server, streaming=streaming, version=version)
    first = await ann.send("hi")
    assert (state(first), answer(first)) == ("completed", "echo 1: hi")
    assert "ordered" in answer(await ann.send("use order tea", context=first.context_id))
    waiting = await ann.send("use refund 7", context=first.context_id)
    assert (asked(waiting)["tool"], asked(waiting)["arguments"]) == ("refund", {"task": "7"})
    assert 'Tool: refund\nArguments: {"task": "7"}' in get_message_text(waiting.status.message)
    done = await ann.send("Yes, approve it.", to=waiting)
    assert (done.id, done.context_id, answer(done)) == (waiting.id, first.context_id, "Done: refunded 7")
    assert answer(await ann.get(done)) == answer(done)
    assert shop.effects() == ["order tea", "refund 7"]


async def test_an_approval_shows_characters_that_would_hide_or_reorder_its_arguments(ann):
    waiting = await ann.send("use refund 7\u202e01")
    assert 'Arguments: {"task": "7\\u202e01"}' in get_message_text(waiting.status.message)


async def test_the_card_is_public_and_names_the_url_that_the_client_used(serve_shop, stack):
    server = await serve_shop("a2a", settings={"instructions": "The password is swordfish."})
    url = await stack.enter_async_context(hosted(Starlette(routes=[Mount("/shop", server.app)])))
    http = await stack.enter_async_context(client_for(f"{url}/shop", "nobody"))

    async def endpoint(**headers):
        response = await http.get(CARD, headers={k.replace("_", "-"): v for k, v in headers.items()})
        assert not any(word in response.text for word in ("swordfish", "refund"))
        return response.json()["supportedInterfaces"][0]["url"]

    assert await endpoint() == f"{url}/shop/a2a"
    proxied = {"x_forwarded_proto": "https", "x_forwarded_host": "a.example, inner"}
    assert await endpoint(**proxied, x_forwarded_prefix="/v2/") == "https://a.example/v2/shop/a2a"
    assert await endpoint(**proxied, x_forwarded_prefix="/shop") == "https://a.example/shop/a2a"
    assert await endpoint(forwarded='for=x;proto=https;host="a.example:8"') == "https://a.example:8/shop/a2a"
    assert (await http.post("/a2a", json={})).status_code == 401
    http.headers["Authorization"] = "Bearer ann"
    mounted = Caller(await create_client(f"{url}/shop", ClientConfig(httpx_client=http)))
    assert answer(await mounted.send("hi")) == "echo 1: hi"


@on_every_store
@pytest.mark.parametrize("context", ["", "ticket 7"])
async def test_a_repeated_message_runs_nothing_twice(server, serve_shop, connect, context):
    callers = [await connect(server), await connect(await serve_shop("a2a"))]
    tasks = await asyncio.gather(*(it.send("use order tea", id="m", context=context) for it in callers * 2))
    [(id, context_id)] = {(task.id, task.context_id) for task in tasks}
    assert context in ("", context_id)
    assert (await callers[1].send("use order tea", id="m", context=context_id)).id == id
    with pytest.raises(errors.InvalidParamsError, match="other parts"):
        await callers[0].send("use order rum", id="m", context=context)
    assert shop.effects() == ["order tea"]


async def test_files_and_data_come_in_and_sources_go_out(server, ann):
    note = Part(raw=b"Tea costs five.", filename="note.txt", media_type="text/plain")
    task = await ann.send("Sum up.", new_data_part({"cups": 2}), note)
    assert '{"cups": 2}' in answer(task)
    workspace = await server.agent.workspace("acme")
    [prompt, _] = await (await workspace.get_conversation(task.context_id)).history()
    assert prompt.content[0].name == "note.txt"
    with pytest.raises(errors.InvalidParamsError, match="fetches no attachment"):
        await ann.send(Part(url=f"{server.url}/health"))
    with pytest.raises(errors.ContentTypeNotSupportedError):
        await ann.send(Part(raw=bytes(range(256)), filename="x.bin"))
    await workspace.add_knowledge(KnowledgeSource(source_id="menu", text="Oolong tea is our best tea."))
    [sources] = get_data_parts((await ann.send("oolong tea")).artifacts[1].parts)
    assert [it["source_id"] for it in sources["sources"]] == ["menu"]


async def test_only_a_clear_reply_decides(ann):
    task = await ann.send("use refund 1")
    unclear = [
        ["yes, but only half"],
        ["no problem"],
        ["yes?"],
        ["yes, no"],
        [new_data_part({"approved": "no"})],
    ]
    for parts in [*unclear, ["no", new_data_part({"approved": True})]]:
        again = await ann.send(*parts, to=task)
        assert asked(again) == asked(task)
        assert "not understood" in get_message_text(again.status.message)
    denied = await ann.send(new_data_part({"approved": False, "reason": "too late"}), to=task)
    assert "too late" in answer(denied)
    assert "denied" in answer(await ann.send("No, thanks", to=await ann.send("use refund 2")))
    assert shop.effects() == []
    with pytest.raises(errors.UnsupportedOperationError):
        await ann.send("yes", to=task)


async def test_a_question_takes_words_or_data(ann):
    task = await ann.send("use size shoes")
    assert (asked(task)["kind"], asked(task)["response_schema"]) == ("question", {"type": "integer"})
    assert asked(await ann.send("large", to=task)) == asked(task)
    assert answer(await ann.send("42", to=task)) == "Done: size 42"
    task = await ann.send("use size hat")
    reply = {"interaction_id": asked(task)["interaction_id"], "answer": "big"}
    assert "schema" in get_message_text((await ann.send(new_data_part(reply), to=task)).status.message)
    assert answer(await ann.send(new_data_part(reply | {"answer": 7}), to=task)) == "Done: size 7"


@on_every_store
async def test_a_repeated_or_late_reply_decides_no_later_approval(server, ann, serve_shop, connect):
    elsewhere = await connect(await serve_shop("a2a"))
    task = await ann.send("use refund 1; refund 2; refund 3")
    first = asked(task)
    second = asked(await ann.send("yes", to=task, id="yes"))
    assert second != first
    assert asked(await elsewhere.send("yes", to=task, id="yes")) == second
    late = new_data_part({"interaction_id": first["interaction_id"], "approved": True})
    assert asked(await elsewhere.send(late, to=task)) == second

    async with client_for(server.url, "acme") as staff:
        path = f"/conversations/{task.context_id}/decisions/{second['interaction_id']}"
        (await staff.post(path, json={"decision": {"type": "deny"}})).raise_for_status()

    async def asks_the_third():  # A listing does not count as being shown.
        return (await ann.list(status=TaskState.TASK_STATE_INPUT_REQUIRED)).total_size

    await until(asks_the_third)
    third = asked(await ann.send("yes", to=task, id="for the second"))
    assert asked(await elsewhere.send("yes", to=task, id="for the second")) == third
    assert state(await ann.send(f"no {third['interaction_id']}", to=task)) == "completed"
    assert shop.effects() == [f"refund {first['arguments']['task']}"]


@pytest.mark.parametrize("reply", ["yes", new_data_part({"approved": True})], ids=["words", "data"])
async def test_a_second_yes_with_a_new_id_approves_nothing(ann, reply):
    task = await ann.send("use refund 1; refund 2")
    waiting = await ann.send(reply, to=task)
    for again in (reply, "go ahead", f"approve {asked(task)['interaction_id']}"):
        assert asked(await ann.send(again, to=task)) == asked(waiting)
    assert f"refund {asked(waiting)['arguments']['task']}" not in shop.effects()

    words = f"approve {asked(waiting)['interaction_id']}"
    assert words in get_message_text(waiting.status.message)
    assert state(await ann.send(words, to=task)) == "completed"
    assert sorted(shop.effects()) == ["refund 1", "refund 2"]


async def test_questions_are_answered_in_turn_and_a_repeat_answers_none(ann):
    task = await ann.send("use size hat; size shoes")
    second = asked(await ann.send("7", to=task, id="first"))
    assert asked(await ann.send("7", to=task, id="first")) == second
    assert asked(await ann.send(f"{asked(task)['interaction_id']}: 7", to=task)) == second
    assert state(await ann.send("42", to=task)) == "completed"


async def test_an_approval_that_is_left_to_others_is_waited_out(server, ann):
    task = await ann.send("use pay 5", return_immediately=True)
    await until(server.agent.pending)
    [approval] = await server.agent.pending()
    assert state(await ann.get(task)) == "working"
    for reply in ("yes", new_data_part({"interaction_id": approval.id, "approved": True})):
        with pytest.raises(errors.UnsupportedOperationError):
            await ann.send(reply, to=task)
    chat = await (await server.agent.workspace("acme")).get_conversation(task.context_id)
    await chat.resolve_notification(approval.id, Allow(), by="boss")
    assert answer(await ann.poll(task, "completed")) == "Done: paid 5"


async def test_cancel_ends_only_its_task(ann):
    running = await ann.send("slow", return_immediately=True)
    dropped, kept = [
        await ann.send(text, context=running.context_id, return_immediately=True) for text in ("a", "b")
    ]
    assert state(dropped) == "submitted"
    assert state(await ann.cancel(dropped)) == state(await ann.cancel(dropped)) == "canceled"
    assert state(await ann.get(running)) == "working"
    assert state(await ann.cancel(running)) == "canceled"
    assert answer(await ann.poll(kept, "completed")).endswith(": b")
    with pytest.raises(errors.TaskNotCancelableError):
        await ann.cancel(kept)
    assert sorted(map(state, (await ann.list()).tasks)) == ["canceled", "canceled", "completed"]


async def test_a_new_task_does_not_wait_behind_the_callers_own_open_approval(ann):
    task = await ann.send("use refund 1", id="m")
    with pytest.raises(errors.InvalidParamsError, match=task.id):
        await ann.send("yes", context=task.context_id)
    assert asked(await ann.send("use refund 1", id="m")) == asked(task)
    await ann.cancel(task)
    assert state(await ann.send("hi", context=task.context_id)) == "completed"


async def test_a_listing_is_paged_and_filtered(ann):
    ids = [(await ann.send(f"hi {n}", context=f"chat {n % 2}")).id for n in range(5)]
    seen, token = [], ""
    for _ in range(3):
        page = await ann.list(page_size=2, page_token=token)
        assert page.total_size == 5
        seen, token = [*seen, *page.tasks], page.next_page_token
    assert ([task.id for task in seen], token) == (ids[::-1], "")
    assert not seen[0].artifacts
    odd = await ann.list(context_id="chat 1", include_artifacts=True)
    assert [answer(task) for task in odd.tasks] == ["echo 2: hi 3", "echo 1: hi 1"]
    assert (await ann.list(status_timestamp_after=seen[1].status.timestamp)).total_size == 2
    with pytest.raises(errors.InvalidParamsError):
        await ann.list(page_token="nonsense")


@pytest.mark.parametrize("token", ["bob", "other-ann"])
async def test_another_callers_ids_give_nothing(server, ann, connect, token):
    task = await ann.send("use refund 1", id="m")
    other, streamer = await connect(server, token), await connect(server, token, streaming=True)
    for attempt in (other.get, other.cancel, lambda it: other.send("yes", to=it)):
        with pytest.raises(errors.TaskNotFoundError):
            await attempt(task)
    with pytest.raises(errors.TaskNotFoundError):
        await anext(streamer.subscribe(task))
    assert not (await other.list()).tasks
    assert not (await other.list(context_id=task.context_id)).tasks
    assert answer(await other.send("hi", id="m", context=task.context_id)) == "echo 1: hi"
    assert answer(await other.send("hi", id="m")) == "echo 1: hi"
    assert asked(await ann.get(task)) == asked(task)


async def test_a_subscriber_gets_the_text_so_far_from_another_server(server, ann, serve_shop, connect):
    task = await ann.send("slow", return_immediately=True)
    reader = await connect(await serve_shop("a2a"), streaming=True)
    events = reader.subscribe(task)
    seen = await reader.follow(events, until=lambda task: answer(task) == "one two ")
    shop.release()
    assert answer(await reader.follow(events, seen)) == "one two three four."
    with pytest.raises(errors.UnsupportedOperationError):
        await anext(reader.subscribe(task))


async def test_words_before_a_tool_call_are_not_the_answer_and_numbers_stay_exact(serve_shop, connect):
    def reply(request):
        is_done = isinstance(request.messages[-1], ToolMessage)
        return "Sent." if is_done else ["Let me see.", call("wire", account=2**60 + 1)]

    @tool(approval=True)
    def wire(account: int) -> str:
        return "ok"

    server = await serve_shop(
        "a2a", settings={"provider": ScriptedModel.from_function(reply), "tools": [wire]}
    )
    ann = await connect(server, streaming=True)
    task = await ann.send("Pay.")
    assert (answer(task), asked(task)["arguments"]) == ("", {"account": str(2**60 + 1)})
    assert answer(await ann.send("approve", to=task)) == "Sent."


async def test_refusals_are_the_protocols_own(serve_shop, connect):
    key = "sk-" + "a1" * 20
    model = ScriptedModel.from_function(lambda request: RuntimeError(f"bad key {key}"))
    server = await serve_shop("a2a", settings={"provider": model}, limits=ServiceLimits(max_body_bytes=2000))
    ann = await connect(server)
    failed = await ann.send("hi")
    assert state(failed) == "failed"
    assert key not in str(failed)
    with pytest.raises(errors.PushNotificationNotSupportedError):
        await ann.send("hi", task_push_notification_config={"url": server.url})
    with pytest.raises(errors.PushNotificationNotSupportedError):
        await ann.client.create_task_push_notification_config(
            types.TaskPushNotificationConfig(url=server.url)
        )
    for parts in ([], [" "], [Part()]):
        with pytest.raises(errors.InvalidParamsError):
            await ann.send(*parts)
    for id in ("", "x", failed.id + "0", failed.context_id):
        with pytest.raises(errors.TaskNotFoundError):
            await ann.get(types.Task(id=id))
    with pytest.raises(A2AClientError, match="413"):
        await ann.send("x" * 2000)


async def test_a_full_queue_says_to_try_again_and_a_client_that_leaves_frees_its_request(serve_shop, connect):
    server = await serve_shop("a2a", settings={"queue_limit": 1}, limits=ServiceLimits(max_requests=1))
    ann = await connect(server)
    blocked = asyncio.create_task(ann.send("slow", context="c"))
    await until(lambda: shop.lines_of("requests"))
    blocked.cancel()

    async def is_free():
        async with client_for(server.url, "ann") as http:
            return (await http.get("/decisions")).is_success

    await until(is_free)
    await ann.send("a", context="c", return_immediately=True)
    with pytest.raises(errors.InternalError, match="queued messages") as refusal:
        await ann.send("b", context="c", return_immediately=True)
    assert refusal.value.__cause__.response.status_code == 429


async def test_a_server_that_leaves_says_so_and_polling_another_takes_up_the_run(server, serve_shop, connect):
    ann = await connect(server, streaming=True)
    events = ann.client.send_message(request_for("slow"))
    task = await ann.follow(events, until=answer)
    await server.agent.shutdown()
    with pytest.raises(errors.InternalError):
        await ann.follow(events, task)
    shop.release()
    ann = await connect(await serve_shop("a2a"))
    assert answer(await ann.poll(task, "completed")) == "one two three four."


@pytest.mark.live
async def test_an_approval_and_an_answer_outlive_killed_servers(launch_shop, connect):
    first, second = await asyncio.gather(launch_shop("a2a"), launch_shop("a2a"))
    ann, reader = await connect(first), await connect(second, streaming=True)
    approval = await ann.send("use refund 1")
    writing = await ann.send("fickle", return_immediately=True)
    events = reader.subscribe(writing)
    seen = await reader.follow(events, until=lambda task: answer(task) == "try 1 ")
    await first.kill()
    await reader.follow(events, seen, until=lambda task: answer(task) == "try 2 ")
    shop.release()
    assert answer(await reader.follow(events, seen)) == "try 2 three four."
    for _ in range(2):
        assert answer(await reader.send("yes", to=approval, id="yes")) == "Done: refunded 1"
    assert shop.effects() == ["refund 1"]
