"""Hosted search and fetch, as whole agents use them against each vendor's stand-in."""

import asyncio
import json
import os
import sys
from decimal import Decimal

import pytest

from agents_kit import (
    AbortedError,
    Block,
    Hooks,
    InvalidConfigError,
    LimitError,
    Replace,
    UnsupportedError,
    events,
    open_agent,
)
from agents_kit._display.values import replied
from agents_kit._values.workspaces import ToolSelection
from agents_kit.cli._messages import show_messages
from agents_kit.evals import Case, Served, backtest, evaluate
from agents_kit.tools import Rule, delegate_tool, handoff_tool, web_fetch_tool, web_search_tool
from providers_kit import HostedCall, HostedResult, Price, RequestOptions, ToolCall, Usage, WebSource
from providers_kit.testing import ScriptedModel
from tests.providers.hosted import Gemini
from tests.providers.searching import (
    ANSWER,
    OTHER,
    PAGE,
    SearchingClaude,
    SearchingDeepSeek,
    SearchingGrok,
    SearchingOpenAI,
    cites,
    found,
    online_chat,
    paused,
    reply,
    search,
)
from tests.providers.server import Raw
from tests.providers.vendors import CHAT, OLLAMA, compact, says, sse
from tests.support.waiting import until

CLAUDE, GPT, GROK = "anthropic/claude-sonnet-4-5", "openai-responses/gpt-5", "grok/grok-4.5"
DEEPSEEK = "deepseek/deepseek-v4-pro"
VENDORS = {
    CLAUDE: SearchingClaude,
    GPT: SearchingOpenAI,
    "openai/gpt-5": SearchingOpenAI,
    GROK: SearchingGrok,
    DEEPSEEK: SearchingDeepSeek,
}
HANG = Raw(b"", end="hang")


@pytest.fixture
def serve(listen, bare_env):
    """Starts the stand-in of a model's vendor, and makes it that vendor's address."""

    async def start(model, *steps, vendor=None):
        vendor = vendor or VENDORS[model]()
        server, prefix = await listen(vendor, *steps), model.partition("/")[0].partition("-")[0].upper()
        bare_env.setenv("OLLAMA_HOST" if vendor is OLLAMA else f"{prefix}_BASE_URL", server.url + vendor.base)
        bare_env.setenv(f"{prefix}_API_KEY", "sk-test-key")
        return server

    return start


@pytest.fixture
def opening(tmp_path):
    def open(model=CLAUDE, **settings):
        settings = {"tools": [web_search_tool()], "embedder": None, **settings}
        return open_agent(tmp_path / "store", model=model, **settings)

    return open


def clock() -> str:
    """Tell the time."""
    return "Noon."


def is_fine(case, reply):
    return reply.output == "Fine."


def sent(server):
    return compact(server.seen[-1].body)


@pytest.mark.parametrize("model", VENDORS)
async def test_a_search_is_announced_cited_counted_and_sent_back(serve, opening, model):
    server = await serve(model, ANSWER, says())
    async with opening(model, prices={model: Price(input=1, output=10)}) as agent:
        run = await (await online_chat(agent)).start("How is tea brewed?")
        start, end = [event async for event in run.events() if event.type.startswith("hosted")]
        response = await run.wait()
    assert (start.call.arguments, end.result.sources[0].url) == ({"query": "tea"}, PAGE.url)
    assert events.parse_event(end.model_dump_json()) == end
    assert response.output == "Let me look. \n\nAt 80 degrees."
    assert [(hit.source_id, hit.url, hit.title) for hit in response.citations] == [
        (PAGE.url, PAGE.url, "Tea")
    ]
    fee = Decimal({GROK: "0.005", DEEPSEEK: "0"}.get(model, "0.01"))
    assert (response.usage.web_searches, response.usage.cost) == (1, Decimal("0.002") + fee)
    async with opening(model) as agent:
        spent = await (await agent.workspace("online")).spend()
        assert (spent.web_searches, spent.cost) == (1, response.usage.cost)
        await (await online_chat(agent)).prompt("Thanks.")
    assert all(compact(part) in sent(server) for part in _flat(server.vendor.given))


def _flat(given):
    return [item for part in given for item in (part if isinstance(part, list) else [part])]


@pytest.mark.parametrize("model", [CLAUDE, GPT, GROK])
async def test_a_fetched_page_is_cited(serve, opening, model):
    call = HostedCall(id="f1", name="web_fetch", arguments={"url": PAGE.url})
    await serve(
        model, reply(call, HostedResult(call_id="f1", name="web_fetch", sources=[PAGE]), "Hot."), says()
    )
    async with opening(model, tools=[web_fetch_tool()]) as agent:
        chat = await online_chat(agent)
        response = await chat.prompt(f"Read {PAGE.url}")
        await chat.prompt("Thanks.")
    assert ([hit.url for hit in response.citations], response.usage.web_fetches) == ([PAGE.url], 1)


async def test_what_was_found_is_cited_if_the_model_cites_nothing_but_never_a_script(serve, opening):
    failed = HostedResult(call_id="srvtoolu_s2", name="web_search", error="max_uses_exceeded")
    pages = found("s1", PAGE, WebSource(url="javascript:alert(1)"), OTHER)
    await serve(CLAUDE, reply(search(), pages, search("s2"), failed, "Hot."))
    async with opening() as agent:
        response = await (await online_chat(agent)).prompt("Tea?")
    assert ([hit.url for hit in response.citations], response.usage.web_searches) == (
        [PAGE.url, OTHER.url],
        1,
    )


@pytest.mark.parametrize(
    ("model", "limits", "expected"),
    [
        (CLAUDE, {"max_uses": 2, "blocked_domains": ["a.com"]}, '"max_uses":2,"blocked_domains":["a.com"]'),
        (GPT, {"allowed_domains": ["a.com"]}, '"filters":{"allowed_domains":["a.com"]}'),
        (GPT, {"max_uses": 2}, '"max_tool_calls":2'),
        (GROK, {"blocked_domains": ["a.com"]}, '"filters":{"excluded_domains":["a.com"]}'),
    ],
)
async def test_limits_reach_the_vendor(serve, opening, model, limits, expected):
    server = await serve(model, says())
    async with opening(model, tools=[web_search_tool(**limits), web_fetch_tool(**limits), clock]) as agent:
        await (await online_chat(agent)).prompt("Tea?")
    assert expected in sent(server)


@pytest.mark.parametrize(
    ("model", "settings", "words"),
    [
        (GPT, {"tools": [web_search_tool(blocked_domains=["a.com"])]}, "blocked_domains"),
        (GPT, {"tools": [web_search_tool(), web_fetch_tool(allowed_domains=["a.com"])]}, "different limits"),
        (
            GPT,
            {
                "tools": [web_search_tool(), web_fetch_tool()],
                "policy": [Rule(effect="deny", tool="web_fetch")],
            },
            "policy allows only web_search",
        ),
        (GROK, {"tools": [web_search_tool(max_uses=1)]}, "max_uses"),
        (GROK, {"tools": [web_search_tool(allowed_domains=list("abcdef"))]}, "at most 5"),
        (DEEPSEEK, {"tools": [web_search_tool(allowed_domains=["a.com"])]}, "allowed_domains"),
        (DEEPSEEK, {"tools": [web_fetch_tool()]}, "no hosted web_fetch"),
    ],
)
async def test_what_a_vendor_cannot_keep_to_is_refused(serve, opening, model, settings, words):
    server = await serve(model)
    async with opening(model, **settings) as agent:
        with pytest.raises(UnsupportedError, match=words):
            await (await online_chat(agent)).prompt("Tea?")
    assert not server.bodies


@pytest.mark.parametrize(
    "limits",
    [
        {"max_uses": 0},
        {"allowed_domains": "a.com"},
        {"allowed_domains": ["https://a.com"]},
        {"allowed_domains": ["a.com"], "blocked_domains": ["b.com"]},
    ],
)
def test_bad_limits_are_refused_at_once(limits):
    with pytest.raises(InvalidConfigError, match=next(iter(limits.keys() & {"max_uses"}), "domain")):
        web_search_tool(**limits)


@pytest.mark.parametrize("make", [web_search_tool, web_fetch_tool])
def test_domains_are_a_list_and_the_allowed_ones_are_not_empty(make):
    with pytest.raises(InvalidConfigError, match="allowed_domains is empty"):
        make(allowed_domains=[])
    for option in ("allowed_domains", "blocked_domains"):
        with pytest.raises(InvalidConfigError, match=f"{option} takes a list"):
            make(**{option: "python.org"})
    assert make(blocked_domains=[]).spec == make().spec


@pytest.mark.parametrize(
    ("model", "vendor"),
    [("ollama/qwen3", OLLAMA), ("gemini/gemini-3.1-pro", Gemini()), ("openai/qwen3", CHAT)],
)
async def test_a_provider_without_them_says_so(serve, opening, model, vendor):
    await serve(model, says(), vendor=vendor)
    async with opening(model) as agent:
        chat = await online_chat(agent)
        with pytest.raises(UnsupportedError, match=r"no hosted web_search.*anthropic"):
            await chat.prompt("Tea?")
        assert (await chat.prompt("Tea?", tool_selection=ToolSelection.NONE)).output == "Fine."


@pytest.mark.parametrize("runtime", ["codex", "opencode"])
async def test_another_program_says_so(opening, runtime):
    async with opening(None, runtime=runtime) as agent:
        with pytest.raises(UnsupportedError, match=r'hosted web_search.*runtime="custom"'):
            await (await online_chat(agent)).prompt("Tea?")


ON_ARGUMENTS = Rule(effect="deny", when=lambda action: "secret" in action.arguments.get("query", ""))


@pytest.mark.parametrize(
    ("network", "settings", "cause"),
    [
        (False, {}, "network=True"),
        (True, {"policy": [Rule(effect="deny", tags={"web"})]}, "rule 1 denies"),
        (True, {"policy": [Rule(effect="escalate", tool="web_*")]}, "approval"),
        (True, {"policy": [ON_ARGUMENTS]}, "reads its arguments"),
        (True, {"tool_approval": "interaction"}, "approval"),
        (True, {"tool_approval": "deny"}, "denies"),
        (
            True,
            {"policy": [Rule(effect="allow", tool="web_search"), ON_ARGUMENTS], "tool_approval": "deny"},
            None,
        ),
        (True, {"policy": [Rule(effect="deny", when=lambda action: action.user == "bob")]}, None),
    ],
)
async def test_it_is_offered_only_with_the_network_and_a_plain_yes(opening, told, network, settings, cause):
    model = ScriptedModel("One.", "Two.")
    async with opening(None, provider=model, **settings) as agent:
        chat = await (await agent.workspace("shop", network=network)).conversation("chat")
        await chat.prompt("Tea?")
        await chat.prompt("Coffee?")
    assert [len(request.tools) for request in model.requests] == [cause is None] * 2
    assert [cause in warning for warning in told()] == [True] * bool(cause)


@pytest.mark.parametrize(
    ("model", "make", "policy"),
    [
        (GPT, web_search_tool, [Rule(effect="deny", tool="web_fetch")]),
        (GROK, web_fetch_tool, [Rule(effect="escalate", tool="web_search")]),
        (GPT, web_search_tool, [Rule(effect="allow", tool="web_search"), ON_ARGUMENTS]),
    ],
)
async def test_a_rule_holds_for_the_tool_that_the_agent_lacks(serve, opening, model, make, policy):
    server = await serve(model)
    async with opening(model, tools=[make()], policy=policy) as agent:
        with pytest.raises(UnsupportedError, match="policy allows only"):
            await (await online_chat(agent)).prompt("Tea?")
    assert not server.bodies


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (CLAUDE, {"policy": [Rule(effect="deny", tool="web_fetch")]}),
        (GPT, {"policy": [Rule(effect="allow", tool="web_search")], "tool_approval": "interaction"}),
    ],
)
async def test_one_tool_is_offered_where_it_breaks_no_rule_on_the_other(serve, opening, model, settings):
    await serve(model, ANSWER)
    async with opening(model, **settings) as agent:
        assert (await (await online_chat(agent)).prompt("Tea?")).usage.web_searches == 1


async def test_a_search_is_the_call_that_a_selection_requires(serve, opening):
    server = await serve(CLAUDE, paused(search()), reply(found(), cites()))
    async with opening(tool_selection=ToolSelection.REQUIRED) as agent:
        await (await online_chat(agent)).prompt("Tea?")
        with pytest.raises(InvalidConfigError, match="network=True"):
            await (await (await agent.workspace("offline")).conversation("chat")).prompt("Tea?")
    assert [body.get("tool_choice") for body in server.bodies] == [{"type": "any"}, None]


@pytest.mark.parametrize("model", [CLAUDE, GPT, DEEPSEEK])
async def test_opaque_parts_go_to_no_other_vendor_or_address(serve, opening, model):
    home, other = await serve(model, ANSWER, says(), says()), await serve(GROK, says())
    async with opening(model) as agent:
        chat = await online_chat(agent)
        await chat.prompt("Tea?")
        await chat.prompt("And you?", model=GROK)
        await chat.prompt("Without tools?", tool_selection=ToolSelection.NONE)
        without_tools = sent(home)
        await chat.prompt("With them again?")
    moved = await serve(model, says())
    async with opening(model) as agent:
        await (await online_chat(agent)).prompt("Elsewhere?")
    assert "srvtoolu_s1" in sent(home)
    for body in (sent(other), without_tools, sent(moved)):
        assert "At 80 degrees." in body
        assert "srvtoolu_s1" not in body
        assert "encrypted_index" not in body


async def test_a_paused_reply_is_continued_after_kill_9(serve, opening, tmp_path):
    steps = paused("Let me look. ", search(), container="box"), HANG, paused(found()), reply(cites())
    server = await serve(CLAUDE, *steps)
    script = f"""
from agents_kit.sync import open_agent
from agents_kit.tools import web_search_tool
store, tools = {str(tmp_path / "store")!r}, [web_search_tool()]
with open_agent(store, model={CLAUDE!r}, tools=tools, embedder=None) as agent:
    agent.workspace("online", network=True).conversation("chat").prompt("Tea?")
"""
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", script, env=os.environ)
    try:
        await until(lambda: len(server.bodies) == 2)
    finally:
        process.kill()
        await process.wait()
    async with opening() as agent:
        response = await (await online_chat(agent)).resume()
    assert (response.output, response.usage.web_searches) == ("Let me look. \n\nAt 80 degrees.", 1)
    assert server.bodies[1] == server.bodies[2]
    assert [body.get("container") for body in server.bodies] == [None, "box", "box", "box"]


async def test_continuations_are_bounded_and_the_conversation_goes_on(serve, opening):
    pauses = [paused(found(number), search(number + 1)) for number in range(10)]
    server = await serve(CLAUDE, paused(search(0), container="box"), *pauses, says())
    async with opening() as agent:
        chat = await online_chat(agent)
        with pytest.raises(LimitError, match="10 continuations"):
            await chat.prompt("Tea?")
        assert (await chat.prompt("Enough.")).output == "Fine."
    assert "container" not in server.bodies[-1]


@pytest.mark.parametrize(("input_tokens", "cost"), [(300_000, "0.9115"), (500_000, "3.01225")])
async def test_long_context_rates_go_by_one_pass_over_the_input(serve, opening, input_tokens, cost):
    await serve(CLAUDE, ANSWER.model_copy(update={"usage": Usage(input_tokens=input_tokens)}))
    async with opening() as agent:
        assert (await (await online_chat(agent)).prompt("Tea?")).usage.cost == Decimal(cost)


async def test_searches_count_against_a_budget(serve, opening):
    await serve(CLAUDE, paused(search(), found(), search("s2")))
    async with opening() as agent:
        with pytest.raises(LimitError, match=r"\$0\.0145"):
            await (await online_chat(agent)).prompt("Tea?", cost_budget=0.01)


@pytest.mark.parametrize("ending", ["retry", "error", "abort"])
async def test_the_searches_of_a_reply_that_breaks_off_are_charged(serve, opening, ending):
    vendor = SearchingClaude()
    body = vendor.render(reply(search("a"), found("a"), search("b"), found("b"), search("c")))
    start = body[: body.rindex(b"data:", 0, body.rindex(b"message_delta"))]
    refusal = sse({"type": "error", "error": {"type": "permission_error", "message": "No."}})
    broken = {"retry": Raw(start, end="drop"), "error": Raw(start + refusal), "abort": Raw(start, end="hang")}
    await serve(CLAUDE, broken[ending], ANSWER, vendor=vendor)
    async with opening(prices={CLAUDE: Price(input=0, output=0)}) as agent:
        chat = await online_chat(agent)
        run = await chat.start("Tea?")
        async for event in run.events():
            if ending == "abort" and event.type == "hosted_tool_start" and event.call.id == "srvtoolu_c":
                await chat.abort()
        spent = await (await agent.workspace("online")).spend()
        assert [info.usage for info in await chat.list_runs()] == [spent]
    searches = 3 if ending == "retry" else 2
    assert (spent.web_searches, spent.cost) == (searches, searches * Decimal("0.01"))


async def test_an_abort_between_a_call_and_its_result(serve, opening):
    server = await serve(CLAUDE, paused(search()), HANG, says())
    async with opening() as agent:
        chat = await online_chat(agent)
        run = await chat.start("Tea?")
        await until(lambda: len(server.bodies) == 2)
        await chat.abort()
        with pytest.raises(AbortedError):
            await run.wait()
        assert (await chat.prompt("Never mind.")).output == "Fine."


async def test_a_fallback_takes_over_a_paused_reply(serve, opening):
    await serve(CLAUDE, paused("Let me look. ", search()), Raw({"error": {"message": "No."}}, 403))
    other = await serve(GPT, says())
    async with opening(request_options=RequestOptions(fallback_models=[GPT])) as agent:
        assert (await (await online_chat(agent)).prompt("Tea?")).output == "Let me look. \n\nFine."
    assert [item["role"] for item in other.bodies[0]["input"]] == ["user", "assistant", "user"]


async def test_a_search_waits_for_the_result_of_a_function(serve, opening):
    await serve(CLAUDE, reply(search(), ToolCall(id="c", name="clock")), reply(found(), cites()), says())
    async with opening(tools=[web_search_tool(), clock]) as agent:
        chat = await online_chat(agent)
        assert (await chat.prompt("Tea?")).citations[0].text == PAGE.quote
        await chat.prompt("Thanks.")


async def test_a_summary_that_parts_a_call_from_its_result(serve, opening):
    steps = paused(search("s0"), found("s0", OTHER), search()), paused(found(), search("s2"))
    server = await serve(CLAUDE, *steps, reply(found("s2"), cites(source=OTHER)), says("Summary."), says())
    async with opening() as agent:
        chat = await online_chat(agent)
        await chat.prompt("Tea?")
        await chat.compact()
        assert OTHER.url in sent(server)
        await chat.prompt("Thanks.")
    assert "At 80 degrees." in sent(server)
    assert "srvtoolu" not in sent(server)


async def test_the_tokens_of_many_searches_do_not_pass_for_a_full_window(serve, opening):
    busy = ANSWER.model_copy(update={"usage": Usage(input_tokens=900_000)})
    server = await serve(CLAUDE, says("word " * 30_000), busy, says())
    async with opening() as agent:
        chat = await online_chat(agent)
        for text in ("Hello.", "Tea?", "Thanks."):
            await chat.prompt(text)
    assert len(server.bodies) == 3


def fetched(page, input_tokens):
    call = HostedCall(id="srvtoolu_f", name="web_fetch", arguments={"url": page.url})
    result = HostedResult(call_id=call.id, name="web_fetch", sources=[page])
    return reply(call, result, "Read.", usage=Usage(input_tokens=input_tokens))


@pytest.mark.parametrize(
    ("data", "input_tokens"), [("JVBE" * 200_000, 250_000), ("word " * 160_000, 12_000)], ids=["pdf", "text"]
)
async def test_the_bytes_of_a_document_do_not_pass_for_a_full_window(serve, opening, data, input_tokens):
    server = await serve(CLAUDE, says(), fetched(WebSource(url=PAGE.url, quote=data), input_tokens), says())
    async with opening(tools=[web_fetch_tool()]) as agent:
        chat = await online_chat(agent)
        for text in ("Hello.", "Read it.", "And page 2?"):
            await chat.prompt(text)
    assert (len(server.bodies), data in sent(server)) == (3, True)


@pytest.mark.parametrize(("model", "tools"), [(GPT, [web_fetch_tool()]), (CLAUDE, [])])
async def test_pages_that_are_not_sent_take_no_room(serve, opening, model, tools):
    await serve(CLAUDE, says(), fetched(WebSource(url=PAGE.url, quote="word " * 30_000), 50_000))
    async with opening(tools=[web_fetch_tool()]) as agent:
        chat = await online_chat(agent)
        await chat.prompt("My code is 4711.")
        await chat.prompt("Read it.")
    server = await serve(model, says())
    async with opening(model, tools=tools, context_window=32_000) as agent:
        await (await online_chat(agent)).prompt("Thanks.")
    assert (len(server.bodies), "4711" in sent(server)) == (1, True)


async def test_expired_results_are_left_out(serve, opening, told):
    server = await serve(CLAUDE, ANSWER, says(), says())
    async with opening() as agent:
        chat = await online_chat(agent)
        await chat.prompt("Tea?")
        server.vendor.has_expired = True
        await chat.prompt("Thanks.")
        await chat.prompt("Bye.")
    assert len(server.refused) == len(told()) == 1


async def test_a_guardrail_replaces_the_text_of_a_paused_reply(serve, opening):
    await serve(CLAUDE, paused("secret ", search(), found(), search("s2")), says(), says())
    hooks = Hooks(check_output=lambda run, text: Replace("Hm. ") if "secret" in text else None)
    async with opening(hooks=hooks) as agent:
        chat = await online_chat(agent)
        response = await chat.prompt("Tea?")
        await chat.prompt("Thanks.")
        assert "secret" not in await chat.export("jsonl")
    assert (response.output, response.citations[0].url) == ("Hm. \n\nFine.", PAGE.url)


async def test_the_answer_after_a_search_is_the_structured_one(serve, opening):
    await serve(CLAUDE, paused("Let me look. ", search()), reply(found(), "[80]"))
    async with opening() as agent:
        assert (await (await online_chat(agent)).prompt("Tea?", output_type=list[int])).structured == [80]


async def test_a_search_in_every_view_of_the_history(serve, opening):
    server = await serve(CLAUDE, paused("Let me look. ", search()), reply(found(), cites()), says())
    observed = []
    async with opening(observers=[observed.append]) as agent:
        chat = await online_chat(agent)
        run = await chat.start("Tea?")
        response, history = await run.wait(), await chat.history()
        late = [event.type async for event in run.events() if event.type.startswith("hosted")]
        assert late == ["hosted_tool_start", "hosted_tool_end"]
        last = (await run.requests())[-1]
        assert (last.messages, last.unknown, last.tools[0].hosted.name) == (history[:2], (), "web_search")
        table = await agent.sql("SELECT web_searches, citations, output FROM runs")
        assert table.to_pylist() == [{"web_searches": 1, "citations": [PAGE.url], "output": response.output}]
        assert 'web_search(query="tea")' in await chat.export("markdown")
        assert f'href="{PAGE.url}"' in response._repr_html_()
        exported = [json.loads(line) for line in (await chat.export("jsonl")).splitlines()]
        copy = await (await agent.workspace("online")).new_conversation("copy", messages=exported)
        assert await copy.history() == history
        await copy.prompt("Thanks.")
        assert "encrypted_index" in sent(server)
    assert observed
    assert not [event for event in observed if event.type.startswith("hosted")]
    async with opening(None, provider=ScriptedModel.replay(history)) as agent:
        again = await (await online_chat(agent, "again")).prompt("Tea?")
    assert (again.output, again.citations) == (response.output, response.citations)


async def test_a_backtest_runs_no_search(serve, opening):
    asks = reply(ToolCall(id="c", name="web_search", arguments={"query": "tea"}))
    server = await serve(CLAUDE, ANSWER, asks, says())
    async with opening() as agent:
        chat = await online_chat(agent)
        await chat.prompt("Tea?")
        [stopped] = (await backtest(agent, await chat.list_runs())).rows
        [different] = (await backtest(agent, await chat.list_runs())).rows
    assert "web_search_20250305" not in compact(server.bodies[1:])
    assert (stopped.status, different.same_calls) == ("stopped", False)


async def test_an_evaluation_serves_a_delegates_search_as_a_function(serve, opening):
    task = reply(ToolCall(id="d", name="delegate", arguments={"task": "Tea?"}))
    asks = reply(ToolCall(id="c", name="web_search", arguments={"query": "tea"}))
    server = await serve(CLAUDE, task, asks, says(), says())
    case = Case(prompt="Tea?", tools=[Served(tool="web_search", result="At 80 degrees.")])
    helper = delegate_tool(instructions="Search.", tools=["web_search"])
    async with opening(tools=[web_search_tool(), helper]) as agent:
        await agent.workspace("evals", network=True)
        await evaluate(agent, [case], scorers=[is_fine], real_tools=["delegate"])
    assert "At 80 degrees." in compact(server.bodies[2])
    assert "web_search_20250305" not in compact(server.bodies)


@pytest.mark.parametrize("make", [delegate_tool, handoff_tool])
async def test_a_helper_searches(serve, opening, make):
    arguments = {"task": "Tea?"} if make is delegate_tool else {}
    await serve(CLAUDE, reply(ToolCall(id="c", name="scout", arguments=arguments)), ANSWER, says(), says())
    async with opening(tools=[make("scout", instructions="Search.", tools=[web_search_tool()])]) as agent:
        chat = await online_chat(agent)
        assert (await chat.prompt("Tea?")).usage.web_searches == 1
        await chat.prompt("Thanks.")


@pytest.mark.parametrize("model", [CLAUDE, GPT])
@pytest.mark.parametrize(("before", "after"), [("Look:", "At "), ("Look:\n", "At "), ("Look:\n", "\nAt ")])
async def test_a_blank_line_separates_the_texts_around_a_search(serve, opening, model, before, after):
    server = await serve(model, reply(before, search(), found(), after, cites("80"), "."), says())
    async with opening(model) as agent:
        chat = await online_chat(agent)
        seen = [event async for event in chat.prompt_stream("Tea?")]
        streamed = "".join(it.text for it in seen if it.type == "text_delta")
        assert streamed == seen[-1].response.output == (await chat.history())[1].text == "Look:\n\nAt 80."
        await chat.prompt("Thanks.")
    assert json.dumps(before) in sent(server)
    assert json.dumps(after) in sent(server)


async def test_a_blank_line_separates_the_texts_around_a_pause(serve, opening):
    await serve(CLAUDE, paused("One:", search()), paused(found(), "Two:"), reply("Three."))
    async with opening() as agent:
        seen = [event async for event in (await online_chat(agent)).prompt_stream("Tea?")]
    streamed = "".join(it.text for it in seen if it.type == "text_delta")
    assert streamed == seen[-1].response.output == "One:\n\nTwo:\n\nThree."


@pytest.mark.parametrize("remark", ["A secret.", "One.\n\nA secret.\n", "Nothing."])
async def test_a_replaced_text_keeps_the_structured_answer_apart(serve, opening, remark):
    await serve(CLAUDE, reply(remark, search(), found(), '["secret",\n\n"tea"]'))
    hooks = Hooks(check_output=lambda run, text: Replace(text.replace("secret", "***")))
    async with opening(hooks=hooks) as agent:
        response = await (await online_chat(agent)).prompt("Tea?", output_type=list[str])
    assert response.structured == ["***", "tea"]
    assert response.output.startswith(remark.replace("secret", "***"))


async def test_before_run_end_sees_all_of_a_paused_answer(serve, opening):
    await serve(CLAUDE, paused("One:", search()), paused(found(), "Two:"), reply("Three."))
    seen = []
    async with opening(hooks=Hooks(before_run_end=lambda run, answer: seen.append(answer))) as agent:
        response = await (await online_chat(agent)).prompt("Tea?")
    assert [(it.text, len(it.hosted), it.usage) for it in seen] == [(response.output, 2, response.usage)]


@pytest.mark.parametrize("model", [CLAUDE, GPT, DEEPSEEK])
@pytest.mark.parametrize(
    "steps",
    [(paused("[80]", search()), reply(found())), (paused(search(), found(), "[80]"), reply())],
    ids=["a result", "nothing"],
)
async def test_the_last_piece_of_a_paused_answer_may_have_no_text(serve, opening, steps, model):
    await serve(CLAUDE, *steps)
    async with opening() as agent:
        chat = await online_chat(agent)
        assert (await chat.prompt("Tea?", output_type=list[int])).structured == [80]
        history = await chat.history()
    await serve(model, says())
    async with opening(model) as agent:
        copy = await (await agent.workspace("online")).new_conversation("copy", messages=history)
        assert (await copy.prompt("Thanks.")).output == "Fine."


async def test_a_blocked_run_cites_no_page(serve, opening):
    await serve(CLAUDE, paused(search("s0"), found("s0"), cites(), search()), reply(found(), "secret"))
    hooks = Hooks(check_output=lambda run, text: Block("No.") if "secret" in text else None)
    async with opening(hooks=hooks) as agent:
        response = await (await online_chat(agent)).prompt("Tea?")
    assert (response.output, response.citations) == ("No.", [])


async def test_a_failed_search_is_shown_in_its_place(serve, opening, capsys):
    failed = HostedResult(call_id=search().id, name="web_search", error="max_uses_exceeded")
    await serve(CLAUDE, reply("Looking.", search(), failed, "Sorry."))
    async with opening() as agent:
        chat = await online_chat(agent)
        await chat.prompt("Tea?")
        history, markdown = await chat.history(), await chat.export("markdown")
    show_messages(history)
    for shown in (capsys.readouterr().out, markdown, replied(history[1])):
        places = [shown.index(it) for it in ("Looking.", "query=", "failed: max_uses_exceeded", "Sorry.")]
        assert places == sorted(places)
