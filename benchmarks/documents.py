"""Ingest real documents with the defaults, and search for a known phrase of each.

Usage: python benchmarks/documents.py FOLDER

FOLDER holds the files and an `index.tsv` with the columns `file` and `phrase`. A phrase must lie whole in one
of the first five hits, from its own file. An empty phrase marks a scan, which must be reported as failed.
"""

import argparse
import asyncio
import csv
import tempfile
from pathlib import Path

from agents_kit import Agent, open_agent


async def check(agent: Agent, failed: dict[str, str], file: str, phrase: str) -> tuple[bool, str]:
    if not phrase:
        return "no text" in failed.get(file, ""), failed.get(file, "not reported")
    for rank, hit in enumerate(await agent.search_knowledge(phrase, limit=5), 1):
        if hit.source_id == file and " ".join(phrase.split()) in " ".join(hit.text.split()):
            return True, f"rank {rank}, {hit.location}"
    return False, failed.get(file, "not found")


async def main(folder: Path) -> int:
    with (folder / "index.tsv").open(encoding="utf-8", newline="") as index:
        rows = list(csv.DictReader(index, delimiter="\t", quoting=csv.QUOTE_NONE))
    passed = 0
    with tempfile.TemporaryDirectory() as store:
        async with open_agent(store) as agent:
            # The index itself holds every phrase, so it stays out.
            report = await agent.ingest_knowledge(sorted({folder / row["file"] for row in rows}))
            for row in rows:
                ok, detail = await check(agent, report.failed, row["file"], row["phrase"])
                passed += ok
                print(f"{'ok  ' if ok else 'FAIL'} {row['file']}: {detail}")
    print(f"{passed} of {len(rows)} passed")
    return 0 if passed == len(rows) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    raise SystemExit(asyncio.run(main(parser.parse_args().folder)))
