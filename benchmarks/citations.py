"""What prompts cite: how many questions get a relevant source, and how much small talk gets anything.

    python benchmarks/citations.py DATA [--store DIR] [--text-only]

DATA and --store are as for retrieval.py. The lines of small_talk.txt are model-labelled.
"""

import argparse
import asyncio
import tempfile
from pathlib import Path

from retrieval import read_set

from agents_kit import open_agent
from providers_kit.testing import ScriptedModel

SMALL_TALK = Path(__file__).with_name("small_talk.txt").read_text(encoding="utf-8").splitlines()


async def cited(workspace, *prompts):
    """The sources that the last of these prompts cites, in a new conversation."""
    chat = await workspace.new_conversation()
    replies = [await chat.prompt(prompt) for prompt in prompts]
    return {hit.source_id for hit in replies[-1].citations}


async def measure(folder, store, embedder):
    sources, queries, gains = read_set(folder)
    model = ScriptedModel.from_function(lambda request: "Done.")
    async with open_agent(store, model="scripted", provider=model, embedder=embedder) as agent:
        await agent.ingest_knowledge(sources)
        workspace = await agent.workspace("prompts")
        answered = [bool(await cited(workspace, text) & gains[id].keys()) for id, text in queries.items()]
        question = next(iter(queries.values()))
        alone = [line for line in SMALL_TALK if await cited(workspace, line)]
        after = [line for line in SMALL_TALK if await cited(workspace, question, line)]
    print(f"{folder.name}: {sum(answered)} of {len(answered)} questions cite a relevant source")
    print(f"  of {len(SMALL_TALK)} lines of small talk, {len(alone)} cite; after a question, {len(after)}")


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--store", type=Path)
    parser.add_argument("--text-only", action="store_true", help="use no embedder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for corpus in sorted(options.data.rglob("corpus.jsonl")):
            store = (options.store or Path(scratch)) / corpus.parent.name
            await measure(corpus.parent, store, None if options.text_only else "default")


if __name__ == "__main__":
    asyncio.run(main())
