"""What deleting costs as a store grows. Linux counts the bytes."""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path

from agents_kit import KnowledgeSource, open_agent
from providers_kit.testing import ScriptedModel

_SECRET = "a planted secret "


def bytes_written() -> int:
    counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counts["wchar"])


def files_with_the_secret(folder: str) -> int:
    return sum(_SECRET.encode() in path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


async def measure(folder: str, count: int, *, one_by_one: bool, knowledge: bool) -> str:
    model = ScriptedModel.from_function(lambda request: "Noted.")
    async with open_agent(folder, provider=model, embedder=None) as agent:
        workspace = await agent.workspace("benchmark")
        chats = [await workspace.new_conversation() for _ in range(count)]
        for chat in chats:
            await chat.prompt(_SECRET * 20)
            if knowledge:
                await chat.add_knowledge(KnowledgeSource(source_id="note", text=_SECRET * 20))
        began, before = time.perf_counter(), bytes_written()
        if one_by_one:
            for chat in chats:
                await workspace.delete_conversation(chat.id)
        else:
            await agent.delete_workspace(workspace.id, expected_revision=1)
        seconds, megabytes = time.perf_counter() - began, (bytes_written() - before) / 1e6
        left = await asyncio.to_thread(files_with_the_secret, folder)
    return f"{megabytes:8.2f} MB written {seconds:7.2f} s   the text is in {left} files"


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[100, 1000])
    parser.add_argument("--knowledge", action="store_true", help="give each conversation a source")
    options = parser.parse_args()
    for way in ("as a workspace", "one by one"):
        for count in options.counts:
            with tempfile.TemporaryDirectory() as folder:
                figures = await measure(
                    folder, count, one_by_one=way == "one by one", knowledge=options.knowledge
                )
            print(f"{count:6} conversations {way:15}{figures}")


if __name__ == "__main__":
    asyncio.run(main())
