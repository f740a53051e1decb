import math

import pytest

from agents_kit import KnowledgeSource
from agents_kit.evals import Case, contains, evaluate
from providers_kit.testing import HashEmbedder

SEALED = b"Subject: Prices\nContent-Type: application/pkcs7-mime; smime-type=enveloped-data\n\nAAAA\n"
RULES = "# Returns\n\nReturn a teapot within 30 days.\n\n# Refunds\n\nA refund follows each return."


async def test_sources_have_their_passages_and_a_search_says_why_each_ranked(program, inspect):
    agent = await program(embedder=HashEmbedder())
    shop, other = await agent.workspace("shop"), await agent.workspace("other")
    mail = KnowledgeSource(source_id="prices.eml", data=SEALED)
    await shop.ingest_knowledge([KnowledgeSource(source_id="rules.md", text=RULES), mail])
    chat = await shop.conversation("one", user="ann")
    await chat.add_knowledge(KnowledgeSource(source_id="note", text="Likes tea."), scope="user")
    api = await inspect(agent)

    async def listed(**params):
        return [row["source_id"] for row in (await api.get("knowledge", **params))["rows"]]

    assert (await listed(), await listed(workspace=other.id)) == (["prices.eml", "rules.md"], [])
    assert await listed(status="warning") == ["prices.eml"]
    assert "note" in await listed(workspace=shop.id, conversation=chat.id)

    found = (await api.get("knowledge/search", q="return teapot", workspace=shop.id))["hits"]
    assert [it["hit"] for it in found] == [
        hit.model_dump() for hit in await shop.search_knowledge("return teapot")
    ]
    for it in found:
        evidence = it["from_words"] + it["from_meaning"] - it["for_repeating"]
        assert max(0, 1 - math.exp(-evidence)) == pytest.approx(it["hit"]["score"])
    assert found[0]["bm25"] > found[1]["bm25"] > 0 and found[1]["for_repeating"] > 0
    source = await api.get("knowledge/source", partition=found[0]["partition"], source="rules.md")
    assert [it["text"] for it in source["passages"]] == [it["hit"]["text"] for it in found[:2]]
    assert source["exact"]

    for mode in ("hybrid", "vector"):
        by_words = await (await inspect()).get("knowledge/search", q="teapot", mode=mode)
        assert (by_words["mode"], by_words["embedders"]) == ("text", [HashEmbedder().name])
    await shop.remove_knowledge("prices.eml")
    assert await listed() == ["rules.md"]


async def test_an_evaluation_shows_its_variants_side_by_side(program, inspect):
    def answer(request):
        return "4" if request.system == "Count." else "Many."

    cases = [Case(prompt="2+2?", expected="4"), Case(prompt="3+3?", expected="6")]
    variants = {"counting": {"instructions": "Count."}, "vague": {"instructions": "Guess."}}
    await evaluate(await program(*[answer] * 4), cases, scorers=[contains], variants=variants, name="sums")
    api = await inspect()
    [row] = (await api.lists("evaluations", ["sums"]))["rows"]
    found = await api.get(f"evaluations/{row['workspace_id']}/{row['id']}", status="differing")
    assert [(it["name"], it["scores"]["contains"]["mean"]) for it in found["variants"]] == [
        ("counting", 0.5),
        ("vague", 0),
    ]
    assert row["variants"] == found["variants"]
    assert [[it["output"] for it in case] for case in found["cases"]] == [["4", "Many."]]
