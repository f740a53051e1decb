"""Operators in metadata filters, in searches, prompts and the search tool."""

import pytest

from agents_kit import InvalidInputError, KnowledgePolicy, KnowledgeSource, open_agent
from agents_kit.tools import knowledge_tool
from providers_kit.testing import HashEmbedder, ScriptedModel, call
from tests.knowledge.helpers import found


def tagged(**metadata):
    return [KnowledgeSource(source_id=id, text=f"refund rule {id}", metadata=m) for id, m in metadata.items()]


async def test_operators(agent):
    await agent.ingest_knowledge(
        tagged(
            a={"year": 2024, "day": "2024-12-31", "team": "it's"},
            b={"year": 2025.0, "day": "2025-01-02"},
            c={"year": [2019, 2026], "team": ["x", "y"]},
            d={"year": "2025", "$type": {"$ref": 1}},
            e={"year": True, "team": None},
        )
    )
    await agent.add_knowledge(tagged(f={}, g={"year": 2030, "team": "x"}))
    for metadata, expected in [
        ({"year": {"$gte": 2025}}, "bcg"),
        ({"year": {"$gt": 2025}}, "cg"),
        ({"year": {"$lt": 2024}}, "c"),
        ({"year": {"$gt": 2019, "$lte": 2025}}, "ab"),
        ({"year": {"$gte": 2019, "$ne": 2026}}, "abg"),
        ({"year": {"$gt": 3000}}, ""),
        ({"year": {"$gte": "2025"}}, "d"),
        ({"year": {"$eq": 2025}}, "b"),
        ({"year": {"$eq": 1}}, ""),
        ({"year": {"$in": [2024, 2026, True]}}, "ace"),
        ({"year": {"$in": [2024, 2026], "$eq": 2024}}, "a"),
        ({"year": {"$in": []}}, ""),
        ({"day": {"$gte": "2025-01-01"}}, "b"),
        ({"team": {"$ne": "x"}}, "abdef"),
        ({"team": {"$ne": None}}, "abcdfg"),
        ({"team": {"$ne": "it's"}, "year": {"$lte": 2025}}, "bc"),
        ({"team": "x", "year": {"$lt": 2030}}, "c"),
        ({"absent": {"$gt": 0}}, ""),
        ({"$type": {"$eq": {"$ref": 1}}}, "d"),
    ]:
        for mode in ("text", "vector", "hybrid"):
            assert await found(agent, "refund", metadata=metadata, mode=mode) == list(expected), metadata


async def test_a_range_over_many_values_applies_before_the_limit(agent):
    await agent.ingest_knowledge(tagged(**{f"s{n}": {"at": n} for n in range(700)}))
    for bounds, expected in [({"$gte": 697}, range(697, 700)), ({"$gte": 400}, range(400, 700))]:
        for mode in ("text", "vector"):
            every = await found(agent, "refund rule s1", metadata={"at": bounds}, mode=mode)
            assert every == sorted(f"s{n}" for n in expected)
            best = await found(agent, "refund rule s1", metadata={"at": bounds}, mode=mode, limit=3)
            assert len(best) == 3 and set(best) <= set(every)


async def test_a_filter_follows_changes_by_another_agent(agent, tmp_path):
    recent = {"year": {"$gte": 2025}, "team": {"$ne": "x"}}
    await agent.ingest_knowledge(tagged(a={"year": 2025}, b={"year": 2024}))
    assert await found(agent, "refund", metadata=recent) == ["a"]
    async with open_agent(tmp_path / "agent", embedder=HashEmbedder()) as other:
        await other.ingest_knowledge(tagged(a={"year": 2025, "team": "x"}, b={"year": 2026}))
        assert await found(agent, "refund", metadata=recent) == ["b"]
        await other.rebuild_knowledge()
        assert await found(agent, "refund", metadata=recent) == ["b"]


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"year": {"$nin": [1]}}, r"\$nin is no operator"),
        ({"year": {"$gte": 1, "lt": 2}}, "lt is no operator"),
        ({"$or": [{"year": 1}, {"year": 2}]}, r"\$or is no operator"),
        ({"$gte": 1}, r"\$gte is no operator"),
        ({"year": {"$gte": None}}, "a number or a string"),
        ({"year": {"$lt": True}}, "a number or a string"),
        ({"year": {"$in": "abc"}}, "takes a list"),
        ({"year": {"$ne": [1, 2]}}, "takes one value"),
        ({"year": [{"$gte": 1}]}, "inside the value"),
        ({"about": {"year": {"$gte": 1}}}, "inside the value"),
        ({"year": {"$gt": float("nan")}}, "only JSON"),
    ],
)
async def test_a_filter_that_cannot_be_understood_is_refused(agent, metadata, cause):
    with pytest.raises(InvalidInputError, match=cause):
        await agent.search_knowledge("refund", metadata=metadata)
    with pytest.raises(InvalidInputError, match=cause):
        KnowledgePolicy(metadata=metadata)


async def test_a_stored_policy_filters_the_passages_of_prompts(tmp_path):
    options = {"model": "scripted", "embedder": HashEmbedder()}
    async with open_agent(tmp_path, provider=ScriptedModel(), **options) as agent:
        await agent.ingest_knowledge(tagged(old={"year": 2024}, new={"year": 2025}))
        chat = await (await agent.workspace("w")).conversation("c")
        await chat.configure(knowledge_policy=KnowledgePolicy(metadata={"year": {"$gte": 2025}}))
    async with open_agent(tmp_path, provider=ScriptedModel("Yes."), **options) as agent:
        reply = await (await (await agent.workspace("w")).conversation("c")).prompt("refund rule")
    assert [hit.source_id for hit in reply.citations] == ["new"]


async def test_the_search_tool_keeps_to_its_filter(tmp_path):
    model = ScriptedModel(call("search_knowledge", query="refund rule"), "Done.")
    tools = [knowledge_tool(KnowledgePolicy(metadata={"year": {"$lt": 2025}}))]
    async with open_agent(tmp_path, model="scripted", provider=model, embedder=None, tools=tools) as agent:
        await agent.ingest_knowledge(tagged(old={"year": 2024}, new={"year": 2025}))
        chat = await (await agent.workspace("w")).conversation("c")
        await chat.prompt("Look it up.", knowledge_policy=KnowledgePolicy.DISABLED)
    result = model.requests[1].messages[-1].model_dump_json()
    assert "rule old" in result and "rule new" not in result
