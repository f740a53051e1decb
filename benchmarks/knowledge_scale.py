"""Ingest time and memory, recall and search time at 100,000 passages, with clustered synthetic vectors.

python benchmarks/knowledge_scale.py [--passages 100000] [--knowledge URL]

With --knowledge postgresql://... the index goes in that database, which should be one to throw away.
"""

import argparse
import asyncio
import re
import resource
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median

import lancedb
import numpy as np
import pyarrow as pa
from lancedb.index import FTS, BTree, IvfSq

from agents_kit import KnowledgeSource, open_agent

DIMENSION, LATENT, CLUSTERS = 384, 48, 200
WORDS, PASSAGES_PER_SOURCE, QUERIES = 80, 10, 100
NUMBER = re.compile(r"item(\d+)")


class ClusteredEmbedder:
    """The item number in a text gives its vector: a point in one of many overlapping clusters."""

    name = "clustered"
    max_tokens = 400

    def __init__(self):
        random = np.random.default_rng(0)
        self.centres = random.normal(size=(CLUSTERS, LATENT))
        self.projection = random.normal(size=(LATENT, DIMENSION)) / LATENT**0.5

    def vector(self, number):
        random = np.random.default_rng([1, number])
        point = self.centres[random.integers(CLUSTERS)]
        vector = (point + random.normal(size=LATENT)) @ self.projection + 0.3 * random.normal(size=DIMENSION)
        return (vector / np.linalg.norm(vector)).astype(np.float32)

    async def embed(self, texts):
        return [self.vector(number_of(text)) for text in texts]

    async def close(self):
        pass


def number_of(text):
    return int(NUMBER.search(text)[1])


def text_of(number, words=WORDS):
    ranks = 50_000 ** np.random.default_rng([2, number]).random(words)  # Zipf's law.
    return f"item{number} " + " ".join(f"w{rank}" for rank in ranks.astype(int))


def sources_of(numbers):
    """Each section is one passage."""
    for at in range(0, len(numbers), PASSAGES_PER_SOURCE):
        sections = (f"# Part\n\n{text_of(number)}" for number in numbers[at : at + PASSAGES_PER_SOURCE])
        yield KnowledgeSource(source_id=f"{numbers[at]}.md", text="\n\n".join(sections))


async def timed(work):
    started = time.perf_counter()
    result = await work
    return result, time.perf_counter() - started


async def ingest(agent, name, numbers):
    workspace, sources = await agent.workspace(name), list(sources_of(numbers))
    cpu = time.process_time()
    report, seconds = await timed(workspace.ingest_knowledge(sources))
    assert len(report.added) == len(sources), report
    each = (time.process_time() - cpu) / len(numbers) * 1000
    print(f"ingest of {len(numbers):,} passages: {seconds:.1f} s, {each:.2f} ms of CPU each", flush=True)
    return workspace


async def bare_table(folder, vectors, scopes):
    owners = [name for name, numbers in scopes.items() for _ in numbers]
    columns = {
        "owner": owners,
        "text": [text_of(number) for number in range(len(vectors))],
        "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), DIMENSION),
    }
    table = await (await lancedb.connect_async(folder)).create_table("bare", pa.table(columns))
    await table.create_index("vector", config=IvfSq(distance_type="cosine", num_partitions=256))
    await table.create_index("text", config=FTS())
    await table.create_index("owner", config=BTree())
    return table


async def compare(workspace, numbers, vectors, embedder, bare, bare_filter):
    """The two sides take turns. Ours includes embedding the query; the bare query is handed its vector."""
    recalls, ours, theirs = [], [], []
    for number in range(len(vectors), len(vectors) + QUERIES):
        query, vector = text_of(number, words=6), embedder.vector(number)
        exact = numbers.start + np.argsort(vectors[numbers.start : numbers.stop] @ vector)[-10:]
        hits = await workspace.search_knowledge(query, mode="vector")
        recalls.append(len({number_of(hit.text) for hit in hits} & set(exact.tolist())) / 10)
        hybrid = bare.query().nearest_to(vector).distance_type("cosine").nearest_to_text(query).limit(10)
        theirs.append((await timed((hybrid.where(bare_filter) if bare_filter else hybrid).to_arrow()))[1])
        ours.append((await timed(workspace.search_knowledge(query)))[1])
    print(
        f"scope of {len(numbers):,}: recall@10 {fmean(recalls):.3f}; "
        f"hybrid search {median(ours) * 1000:.1f} ms, "
        f"{median(ours) / median(theirs):.2f} times bare LanceDB ({median(theirs) * 1000:.1f} ms)"
    )


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passages", type=int, default=100_000)
    parser.add_argument("--knowledge")
    options = parser.parse_args()
    total, knowledge = options.passages, options.knowledge
    scopes = {"small": range(total // 100), "large": range(total // 100, total)}
    embedder = ClusteredEmbedder()
    with tempfile.TemporaryDirectory() as scratch:
        if not knowledge:
            async with open_agent(Path(scratch, "quarter"), embedder=embedder) as agent:
                await ingest(agent, "quarter", range(total // 4))
        async with open_agent(Path(scratch, "whole"), embedder=embedder, knowledge=knowledge) as agent:
            workspaces = {name: await ingest(agent, name, numbers) for name, numbers in scopes.items()}
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
                1 if sys.platform == "darwin" else 1024
            )
            print(f"peak memory so far: {peak / 1e6:.0f} MB", flush=True)
            vectors = np.array([embedder.vector(number) for number in range(total)])
            bare = await bare_table(Path(scratch, "bare"), vectors, scopes)
            await compare(workspaces["large"], scopes["large"], vectors, embedder, bare, None)
            await compare(workspaces["small"], scopes["small"], vectors, embedder, bare, "owner = 'small'")


if __name__ == "__main__":
    asyncio.run(main())
