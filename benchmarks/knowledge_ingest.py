"""A first ingest of many small files with the default embedder, a second one, and many small updates.

python benchmarks/knowledge_ingest.py [--files 5000]
"""

import argparse
import asyncio
import random
import tempfile
import time
from pathlib import Path

from retrieval import TimedEmbedder

from agents_kit import KnowledgeSource, open_agent
from providers_kit.testing import HashEmbedder

UPDATES = 2000
VOCABULARY = (
    "order refund parcel invoice customer late broken ship return policy week store credit call the of"
)


def write_files(folder, count):
    words = random.Random(0)
    for number in range(count):
        path = folder / f"team-{number % 50}" / f"note-{number}.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"# Note {number}\n\n{' '.join(words.choices(VOCABULARY.split(), k=80))}.\n")


async def ingest(scratch):
    embedder = TimedEmbedder()
    async with open_agent(scratch / "agent", embedder=embedder) as agent:
        started = time.perf_counter()
        report = await agent.ingest_knowledge(scratch / "files")
        return report, time.perf_counter() - started, embedder.seconds


async def update_one_source(folder):
    async with open_agent(folder, embedder=HashEmbedder(384)) as agent:
        started, most_files, most_bytes = time.perf_counter(), 0, 0
        for number in range(UPDATES):
            await agent.add_knowledge(KnowledgeSource(source_id="note", text=f"{VOCABULARY} {number}"))
            sizes = [path.stat().st_size for path in folder.rglob("*.lance/**/*.*")]
            most_files, most_bytes = max(most_files, len(sizes)), max(most_bytes, sum(sizes))
        each = (time.perf_counter() - started) / UPDATES * 1000
    print(f"{UPDATES:,} updates: {each:.0f} ms each; up to {most_files} files, {most_bytes / 1e6:.1f} MB")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=5000)
    with tempfile.TemporaryDirectory() as scratch:
        write_files(Path(scratch, "files"), parser.parse_args().files)
        report, first, embedding = await ingest(Path(scratch))
        print(f"first: {report}; {first:.1f} s, {first / embedding:.2f} times its embedding")
        report, second, _ = await ingest(Path(scratch))
        print(f"second: {report}; {second:.2f} s, {second / first:.1%} of the first", flush=True)
        await update_one_source(Path(scratch, "updates"))


if __name__ == "__main__":
    asyncio.run(main())
