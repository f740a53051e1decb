"""Another process that ingests: python -m tests.knowledge.writer STORE [S3_CONFIG]

It says "ready", and then for each line "COUNT WORD" ingests that many sources and prints how many texts
it embedded. It kills itself when asked to embed "fatal n99".
"""

import asyncio
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from agents_kit import open_agent
from providers_kit.testing import HashEmbedder
from storage_kit import Database, LanceDatabaseConfig
from tests.knowledge.helpers import numbered
from tests.support.systems import die


class MortalEmbedder(HashEmbedder):
    async def embed(self, texts):
        if "fatal n99" in texts:
            die()
        return await super().embed(texts)


class Writer:
    def __init__(self, process):
        self.process = process

    async def ingest(self, count, word):
        """How many texts were embedded, or None if the process died."""
        self.process.stdin.write(f"{count} {word}\n".encode())
        line = await self.process.stdout.readline()
        return int(line) if line else None


@asynccontextmanager
async def writers(count, *arguments):
    command = [sys.executable, "-m", "tests.knowledge.writer", *map(str, arguments)]
    root, pipe = Path(__file__).parents[2], asyncio.subprocess.PIPE
    processes = [
        await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, cwd=root)
        for _ in range(count)
    ]
    try:
        for process in processes:
            assert (await process.stdout.readline()).strip() == b"ready"
        yield [Writer(process) for process in processes]
    finally:
        for process in processes:
            if process.returncode is None:
                process.kill()
            await process.communicate()


async def main(store, config=None):
    embedder = MortalEmbedder()
    database = config and Database.from_config(LanceDatabaseConfig.model_validate_json(config))
    async with open_agent(store, embedder=embedder, knowledge=database) as agent:
        print("ready", flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            count, word = line.split()
            embedder.embedded.clear()
            assert not (await agent.ingest_knowledge(numbered(int(count), word))).failed
            print(len(embedder.embedded), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
