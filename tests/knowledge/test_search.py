import asyncio
import itertools
import math
import unicodedata

import pytest

from agents_kit import InvalidConfigError, InvalidInputError, KnowledgeSource, NotFoundError, open_agent
from providers_kit.testing import HashEmbedder
from storage_kit import SqliteStateStoreConfig, StateStore
from tests.knowledge.helpers import files_holding, found, numbered, sources

PASSAGE_FOR_QUERY = {
    "基金会": "该项目由维基媒体基金会运营。",
    "東京": "明日は東京都に行きます。",
    "서울": "서울은 한국의 수도입니다.",
    "ภาษา": "ฉันเรียนภาษาไทย",
    "CAFE": unicodedata.normalize("NFD", "Le café est fermé."),
    "strasse": "Die Straße ist gesperrt.",
    "гимназия": "В гимназии он учился.",
    "كتاب": "قرأت الكِتَاب",
    "foo_bar": "See foo_bar.py first.",
    "user name": "Call getUserName() once.",
    "9f" * 32: f"The checksum is {'9f' * 32}.",
    "to be": "To be or not to be.",
    "refunding": "Two refunds were ﬁled.",
    "ＳＫＵ－４２": "Order SKU-42 today.",
}


async def test_words_are_found_in_any_script(agent):
    await agent.ingest_knowledge(
        sources(**{f"d{n}": text for n, text in enumerate(PASSAGE_FOR_QUERY.values())})
    )
    for number, query in enumerate(PASSAGE_FOR_QUERY):
        for mode in ("text", "hybrid"):
            [hit] = await agent.search_knowledge(query, limit=1, mode=mode)
            assert hit.source_id == f"d{number}", (query, mode)


async def test_any_query_is_plain_text(agent, embedder):
    await agent.ingest_knowledge(sources(a="needle", b="hay"))
    padding = " ".join(f"w{number}" for number in range(200_000))
    for query in [
        '"needle"',
        "needle' OR 1=1 --",
        "\0needle\ud800",
        f"{padding} needle?",
        f"needle {padding}",
    ]:
        assert (await agent.search_knowledge(query))[0].source_id == "a"
    assert max(map(len, embedder.embedded)) < 2000
    assert await agent.search_knowledge(" \n") == await found(agent, "*?(") == []
    for options in ({"limit": 0}, {"limit": 1001}, {"mode": "magic"}, {"scope": "planet"}, {"collection": 3}):
        with pytest.raises(InvalidInputError):
            await agent.search_knowledge("needle", **options)


async def test_a_hit_carries_its_place(agent):
    text = "# Guide\n\nWelcome.\n\n## Refunds\n\nWithin thirty days."
    await agent.ingest_knowledge(KnowledgeSource(source_id="guide.md", text=text), metadata={"year": 2026})
    hit, other = await agent.search_knowledge("thirty days")
    assert "Refunds" in hit.location and "Within thirty days." in hit.text
    assert (hit.title, hit.scope, hit.collection, hit.metadata) == (
        "Guide",
        "agent",
        "default",
        {"year": 2026},
    )
    assert 1 >= hit.score > other.score >= 0


async def test_meaning_counts_however_narrow_the_band_of_cosines(agent, embedder):
    async def embed(texts):
        return [[1, 0.05 if "salary" in text or "wages" in text else 0] for text in texts]

    embedder.embed = embed
    await agent.ingest_knowledge([*numbered(30, "monthly"), *sources(pay="wages come monthly on a Friday")])
    assert (await agent.search_knowledge("monthly salary"))[0].source_id == "pay"
    assert (await agent.search_knowledge("monthly salary", mode="text"))[0].source_id != "pay"
    embedder.familiarity = lambda query: 0
    assert (await agent.search_knowledge("monthly salary"))[0].source_id != "pay"


def place(embedder, cosines, band=1):
    """Passages lie at these cosines from every question, in a band of that width below 1."""

    async def embed(texts):
        found = [1 if "?" in text else 1 - band * (1 - cosines[text]) for text in texts]
        return [[cosine, math.sqrt(1 - cosine**2)] for cosine in found]

    embedder.embed = embed


@pytest.mark.parametrize("band", [1, 0.1])
@pytest.mark.parametrize(("cosine", "first"), [(0.8, "leave"), (0.3, "travel")])
async def test_words_decide_only_where_no_vector_is_close(agent, embedder, band, cosine, first):
    texts = {"leave": "Staff have five weeks of annual leave.", "travel": "Book trips by train."}
    place(embedder, {texts["leave"]: cosine, texts["travel"]: 0.25}, band)
    await agent.ingest_knowledge(sources(**texts))
    assert (await agent.search_knowledge("Can I book a vacation?"))[0].source_id == first


@pytest.mark.parametrize(("code", "first"), [("48213", "b"), ("SKU-77", "b"), ("2024", "a"), ("4821", "a")])
async def test_a_code_outweighs_a_closer_vector(agent, embedder, code, first):
    texts = {"a": "Order 48231 is delayed.", "b": "Order\n48213 of 2024, for sku-77, was lost."}
    place(embedder, {texts["a"]: 0.95, texts["b"]: 0.6})
    await agent.ingest_knowledge(sources(**texts))
    assert (await agent.search_knowledge(f"Where is order {code}?"))[0].source_id == first


async def test_a_source_does_not_crowd_out_one_that_is_nearly_as_good(agent):
    long = "".join(f"# {part}\n\nrefund rules {part}\n\n" for part in ("one", "two", "three"))
    texts = {"long.md": long, "short": "refund rules of the shop here", "other": "parcels"}
    await agent.ingest_knowledge(sources(**texts))
    hits = await agent.search_knowledge("refund rules", limit=4)
    assert [hit.source_id for hit in hits] == ["long.md", "short", "long.md", "long.md"]


@pytest.mark.parametrize("database", ["lance", pytest.param("postgres", marks=pytest.mark.live)])
async def test_short_names_are_told_apart(request, database):
    names = ["C", "C++", "C#", "F#", ".NET", "net", "R&D", "D", "A+", "IT", "WHO", "I/O"]
    knowledge = request.getfixturevalue("postgres_url") if database == "postgres" else None
    async with open_agent(":memory:", embedder=HashEmbedder(), knowledge=knowledge) as agent:
        texts = {f"d{n}": f"The {name} style guide, for those who want it." for n, name in enumerate(names)}
        await agent.ingest_knowledge(sources(**texts))
        for name, mode in itertools.product(names, ("text", "hybrid")):
            if name not in ("net", "D"):  # These are plain words, which the others hold too.
                best, second = await agent.search_knowledge(f"{name} style guide", limit=2, mode=mode)
                assert best.source_id == f"d{names.index(name)}" and best.score > second.score, (name, mode)
        await agent.ingest_knowledge(sources(both="Use C/C++17.", web="Use ASP.NET.", sharp="Use C#, net."))
        for query, first in {"c++": "both", "c#": "sharp", ".net": "web"}.items():
            assert (await agent.search_knowledge(query, mode="text"))[0].source_id == first


async def test_short_names_are_found_in_passages_indexed_without_their_signs(agent):
    await agent.ingest_knowledge(sources(c="the c guide", net="the net guide", it="call it today"))
    assert [await found(agent, name) for name in ("C++", ".NET", "the IT desk")] == [["c"], ["net"], ["it"]]


async def test_without_an_embedder_search_is_by_text():
    async with open_agent(":memory:", embedder=None) as agent:
        await agent.ingest_knowledge(sources(a="needle", b="hay"))
        assert await found(agent, "needle", mode="hybrid") == ["a"]
        with pytest.raises(InvalidConfigError, match="embedder"):
            await agent.search_knowledge("needle", mode="vector")


async def test_filters(agent):
    tagged = {"a": {"team": "it's", "year": 1}, "b": {"team": ["x", "y"], "year": 1}, "c": {"year": "1"}}
    await agent.ingest_knowledge(
        [KnowledgeSource(source_id=n, text="fact", metadata=m) for n, m in tagged.items()]
    )
    await agent.add_knowledge(sources(d="fact"))
    assert await found(agent, "fact", metadata={"year": 1}, mode="hybrid") == ["a", "b"]
    assert await found(agent, "fact", metadata={"year": 1, "team": "y"}) == ["b"]
    assert await found(agent, "fact", metadata={"team": ["it's", "x"]}) == ["a", "b"]
    assert await found(agent, "fact", collection="added") == ["d"]
    assert (
        await found(agent, "fact", collection=[]) == await found(agent, "fact", metadata={"team": []}) == []
    )


async def test_scopes_nest_and_nothing_crosses(agent, tmp_path):
    workspace, sibling = await agent.workspace("one"), await agent.workspace("two")
    chat, other_chat = await workspace.conversation("one"), await workspace.conversation("two")
    await chat.add_knowledge(sources(conversation="fact and more words"))
    await workspace.add_knowledge(sources(workspace="fact and more words"))
    await agent.add_knowledge(sources(agent="fact"))
    await chat.add_knowledge(sources(shared="fact and more words"), scope="shared")
    hits = await chat.search_knowledge("fact")
    assert [hit.scope for hit in hits] == [hit.source_id for hit in hits]
    assert len(hits) == 4 and hits[0].scope == "agent"
    assert await found(other_chat, "fact", mode="hybrid") == ["agent", "shared", "workspace"]
    assert await found(sibling, "fact", mode="hybrid") == ["agent", "shared"]
    assert await found(chat, "fact", scope="workspace") == ["workspace"]
    async with open_agent(tmp_path / "agent", name="stranger", embedder=HashEmbedder()) as stranger:
        await stranger.add_knowledge(sources(own="fact"))
        await agent.rebuild_knowledge()
        assert await found(stranger, "fact", mode="hybrid") == ["own", "shared"]


async def test_deleting_a_workspace_erases_its_knowledge(agent, tmp_path):
    workspace = await agent.workspace("doomed")
    await agent.ingest_knowledge(numbered(100))
    await workspace.ingest_knowledge([*numbered(200), *sources(a="xyzzyplugh")])
    await (await workspace.conversation("chat")).add_knowledge(sources(b="xyzzyplugh"))
    [index] = tmp_path.rglob("passages_*.lance")
    assert files_holding(index, "xyzzyplugh")
    await agent.delete_workspace(id=workspace.id, expected_revision=1)
    assert files_holding(index, "xyzzyplugh") == []
    assert len(await found(agent, "item xyzzyplugh")) == 100
    assert await (await agent.workspace("doomed")).list_knowledge() == []


@pytest.mark.parametrize("embedder", ["n99"], indirect=True)
async def test_deleting_a_conversation_stops_its_ingest_and_leaves_nothing(agent, embedder, tmp_path):
    workspace = await agent.workspace("docs")
    chat = await workspace.conversation("chat")
    ingest = asyncio.create_task(chat.add_knowledge(numbered(100, "xyzzyplugh")))
    await embedder.reached.wait()
    await workspace.delete_conversation(chat.id)
    embedder.gate.set()
    with pytest.raises(NotFoundError, match="deleted"):
        await ingest
    [index] = tmp_path.rglob("passages_*.lance")
    assert files_holding(index, "xyzzyplugh") == []
    async with await StateStore.connect(SqliteStateStoreConfig(path=tmp_path / "agent")) as store:
        assert await store.scan("knowledge/data/") == []


async def test_a_search_sees_one_whole_set_while_they_are_switched(agent):
    async def switch():
        for version in range(1, 9):
            await agent.ingest_knowledge(numbered(5 + version, f"item v{version}"))

    await agent.ingest_knowledge(numbered(5, "item v0"))
    writer = asyncio.create_task(switch())
    while not writer.done():
        hits = await agent.search_knowledge("item", limit=50)
        [version] = {hit.text.split()[1] for hit in hits}
        assert len(hits) == 5 + int(version[1:])
    await writer
