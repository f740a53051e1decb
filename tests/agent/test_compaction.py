import random
import re

import pytest

from agents_kit import ContextOverflowError, Hooks, IntegrationError, KnowledgeSource
from agents_kit.config import CompactionConfig, CustomLoopLimits
from providers_kit import ModelInfo, estimate_tokens
from providers_kit.testing import ScriptedModel, call
from tests.agent.helpers import texts


def dump(words: int) -> str:
    return " ".join(f"w{number}" for number in range(words))


def is_summary(request):
    return "<transcript>" in request.messages[-1].text


def summarising(answer, window=4096, kind=ScriptedModel):
    """A strict model that refuses what is over its window, and writes summaries when it is asked to."""
    return kind.from_function(lambda request: "SUMMARY" if is_summary(request) else answer(request), window)


class Secretive(ScriptedModel):
    """Does not report its window."""

    async def model_info(self, model):
        return ModelInfo(selector=model)


async def test_a_long_conversation_stays_within_a_small_window_and_keeps_its_history(bench):
    model = summarising(lambda request: "answer " * 60)
    b = await bench(provider=model)
    for number in range(120):
        await b.chat.prompt(f"question {number} " + "word " * 40)
    summaries = [request for request in model.requests if is_summary(request)]
    assert len(model.requests) == 120 + len(summaries)
    assert 2 < len(summaries) < 30
    assert "<previous_summary>\nSUMMARY" in summaries[-1].messages[0].text
    assert len(await b.chat.history()) == 240
    reopened = await bench(provider=summarising(lambda request: "ok"))
    await reopened.chat.prompt("last")
    assert reopened.sent()[:-2] == b.sent()
    assert "SUMMARY" in b.sent()[0]


@pytest.mark.parametrize("seed", range(4))
async def test_random_histories_keep_calls_with_their_results_at_any_window(bench, seed):
    rng = random.Random(seed)

    def answer(request):
        calls = [
            call("dump", words=rng.choice([1, 30, 400, 5000])) for _ in range(rng.choice([0, 1, 1, 3, 7]))
        ]
        return calls or "done"

    limits = CustomLoopLimits(max_model_turns=500, max_tool_actions=2000)
    b = await bench(provider=summarising(answer, 1500 * (seed + 1)), tools=[dump], loop_limits=limits)
    for number in range(5):
        assert (await b.chat.prompt(f"task {number}")).output == "done"
        assert f"task {number}" in " ".join(b.sent())
    assert any(map(is_summary, b.model.requests))


async def test_a_result_twice_the_window_is_cut_with_a_marker_and_stays_retrievable(bench):
    def read_on(request):
        call_id, offset = re.search(r'call_id="(\w+)", offset=(\d+)', request.messages[-1].text).groups()
        assert "read_output" in [spec.name for spec in request.tools]
        return call("read_output", call_id=call_id, offset=int(offset))

    b = await bench(
        provider=ScriptedModel(call("dump", words=4000), read_on, "ok", context_window=4096), tools=[dump]
    )
    await b.chat.prompt("go")
    start, page = texts(b.results())
    assert dump(4000).startswith(start.partition("\n[Output truncated")[0] + page.partition("\n[Goes on")[0])
    assert start.endswith("w3999")
    assert (await b.chat.history())[2].text == dump(4000)


async def test_an_unknown_window_is_learned_from_one_overflow(bench):
    model = summarising(lambda request: "answer " * 300, kind=Secretive)
    b = await bench(provider=model)
    for _ in range(30):
        await b.chat.prompt("question")
    assert sum(estimate_tokens(request) > 4096 for request in model.requests) == 1


@pytest.mark.parametrize("enabled", [True, False])
async def test_a_prompt_that_can_never_fit_is_refused_with_bounded_retries(bench, enabled):
    b = await bench(provider=summarising(lambda request: "ok"), compaction=CompactionConfig(enabled=enabled))
    await b.chat.prompt("hello")
    with pytest.raises(ContextOverflowError):
        await b.chat.prompt("word " * 9000)
    assert len(b.model.requests) <= 5
    if enabled:
        assert (await b.chat.prompt("shorter, then")).output == "ok"


async def test_compact_reports_what_it_did_and_a_failed_summary_loses_nothing(bench):
    long = "answer " * 100
    b = await bench(long, long, long, IntegrationError("down"), "They talked.", "ok")
    assert (await b.chat.compact()).tokens_saved == 0
    for text in "abc":
        await b.chat.prompt(text)
    await b.chat.enqueue("kept")
    with pytest.raises(IntegrationError):
        await b.chat.compact()
    result = await b.chat.compact("Keep the names.")
    assert (result.original_turns, result.compacted_turns, result.summary) == (3, 1, "They talked.")
    assert result.usage.input_tokens > result.tokens_saved > 200
    assert b.sent()[0].endswith("Keep the names.")
    assert [item.text for item in await (await bench()).chat.queued()] == ["kept"]
    await b.chat.resume()
    assert "They talked." in b.sent()[0]
    assert b.sent()[1:] == ["c", long, "kept"]
    assert len(await b.chat.history()) == 8


async def test_a_run_goes_on_without_a_summary_while_it_still_fits(bench):
    def answer(request):
        return IntegrationError("no summaries") if is_summary(request) else "word " * 1250

    b = await bench(provider=ScriptedModel.from_function(answer, 4096))
    for text in "ab":
        await b.chat.prompt(text)
    events = [event async for event in b.chat.prompt_stream("c")]
    assert [event.error.message for event in events if event.type == "compaction_end"] == ["no summaries"]
    assert len(b.sent()) == 5


async def test_a_hook_may_write_the_summary(bench):
    hooks = Hooks(before_compaction=lambda context, messages: " / ".join(texts(messages)))
    b = await bench("A", "B", hooks=hooks)
    for text in "ab":
        await b.chat.prompt(text)
    assert (await b.chat.compact()).summary == "a / A"


async def test_old_passages_are_dropped_before_anything_is_summarised(bench):
    b = await bench(provider=summarising(lambda request: "ok"))
    sources = [KnowledgeSource(source_id=str(n), text=f"Refunds {n}. " + "word " * 120) for n in range(8)]
    await b.workspace.ingest_knowledge(sources)
    for _ in range(7):
        assert (await b.chat.prompt("refunds?")).citations
    assert not any(map(is_summary, b.model.requests))
    assert b.sent(1)[:1] == b.sent(0)
    assert b.sent()[0] == "refunds?" != b.sent()[-1]
