import asyncio
import os
import shutil

import pytest

from agents_kit import (
    IntegrationError,
    InvalidConfigError,
    InvalidInputError,
    InvalidStateError,
    KnowledgeSource,
    NotFoundError,
    UnsupportedError,
    open_agent,
)
from providers_kit import estimate_tokens
from providers_kit.testing import HashEmbedder
from storage_kit import Batch, SqliteStateStoreConfig, StateStore
from tests.knowledge.helpers import found, numbered, sources


@pytest.fixture
def docs(tmp_path):
    (tmp_path / "docs/sub").mkdir(parents=True)
    (tmp_path / "docs/a.md").write_text("# Apples\n\nApples are red.")
    (tmp_path / "docs/sub/b.txt").write_text("Bananas are yellow.")
    return tmp_path / "docs"


def chapters(count):
    return "\n\n".join(f"## Part {number}\n\nchapter text {number}" for number in range(count))


async def test_a_folder_is_kept_in_step(agent, docs):
    assert (await agent.ingest_knowledge(docs)).added == ["a.md", "sub/b.txt"]
    (docs / "c.txt").write_text("Cherries are red.")
    (docs / "sub/b.txt").unlink()
    report = await agent.ingest_knowledge(str(docs))
    assert (report.added, report.unchanged, report.removed) == (["c.txt"], ["a.md"], ["sub/b.txt"])
    assert await found(agent, "red yellow") == ["a.md", "c.txt"]
    assert (await agent.ingest_knowledge([])).removed == ["a.md", "c.txt"]
    assert await agent.search_knowledge("red") == await agent.list_knowledge() == []


async def test_an_edit_that_keeps_size_and_time_is_seen(agent, docs):
    await agent.ingest_knowledge(docs)
    before = (docs / "sub/b.txt").stat()
    (docs / "sub/b.txt").write_text("Bananas are purple.")
    os.utime(docs / "sub/b.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (await agent.ingest_knowledge(docs)).updated == ["sub/b.txt"]


async def test_reopening_embeds_nothing_and_skips_its_own_store(docs):
    for expected in (2, 0):
        embedder = HashEmbedder()
        async with open_agent(docs / "store", embedder=embedder) as agent:
            assert not (await agent.ingest_knowledge(docs)).failed
            assert len(embedder.embedded) == expected
            assert await found(agent, "are") == ["a.md", "sub/b.txt"]


async def test_only_changed_passages_are_embedded(agent, embedder):
    await agent.ingest_knowledge(sources(book=chapters(10)))
    embedder.embedded.clear()
    await agent.ingest_knowledge(sources(renamed=chapters(3) + " revised"))
    assert len(embedder.embedded) == 1
    assert await found(agent, "chapter") == ["renamed"] * 3


async def test_passages_fit_the_embedder_with_their_title(agent, embedder):
    embedder.max_tokens = 64
    text = "# " + "heading " * 50 + "\n\n" + "A sentence of some length. " * 200
    await agent.ingest_knowledge(KnowledgeSource(source_id="a", title="long title " * 100, text=text))
    assert 32 < max(map(estimate_tokens, embedder.embedded)) <= 64


async def test_collections_are_changed_one_at_a_time(agent):
    await agent.ingest_knowledge(sources(a="fruit"))
    await agent.add_knowledge(sources(b="fruit"))
    await agent.add_knowledge(KnowledgeSource(source_id="c.txt", data=b"fruit \xe9", encoding="latin-1"))
    await agent.ingest_knowledge(sources(d="fruit"))
    listed = [(source.collection, source.source_id) for source in await agent.list_knowledge()]
    assert listed == [("added", "b"), ("added", "c.txt"), ("default", "d")]
    assert (await agent.remove_knowledge(["b", "d", "unknown"], "added")).removed == ["b"]
    assert (await agent.remove_knowledge("d")).removed == ["d"]
    assert [hit.text for hit in await agent.search_knowledge("fruit")] == ["fruit é"]


async def test_bad_arguments_change_nothing(agent, docs, tmp_path):
    await agent.ingest_knowledge(docs)
    (tmp_path / "empty").mkdir()
    for wrong in (tmp_path / "missing", "", "text, not a path " * 500, "nul\0", [docs, "missing"]):
        with pytest.raises(NotFoundError):
            await agent.ingest_knowledge(wrong)
    for wrong in (tmp_path / "empty", [docs, docs], None, b"bytes", {"a": "b"}):
        with pytest.raises(InvalidInputError):
            await agent.ingest_knowledge(wrong)
    for options in ({"scope": "workspace"}, {"collection": ""}, {"metadata": {"a": object()}}):
        with pytest.raises(InvalidInputError):
            await agent.ingest_knowledge([], **options)
    assert len(await agent.list_knowledge()) == 2


async def test_awkward_ids_and_text_are_stored(agent):
    ids = ["it's", 'a"b', "a\\", "a\nb", "a\0b", "x" * 4000, "../up", "report.pdf"]
    await agent.ingest_knowledge(
        [KnowledgeSource(source_id=name, text="half \ud83d pair") for name in ids], "'/"
    )
    assert await found(agent, "pair") == sorted(ids)
    assert (await agent.remove_knowledge(ids)).removed == sorted(ids)


async def test_an_unreadable_file_keeps_its_earlier_version(agent, docs):
    await agent.ingest_knowledge(docs)
    (docs / "sub/b.txt").write_bytes(bytes(range(256)) * 8)
    (docs / "a.md").write_text("Apples are green.")
    report = await agent.ingest_knowledge(docs)
    assert report.updated == ["a.md"] and "binary" in report.failed["sub/b.txt"]
    assert await found(agent, "yellow green") == ["a.md", "sub/b.txt"]


def refuse(vectors):
    raise RuntimeError("out of memory")


@pytest.mark.parametrize(
    "spoil",
    [
        refuse,
        lambda vectors: vectors[:-1],
        lambda vectors: [[] for _ in vectors],
        lambda vectors: [[float("nan")] * 256 for _ in vectors],
        lambda vectors: [vector[:100] for vector in vectors],
    ],
    ids=["error", "short", "empty", "nan", "dimension"],
)
async def test_a_failed_embedding_fails_only_its_source(agent, embedder, spoil):
    await agent.ingest_knowledge(sources(bad="old text"))
    embed = embedder.embed

    async def faulty(texts):
        return spoil(await embed(texts)) if "poison" in "".join(texts) else await embed(texts)

    embedder.embed = faulty
    batch = sources(a="new text", bad=chapters(40) + " poison", c="new text too")
    report = await agent.ingest_knowledge(batch)
    assert report.added == ["a", "c"] and "hash/256" in report.failed["bad"]
    assert await found(agent, "old chapter") == ["bad"]
    embedder.embed = embed
    assert (await agent.ingest_knowledge(batch)).updated == ["bad"]
    assert await found(agent, "old chapter") == ["bad"] * 40


async def test_an_embedder_that_is_down_is_not_tried_for_every_source(agent, embedder):
    calls = []

    async def down(texts):
        calls.append(texts)
        raise IntegrationError("The server is down.")

    embedder.embed = down
    report = await agent.ingest_knowledge(numbered(200))
    assert list(report.failed.values()) == ["The server is down."] * 200
    assert len(calls) < 20 and await agent.list_knowledge() == []


@pytest.mark.parametrize("embedder", ["n99"], indirect=True)
async def test_a_cancelled_ingest_shows_nothing_and_keeps_its_embeddings(agent, embedder):
    await agent.ingest_knowledge(sources(old="item"))
    ingest = asyncio.create_task(agent.ingest_knowledge(numbered(100)))
    await embedder.reached.wait()
    assert [hit.source_id for hit in await agent.search_knowledge("item")] == ["old"]
    await agent.add_knowledge(sources(other="another collection need not wait"))
    ingest.cancel()
    await asyncio.wait([ingest])
    assert await found(agent, "item") == ["old"] and len(embedder.embedded) > 32
    embedder.gate.set()
    await agent.ingest_knowledge(numbered(100))
    assert len(embedder.embedded) == len(set(embedder.embedded)) + 1  # The query repeats the old text.
    assert len(await found(agent, "item")) == 100


async def test_progress_goes_to_a_callback_or_a_line(agent, capsys):
    seen = []
    await agent.ingest_knowledge(numbered(40), progress=seen.append)
    assert seen[0].sources_done < seen[-1].sources_done == seen[-1].sources_total == 40
    assert capsys.readouterr().err == ""
    await agent.ingest_knowledge(numbered(41), progress=True)
    assert capsys.readouterr().err.endswith("41 of 41 sources, 1 passages\n")


@pytest.mark.parametrize("other", [HashEmbedder(name="other"), HashEmbedder(64), None])
async def test_another_embedder_is_refused_until_a_rebuild(tmp_path, docs, other):
    async with open_agent(tmp_path / "agent", embedder=HashEmbedder()) as agent:
        await (await agent.workspace("docs")).ingest_knowledge(docs)
    shutil.rmtree(docs)
    async with open_agent(tmp_path / "agent", embedder=other) as agent:
        workspace = await agent.workspace("docs")
        remedy = f"hash/256.*{other.name if other else 'no embedder'}.*rebuild_knowledge"
        with pytest.raises(InvalidConfigError, match=remedy):
            await agent.add_knowledge(sources(c="cherries"))
        if other:
            with pytest.raises(InvalidConfigError, match=remedy):
                await workspace.search_knowledge("bananas")
        assert sorted((await agent.rebuild_knowledge()).updated) == ["a.md", "sub/b.txt"]
        await agent.add_knowledge(sources(c="cherries"))
        assert (await workspace.search_knowledge("bananas"))[0].source_id == "sub/b.txt"
    assert len(list(tmp_path.rglob("passages_*.lance"))) == 1


@pytest.mark.parametrize("loss", ["*", "*.manifest", "data/*"])
async def test_a_lost_or_damaged_index_is_mended(tmp_path, docs, loss):
    async with open_agent(tmp_path / "agent", embedder=HashEmbedder()) as agent:
        await agent.ingest_knowledge(docs)
    [index] = tmp_path.rglob("passages_*.lance")
    if loss == "*":
        shutil.rmtree(index)
    for path in index.rglob(loss):
        path.write_bytes(b"")
    async with open_agent(tmp_path / "agent", embedder=HashEmbedder()) as agent:
        with pytest.raises((InvalidStateError, IntegrationError), match="rebuild_knowledge"):
            await agent.search_knowledge("bananas")
        await agent.rebuild_knowledge()
        assert await found(agent, "are") == ["a.md", "sub/b.txt"]


async def test_an_index_that_lost_its_last_write_is_noticed(tmp_path):
    async with open_agent(tmp_path / "agent", embedder=None) as agent:
        await agent.add_knowledge(sources(a="fact"))
        [index] = tmp_path.rglob("passages_*.lance")
        shutil.copytree(index, tmp_path / "earlier")
        await agent.add_knowledge(sources(b="fact"))
    shutil.rmtree(index)
    (tmp_path / "earlier").rename(index)
    async with open_agent(tmp_path / "agent", embedder=None) as agent:
        with pytest.raises(InvalidStateError, match="rebuild_knowledge"):
            await agent.search_knowledge("fact")
        await agent.rebuild_knowledge()
        assert await found(agent, "fact") == ["a", "b"]


async def test_knowledge_in_a_newer_format_is_refused(tmp_path):
    store = await StateStore.connect(SqliteStateStoreConfig(path=tmp_path))
    await store.commit(Batch(puts={"knowledge/format": b"2"}))
    await store.close()
    async with open_agent(tmp_path, embedder=None) as agent:
        with pytest.raises(UnsupportedError, match="Upgrade"):
            await agent.ingest_knowledge(sources(a="text"))


@pytest.mark.parametrize("embedder", ["pears"], indirect=True)
async def test_a_new_budget_or_new_instructions_do_not_stop_an_ingest(agent, embedder):
    workspace = await agent.workspace("main")
    ingest = asyncio.create_task(workspace.add_knowledge(sources(fruit="pears")))
    await embedder.reached.wait()
    await workspace.set_budget(usd=5)
    await agent.workspace("main", update=True, extra_instructions="Be brief.")
    embedder.gate.set()
    await ingest
    assert await found(workspace, "pears") == ["fruit"]


async def test_an_id_that_another_collection_holds_gets_a_warning(agent):
    await agent.ingest_knowledge(sources(refunds="thirty days"))
    report = await agent.add_knowledge(sources(refunds="sixty days", parcels="on Mondays"))
    assert list(report.warnings) == ["refunds"] and "'default'" in report.warnings["refunds"]
    assert not (await (await agent.workspace("w")).add_knowledge(sources(refunds="ten days"))).warnings
    await agent.remove_knowledge("refunds", "default")
    assert not (await agent.add_knowledge(sources(refunds="ninety days"))).warnings
