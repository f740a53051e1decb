"""Retrieval quality and ingest overhead, through the public API with its defaults.

    python benchmarks/retrieval.py DATA [--limit 10] [--store DIR] [--knowledge URL] [--fp32]

DATA is a folder in the BEIR layout (corpus.jsonl, queries.jsonl, qrels.tsv), or a folder of such folders.
With --store the indexes are kept, and a second run embeds only the queries.
With --knowledge postgresql://... they go in that database, which should be one to throw away.
"""

import argparse
import asyncio
import json
import math
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from agents_kit import KnowledgeSource, open_agent
from providers_kit import OnnxEmbedder

MODES = ("hybrid", "text", "vector")


class TimedEmbedder(OnnxEmbedder):
    """The default embedder. Timing it inside the ingest exposes both to the same load on the machine."""

    seconds = 0.0

    async def embed(self, texts):
        started = time.perf_counter()
        vectors = await super().embed(texts)
        self.seconds += time.perf_counter() - started
        return vectors


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def read_judgements(path):
    gains = defaultdict(dict)
    for line in path.read_text().splitlines()[1:]:
        query_id, source_id, gain = line.split("\t")
        if int(gain) > 0:
            gains[query_id][source_id] = int(gain)
    return gains


def ndcg_at_10(hits, gains):
    def discounted(values):
        return sum(gain / math.log2(rank + 2) for rank, gain in enumerate(values[:10]))

    sources = dict.fromkeys(hit.source_id for hit in hits)
    ideal = discounted(sorted(gains.values(), reverse=True))
    return discounted([gains.get(source, 0) for source in sources]) / ideal


def read_set(folder):
    """The sources, the judged queries by id, and the judgements."""
    sources = [
        KnowledgeSource(source_id=row["_id"], title=row.get("title") or None, text=row["text"])
        for row in read_lines(folder / "corpus.jsonl")
    ]
    gains = read_judgements(folder / "qrels.tsv")
    queries = {row["_id"]: row["text"] for row in read_lines(folder / "queries.jsonl") if row["_id"] in gains}
    return sources, queries, gains


async def measure(folder, store, limit, knowledge, quantized):
    sources, queries, gains = read_set(folder)
    embedder = TimedEmbedder(quantized=quantized)
    async with open_agent(store / folder.name, embedder=embedder, knowledge=knowledge) as agent:
        started, cpu = time.perf_counter(), time.process_time()
        report = await agent.ingest_knowledge(sources)
        seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
        print(f"{folder.name}: {report}")
        if embedder.seconds:
            share = seconds / embedder.seconds
            print(f"  ingest {seconds:.1f} s, {share:.2f} times its embedding, {cpu:.1f} s of CPU")
        for mode in MODES:
            scores = [
                ndcg_at_10(await agent.search_knowledge(query, limit=limit, mode=mode), gains[query_id])
                for query_id, query in queries.items()
            ]
            print(f"  nDCG@10 {mode}: {fmean(scores):.4f}", flush=True)


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--limit", type=int, default=10, help="passages asked for in each search")
    parser.add_argument("--store", type=Path)
    parser.add_argument("--knowledge")
    parser.add_argument("--fp32", action="store_true", help="index with the model's full precision")
    options = parser.parse_args()
    folders = sorted(path.parent for path in options.data.rglob("corpus.jsonl"))
    if not folders:
        parser.error(f"there is no corpus.jsonl under {options.data}")
    with tempfile.TemporaryDirectory() as scratch:
        for folder in folders:
            store = options.store or Path(scratch)
            await measure(folder, store, options.limit, options.knowledge, not options.fp32)


if __name__ == "__main__":
    asyncio.run(main())
