"""Whole agents against the stand-in of each vendor's flagship model."""

from itertools import pairwise

import pytest
from pydantic import BaseModel

from agents_kit import Allow, ContextOverflowError, LimitError, open_agent, tool
from agents_kit._values.workspaces import ToolSelection
from providers_kit import AssistantMessage, RequestOptions, TextDelta, ToolCall, Usage
from providers_kit.testing import HashEmbedder, ScriptedModel
from tests.providers.hosted import Claude, DeepSeek, Gemini, Grok, OpenAI, without_cache_marks
from tests.providers.server import Raw
from tests.providers.test_images import picture
from tests.providers.vendors import compact, says

FLAGSHIPS = [
    ("openai/gpt-6-astra", OpenAI),
    ("openai/gpt-5.6-sol", OpenAI),
    ("anthropic/claude-opus-5-5", Claude),
    ("anthropic/claude-sonnet-5-5", Claude),
    ("anthropic/claude-fable-5-1", Claude),
    ("deepseek/deepseek-v4-pro", DeepSeek),
    ("gemini/gemini-3.1-pro", Gemini),
    ("grok/grok-4.5", Grok),
]


def calls(name, **arguments):
    return AssistantMessage(
        content=(ToolCall(id="c", name=name, arguments=arguments),), stop_reason="tool_use"
    )


def dump(words: int) -> str:
    """Give some words."""
    return "word " * words


@pytest.fixture
def hosted(listen, bare_env, tmp_path):
    """Starts a vendor's stand-in, and gives it with a function that opens an agent on one store."""

    async def start(model, vendor, *steps):
        server, prefix = await listen(vendor, *steps), model.partition("/")[0].upper()
        bare_env.setenv(f"{prefix}_BASE_URL", server.url + vendor.base)
        bare_env.setenv(f"{prefix}_API_KEY", "sk-test-key")
        return server, lambda **settings: open_agent(
            tmp_path / "store", model=model, embedder=HashEmbedder(), **settings
        )

    return start


async def chat_of(agent):
    return await (await agent.workspace("shop")).conversation("ticket")


@pytest.mark.parametrize(("model", "vendor"), FLAGSHIPS)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"reasoning_effort": "off", "request_options": RequestOptions(temperature=0.2, metadata={"a": "b"})},
    ],
    ids=["plain", "tuned"],
)
async def test_the_readme_agent_with_a_compaction_and_a_restart(hosted, tmp_path, model, vendor, settings):
    refunds = []

    @tool(approval=True)
    def refund(order_id: str) -> str:
        """Refund an order."""
        refunds.append(order_id)
        return "Refunded."

    texts = ["Done.", "Welcome.", "They wanted a refund.", "Still here.", "And again."]
    server, opening = await hosted(model, vendor(), calls("refund", order_id="1009"), *map(says, texts))
    (tmp_path / "refunds.md").write_text("An order can be refunded for 30 days.")
    async with opening(tools=[refund], **settings) as agent:
        await (await agent.workspace("shop")).ingest_knowledge(tmp_path / "refunds.md")
        chat = await chat_of(agent)
        reply = await chat.prompt("Can order 1009 still be refunded?")
        await chat.resolve_notification(reply.pending[0].id, Allow())
        reply = await chat.resume()
        assert (reply.output, reply.citations[0].source_id, refunds) == ("Done.", "refunds.md", ["1009"])
        await chat.prompt("Thanks.")
        assert (await chat.compact()).summary == "They wanted a refund."
        assert (await chat.prompt("Are you there?")).output == "Still here."
    async with opening(instructions="Be brief.", **settings) as agent:
        assert (await (await chat_of(agent)).prompt("Hello?")).output == "And again."
    assert not server.steps


def prefix_of(body):
    parts = [body.get(key) for key in ("system", "instructions", "tools")] + body.get(
        "messages", body.get("input")
    )
    return [without_cache_marks(compact(part)) for part in parts]


@pytest.mark.parametrize(("model", "vendor"), FLAGSHIPS)
async def test_each_request_only_adds_to_the_one_before(hosted, model, vendor):
    turn = [calls("dump", words=5), calls("dump", words=20_000), calls("read_output", call_id="c"), says()]
    server, opening = await hosted(model, stand_in := vendor(), *turn * 8)
    for _ in range(2):
        async with opening(tools=[dump]) as agent:
            for number in range(4):
                await (await chat_of(agent)).prompt(f"Task {number}")
    requests = [prefix_of(seen.body) for seen in server.answered]
    assert len(requests) == 32
    assert "Output truncated" in requests[2][-1]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(requests))
    assert vendor is not Claude or (server.refused, stand_in.dropped) == ([], 0)


@pytest.mark.parametrize(("knows_beta", "thoughts"), [(True, 3), (False, 2)])
async def test_thinking_that_is_bound_to_other_instructions_is_passed_over(hosted, knows_beta, thoughts):
    server, opening = await hosted("anthropic/claude-opus-5-5", Claude(knows_beta=knows_beta), *[says()] * 4)
    options = RequestOptions(headers={"Anthropic-Beta": "mine"})
    async with opening(request_options=options) as agent:
        chat = await chat_of(agent)
        await chat.prompt("One")
        await chat.configure(instructions="Be brief.")
        await chat.prompt("Two")
        refusals = len(server.refused)
        for text in ("Three", "Four"):
            await chat.prompt(text)
    last = server.answered[-1]
    assert (len(server.refused), compact(last.body).count('"signature"')) == (refusals, thoughts)
    assert "mine" in last.headers["anthropic-beta"].split(",")


@pytest.mark.parametrize("size", [(9000, 9), (1600, 1600)], ids=["pixels", "bytes"])
async def test_an_image_that_is_too_large_is_stored_whole(hosted, size):
    def plot():
        """Draw it."""
        return original

    original = picture(*size, noise=True)
    server, opening = await hosted("anthropic/claude-opus-5-5", Claude(), calls("plot"), says(), says())
    async with opening(tools=[plot]) as agent:
        chat = await chat_of(agent)
        for text in ("Plot it.", "Thanks."):
            await chat.prompt(text)
        assert ((await chat.history())[2].content, server.refused) == ((original,), [])


async def test_a_limit_on_bytes_is_not_taken_for_the_window(hosted):
    server, opening = await hosted("openai/gpt-4o", OpenAI(), *[Raw(b"Too large", 413)] * 2, *[says()] * 3)
    async with opening() as agent:
        with pytest.raises(ContextOverflowError):
            await (await chat_of(agent)).prompt("See.", images=[picture(5, 5)])
        other = await (await agent.workspace("shop")).conversation("other")
        for _ in range(3):
            await other.prompt("word " * 3000)
    assert len(server.bodies[-1]["messages"]) == 5


async def test_the_kit_enforces_the_call_and_the_schema_that_the_vendor_does_not(hosted):
    class Count(BaseModel):
        words: int

    lazy = says("No need.", usage=Usage(input_tokens=100))
    steps = lazy, calls("dump", words=1), says()
    _, opening = await hosted("anthropic/claude-opus-5-5", Claude(), *steps)
    async with opening(tools=[dump]) as agent:
        chat = await chat_of(agent)
        reply = await chat.prompt("Go.", tool_selection=ToolSelection.REQUIRED)
        assert ([it.text for it in await chat.history()], reply.usage.input_tokens) == (
            ["Go.", "", "word ", "Fine."],
            100,
        )
    _, opening = await hosted("gemini/gemini-2.5-pro", Gemini(), says("Two."), says('{"words": 2}'))
    async with opening(tools=[dump]) as agent:
        assert (await (await chat_of(agent)).prompt("Count.", output_type=Count)).structured == Count(words=2)


@pytest.mark.parametrize(
    ("budget", "limit", "most"), [(1000, "token_budget=1000", 20), (None, "4,000,000 characters", 4001)]
)
async def test_a_model_that_never_stops_ends_its_run(tmp_path, budget, limit, most):
    class Endless(ScriptedModel):
        sent = 0

        async def stream(self, request):
            while True:
                self.sent += 1
                yield TextDelta("a" * 1000)

    async with open_agent(tmp_path, provider=(model := Endless())) as agent:
        chat = await chat_of(agent)
        with pytest.raises(LimitError, match=limit):
            await chat.prompt("Go.", token_budget=budget)
        assert [run.status for run in await chat.list_runs()] == ["limit_reached"]
    assert model.sent <= most


@pytest.mark.parametrize(("model", "vendor"), FLAGSHIPS[1::2])
async def test_a_hosted_model_is_priced_from_the_catalogue(hosted, model, vendor):
    _, opened = await hosted(model, vendor(), says("Hello."))
    async with opened() as agent:
        workspace = await agent.workspace("main")
        reply = await (await workspace.conversation("chat")).prompt("Hi.", cost_budget=1)
        assert 0 < reply.usage.cost == (await workspace.spend()).cost < 0.01
