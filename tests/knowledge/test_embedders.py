import os
import subprocess
import sys

import pytest

from agents_kit import ClosedError, IntegrationError, InvalidConfigError, open_agent
from providers_kit import OnnxEmbedder
from providers_kit.testing import HashEmbedder, check_embedder
from tests.knowledge.helpers import citing, ids, sources


async def test_the_hash_embedder_conforms():
    await check_embedder(HashEmbedder())


async def test_the_suite_catches_vectors_out_of_order():
    class Backwards(HashEmbedder):
        async def embed(self, texts):
            return await super().embed(texts[::-1])

    with pytest.raises(AssertionError, match="its place"):
        await check_embedder(Backwards())


async def test_a_folder_without_a_model_stops_the_ingest(tmp_path):
    async with open_agent(":memory:", embedder=OnnxEmbedder(tmp_path)) as agent:
        with pytest.raises(InvalidConfigError, match=r"tokenizer\.json"):
            await agent.ingest_knowledge(sources(a="text"))


def test_a_download_where_links_are_forbidden_gives_no_warning(tmp_path, monkeypatch, recwarn):
    from huggingface_hub.file_download import are_symlinks_supported

    def forbid(*_):
        raise OSError("A required privilege is not held by the client")  # Windows' answer to most users.

    def download(_model, file):
        assert not are_symlinks_supported(tmp_path)
        return tmp_path / file

    monkeypatch.setattr("os.symlink", forbid)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(InvalidConfigError, match="cannot be loaded"):
        OnnxEmbedder("nobody/nothing").count_tokens("text")
    assert not [warning for warning in recwarn if "symlinks" in str(warning.message)]


async def test_damaged_model_files_are_named(tmp_path):
    for name in ("model.onnx", "tokenizer.json"):
        (tmp_path / name).write_text("junk")
    embedder = OnnxEmbedder(tmp_path)
    with pytest.raises(InvalidConfigError, match="cannot be loaded"):
        await embedder.embed(["text"])
    await embedder.close()
    with pytest.raises(ClosedError):
        await embedder.embed(["text"])


class TwoPrecisions(HashEmbedder):
    def __init__(self, variant, used):
        super().__init__()
        self.variant, self.used = variant, used

    def with_variant(self, variant):
        return TwoPrecisions(variant, self.used)

    async def embed(self, texts):
        self.used.add(self.variant)
        return await super().embed(texts)


@pytest.mark.parametrize("database", ["lance", pytest.param("postgres", marks=pytest.mark.live)])
async def test_an_index_keeps_the_variant_that_made_it_until_it_is_rebuilt(request, tmp_path, database):
    knowledge = request.getfixturevalue("postgres_url") if database == "postgres" else None
    async with open_agent(tmp_path, embedder=HashEmbedder(), knowledge=knowledge) as agent:
        await agent.ingest_knowledge(sources(a="old"))
    async with open_agent(
        tmp_path, embedder=TwoPrecisions("int8", used := set()), knowledge=knowledge
    ) as agent:
        await agent.add_knowledge(sources(b="new"))
        assert len(await agent.search_knowledge("old")) == 2 and used == {None}
        used.clear()
        await agent.rebuild_knowledge()
        assert used == {"int8"}
    async with open_agent(
        tmp_path, embedder=TwoPrecisions(None, used := set()), knowledge=knowledge
    ) as agent:
        assert len(await agent.search_knowledge("old")) == 2 and used == {"int8"}


async def test_a_wrapper_that_forwards_attributes_is_never_bypassed():
    class Wrapper:
        def __init__(self):
            self.inner, self.texts = TwoPrecisions("int8", set()), []

        def __getattr__(self, name):
            return getattr(self.inner, name)

        async def embed(self, texts):
            self.texts += texts
            return await self.inner.embed(texts)

    async with open_agent(":memory:", embedder=(wrapper := Wrapper())) as agent:
        await agent.ingest_knowledge(sources(a="first"))
        await agent.add_knowledge(sources(b="second"))
        await agent.search_knowledge("third")
    assert wrapper.texts == ["first", "second", "third"]


def test_only_the_default_model_is_quantized_unasked():
    embedders = OnnxEmbedder(), OnnxEmbedder(quantized=False), OnnxEmbedder("other/model")
    assert [embedder.variant for embedder in embedders] == ["int8", None, None]
    assert type("Subclass", (OnnxEmbedder,), {})().variant is None
    assert embedders[0].name == embedders[1].name == "onnx/Xenova/all-MiniLM-L6-v2"


@pytest.fixture
async def onnx():
    embedder = OnnxEmbedder()
    try:
        await embedder.embed(["ready"])
        yield embedder
    except IntegrationError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip(str(error))
    finally:
        await embedder.close()


@pytest.mark.live
async def test_the_default_embedder_conforms(onnx):
    assert len(await onnx.embed(["word " * 5000, "", "\ud800"])) == 3
    assert onnx.familiarity("When is pay day?") == 1 and onnx.familiarity("Когда зарплата?") < 0.3
    await check_embedder(onnx)


@pytest.mark.live
async def test_the_default_embedder_finds_a_paraphrase(onnx):
    async with open_agent(":memory:", embedder=onnx) as agent:
        texts = sources(car="Vehicles must be serviced yearly.", pay="Wages arrive monthly.", dog="No pets.")
        await agent.ingest_knowledge(texts)
        assert (await agent.search_knowledge("When do I get my salary?"))[0].source_id == "pay"


@pytest.mark.live
async def test_a_vector_does_not_depend_on_its_batch(onnx):
    texts = [f"Note {number} " + "about parcels " * number for number in range(40)]
    assert await onnx.embed(texts) == [(await onnx.embed([text]))[0] for text in texts]


@pytest.mark.live
async def test_an_index_of_full_precision_is_searched_with_it_by_default(onnx, tmp_path):
    async def score(location, **options):
        async with open_agent(location, **options) as agent:
            await agent.ingest_knowledge(sources(pay="Wages arrive monthly."))
            return (await agent.search_knowledge("my salary", mode="vector"))[0].score

    full = await score(tmp_path, embedder=OnnxEmbedder(quantized=False))
    assert await score(tmp_path) == await score(tmp_path, embedder=OnnxEmbedder()) == full
    assert 0 < abs(await score(":memory:") - full) < 0.05


@pytest.mark.live
async def test_the_default_embedder_tells_small_talk_from_a_paraphrase(onnx):
    async with citing(
        onnx, sources(pay="Wages arrive monthly.", bins="Bins go out each week, says Loos.")
    ) as cited:
        assert ids(await cited("When do I get my salary?")) == ["pay"]
        assert ids(await cited("What do we know about Loos?")) == ["bins"]
        assert not await cited("When do I get my salary?", "I'm exhausted, what a week")


@pytest.mark.live
def test_a_fetched_model_needs_no_network_and_gives_no_notice(onnx):
    script = (
        "import socket, providers_kit; socket.socket.connect = socket.getaddrinfo = None; "
        "print(providers_kit.OnnxEmbedder().count_tokens('two words'))"
    )
    environment = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert done.stdout == "4\n" and "Downloading" not in done.stderr
