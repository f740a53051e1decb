import pytest

from agents_kit import ClosedError, ContextOverflowError, ProtocolError
from providers_kit import OllamaEmbedder, OpenAIEmbedder, TransportConfig
from tests.providers.server import Raw
from tests.providers.vendors import OLLAMA


@pytest.fixture(params=[OllamaEmbedder, OpenAIEmbedder])
async def embedding(request, listen):
    """Gives an embedder whose server answers with `answer(texts)`: vectors, or a `Raw`."""
    server = await listen(OLLAMA)
    embedder = request.param(
        "mini", base_url=server.url, batch_size=4, transport=TransportConfig(retry_delay=0)
    )

    def serve(answer):
        def route(seen):
            if isinstance(vectors := answer(seen.body["input"]), Raw):
                return vectors
            rows = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
            return Raw({"embeddings": vectors} if seen.path == "/api/embed" else {"data": rows[::-1]})

        server.routes |= {"/api/embed": route, "/embeddings": route}
        return embedder, server

    yield serve
    await embedder.close()


async def test_texts_are_batched_retried_and_kept_in_order(embedding):
    faults = [Raw(b"", 503)]
    embedder, server = embedding(lambda texts: faults.pop() if faults else [[int(text), 1] for text in texts])
    assert await embedder.embed([str(number) for number in range(6)]) == [[number, 1] for number in range(6)]
    assert [len(seen.body["input"]) for seen in server.seen] == [4, 4, 2]
    assert {seen.body.get("truncate") for seen in server.seen} == {
        False if "/api/" in server.seen[0].path else None
    }
    assert await embedder.embed([]) == []
    await embedder.close()
    with pytest.raises(ClosedError):
        await embedder.embed(["1"])


async def test_what_is_refused_for_its_length_is_split(embedding):
    def answer(texts):
        if max(map(len, texts)) > 100:
            return Raw(OLLAMA.overflow, 400)
        return [[1, 0] if "a" in text else [0, 1] for text in texts]

    embedder, _ = embedding(answer)
    first, long, last = await embedder.embed(["a", "a" * 200 + "b" * 200, "b"])
    assert (first, long, last) == ([1, 0], pytest.approx([0.5**0.5] * 2), [0, 1])


async def test_splitting_ends(embedding):
    embedder, _ = embedding(lambda _: Raw(OLLAMA.overflow, 400))
    with pytest.raises(ContextOverflowError):
        await embedder.embed(["a" * 1000])


@pytest.mark.parametrize("vectors", [[[1]], [[1], []], [[1], [float("nan")]], [[1], [1, 2]], [[1], None]])
async def test_bad_vectors_are_an_error(embedding, vectors):
    embedder, _ = embedding(lambda _: vectors)
    with pytest.raises(ProtocolError, match="/mini returned"):
        await embedder.embed(["a", "b"])
