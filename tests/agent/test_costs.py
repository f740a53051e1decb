import asyncio
import json
from decimal import Decimal

import genai_prices
import pytest

from agents_kit import Block, Hooks, IntegrationError, InvalidConfigError, Price, ProtocolError
from agents_kit.tools import delegate_tool, handoff_tool
from providers_kit import AssistantMessage, Completed, Retrying, Text, Usage
from providers_kit.testing import ScriptedModel, call
from tests.agent.helpers import add
from tests.agent.pricing import MILLION, PRICED, dollar


async def test_each_kind_of_token_has_its_rate(bench):
    usage = Usage(input_tokens=1000, cached_tokens=600, cache_write_tokens=100, output_tokens=50)
    prices = {
        "openai/m": Price(input=2, output=8, cached=0.2, cache_write=2.5),
        "b": Price(input=2, output=8),
    }
    reply = AssistantMessage(content=[Text(text="Hi.")], usage=usage)
    b = await bench(reply, reply, model="openai/m", prices=prices)
    assert (await b.chat.prompt("Hi.")).usage.cost == Decimal("0.00137")
    assert (await b.chat.prompt("Hi.", model="b")).usage.cost == Decimal("0.0024")


@pytest.mark.parametrize(
    ("model", "prices", "cost"),
    [
        ("openai/gpt-4o", {}, 10),
        ("openai/gpt-4o", {"openai/gpt-4o": Price(input=7, output=7)}, 7),
        ("scripted", {"scripted/scripted": Price(input=3, output=3)}, 3),
        ("ollama/qwen3", {}, 0),
        ("local", {}, 0),
        ("ollama/qwen3:480b-cloud", {}, None),
        ("openai/unheard-of", {}, None),
        ("scripted", {}, None),
    ],
)
async def test_where_a_price_comes_from(bench, model, prices, cost):
    b = await bench(dollar(), model=model, prices=prices)
    assert (await b.chat.prompt("Hi.")).usage.cost == cost
    spent = await b.workspace.spend()
    assert (spent.cost, spent.output_tokens) == (cost, 1_000_000)


@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-4-5", "gemini/gemini-2.5-pro", "openai/gpt-5"])
@pytest.mark.parametrize("size", [5000, 300_000])
async def test_cached_tokens_and_long_requests_cost_what_the_catalogue_computes(bench, model, size):
    counts = {"input_tokens": size, "cache_write_tokens": 700, "output_tokens": 90}
    reply = AssistantMessage(content=[Text(text="Hi.")], usage=Usage(cached_tokens=3000, **counts))
    b = await bench(reply, model=model)
    theirs = genai_prices.Usage(cache_read_tokens=3000, **counts)
    expected = await asyncio.to_thread(genai_prices.calc_price, theirs, model.partition("/")[2])
    assert (await b.chat.prompt("Hi.")).usage.cost == expected.total_price


async def test_a_later_price_does_not_rewrite_a_cost(bench):
    await (await bench(dollar(), **PRICED)).chat.prompt("Hi.")
    b = await bench(dollar(), model="openai/m", prices={"openai/m": Price(input=5, output=5)})
    await b.chat.prompt("Again.")
    assert [run.usage.cost for run in await b.chat.list_runs()] == [1, 5]
    assert (await b.workspace.spend()).cost == 6


async def test_a_retry_and_a_fallback_are_priced_as_the_model_that_made_them(bench):
    async def falls_back(request):
        yield Retrying(1, 0, "garbled", usage=MILLION)
        yield Retrying(2, 0, "garbled", fallback="openai/dear", usage=MILLION)
        yield Completed(dollar().model_copy(update={"model": "openai/dear"}))

    b = await bench(falls_back, **PRICED)
    assert (await b.chat.prompt("Hi.")).usage.cost == (await b.workspace.spend()).cost == 12


async def test_delegates_and_specialists_count_once_at_their_own_prices(bench):
    tools = [
        delegate_tool(instructions="Help."),
        handoff_tool("expert", instructions="Go.", model="openai/dear"),
    ]
    steps = dollar(call("delegate", task="Look.")), dollar(), dollar(call(tools[1].spec.name)), dollar()
    b = await bench(*steps, tools=tools, **PRICED)
    assert (await b.chat.prompt("Hi.")).usage.cost == (await b.workspace.spend()).cost == 13


async def test_cost_shows_in_sql_and_in_a_notebook(bench):
    tools = [delegate_tool(instructions="Help."), handoff_tool("expert", instructions="Go.")]
    steps = dollar(call("delegate", task="Look.")), dollar(), dollar(call(tools[1].spec.name)), dollar()
    b = await bench(*steps, tools=tools, **PRICED)
    reply = await (await b.workspace.conversation("ticket", user="ann")).prompt("Hi.")
    assert "$4.00" in await asyncio.to_thread(reply._repr_html_)
    runs = await b.agent.sql("SELECT user, agent, cost FROM runs WHERE user = 'ann' ORDER BY cost")
    assert [tuple(row.values()) for row in runs.to_pylist()] == [("ann", None, 1), ("ann", "expert", 3)]
    assert (await b.agent.sql("SELECT sum(cost) AS usd FROM messages")).to_pylist() == [{"usd": 4}]


async def test_one_unknown_part_makes_the_sum_unknown(bench):
    tools = [handoff_tool("expert", instructions="Go.", model="mystery")]
    b = await bench(dollar(call(tools[0].spec.name)), dollar(), tools=tools, **PRICED)
    assert (await b.chat.prompt("Hi.")).usage.cost is None
    assert (await b.workspace.spend()).cost is None


async def test_replies_that_are_blocked_withheld_or_unusable_are_paid_for(bench):
    def check(run, text):
        return Block("No.") if text == "secret" else 1 / 0 if text == "crash" else None

    steps = dollar("secret"), dollar("crash"), dollar(" "), dollar()
    b = await bench(*steps, hooks=Hooks(check_input=check, check_output=check), **PRICED)
    assert (await b.chat.prompt("secret")).usage.cost == 0
    assert (await b.chat.prompt("Hi.")).usage.cost == 1
    with pytest.raises(IntegrationError):
        await b.chat.prompt("Again.")
    with pytest.raises(ProtocolError):
        await b.chat.resume()
    assert (await b.chat.resume()).usage.cost == 3
    assert (await b.workspace.spend()).cost == 4


async def test_a_summary_on_request_counts_even_if_it_fails(bench):
    b = await bench(dollar(), dollar(), dollar(" "), dollar("A summary."), **PRICED)
    await b.chat.prompt("One.")
    await b.chat.prompt("Two.")
    with pytest.raises(ProtocolError):
        await b.chat.compact()
    assert (await b.chat.compact()).usage.cost == 1
    assert (await b.workspace.spend()).cost == 4


async def test_a_summary_within_a_run_is_part_of_its_cost(bench):
    model = ScriptedModel.from_function(lambda request: dollar(), context_window=2000)
    b = await bench(provider=model, **PRICED)
    costs = [(await b.chat.prompt("word " * 500)).usage.cost for _ in range(4)]
    assert sum(costs) == (await b.workspace.spend()).cost == len(model.requests) > 4


async def test_a_server_that_counts_no_tokens_is_not_free(bench):
    b = await bench(AssistantMessage(content=[Text(text="Hi.")], usage=Usage()), **PRICED)
    assert 0 < (await b.chat.prompt("Hi.")).usage.cost == (await b.workspace.spend()).cost


async def test_nothing_new_is_stored_or_sent_without_a_price(bench):
    b = await bench(call("add", a=1, b=2), "3", tools=[add])
    seen = [event.model_dump_json() async for event in b.chat.prompt_stream("Add.")]
    seen += [value.model_dump_json() for value in [*await b.chat.history(), await b.workspace.info()]]
    assert "input_tokens" in "".join(seen)
    assert '"cost' not in "".join(seen)
    assert '"budget' not in "".join(seen)


def test_usage_adds_compares_and_dumps_as_it_did():
    bare, priced = Usage(input_tokens=3), Usage(input_tokens=3, cost=Decimal("1e-7"))
    assert priced == bare != Usage(input_tokens=4)
    assert priced != Usage(input_tokens=3, cost=1)
    assert len({priced, bare}) == 1
    assert sum([priced, priced], Usage()).cost == Decimal("2e-7")
    assert (priced + bare).cost is (bare + priced).cost is (Usage() + Usage()).cost is None
    assert json.loads(json.dumps(priced.model_dump()))["cost"] == "0.0000001"
    assert Usage.model_validate_json(priced.model_dump_json()).cost == priced.cost


@pytest.mark.parametrize("rate", [-1, float("nan"), float("inf"), "much", None, True, Decimal("1e999999")])
def test_a_bad_price_is_refused(rate):
    with pytest.raises(InvalidConfigError, match="input"):
        Price(input=rate, output=1)


@pytest.mark.parametrize(("names", "free"), [(["gpt-4o"], True), (["openai/gpt-4o", "gpt-4o"], False)])
async def test_a_price_under_a_bare_name_beats_the_catalogue_but_not_the_selector(bench, names, free):
    prices = {name: Price(input=10**6 if "/" in name else 0, output=0) for name in names}
    b = await bench("ok", model="openai/gpt-4o", prices=prices)
    usage = (await b.chat.prompt("go")).usage
    assert usage.cost == (0 if free else usage.input_tokens)
