import os
import subprocess
import sys

import pytest

from agents_kit import ClosedError, IntegrationError, InvalidConfigError, open_agent
from providers_kit import OnnxEmbedder
from providers_kit.testing import HashEmbedder, check_embedder
from tests.knowledge.helpers import sources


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


async def test_damaged_model_files_are_named(tmp_path):
    for name in ("model.onnx", "tokenizer.json"):
        (tmp_path / name).write_text("junk")
    embedder = OnnxEmbedder(tmp_path)
    with pytest.raises(InvalidConfigError, match="cannot be loaded"):
        await embedder.embed(["text"])
    await embedder.close()
    with pytest.raises(ClosedError):
        await embedder.embed(["text"])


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
def test_a_fetched_model_needs_no_network_and_gives_no_notice(onnx):
    script = (
        "import socket, providers_kit; socket.socket.connect = socket.getaddrinfo = None; "
        "print(providers_kit.OnnxEmbedder().count_tokens('two words'))"
    )
    environment = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert done.stdout == "4\n" and "Downloading" not in done.stderr
