import asyncio
from contextlib import asynccontextmanager

from agents_kit import KnowledgeSource, open_agent
from providers_kit.testing import HashEmbedder, ScriptedModel


def sources(**texts):
    return [KnowledgeSource(source_id=source_id, text=text) for source_id, text in texts.items()]


def numbered(count, word="item"):
    return sources(**{f"s{number}": f"{word} n{number}" for number in range(count)})


async def found(handle, query, **options):
    """The ids of the sources that hold a word of the query."""
    hits = await handle.search_knowledge(query, **{"mode": "text", "limit": 1000, **options})
    return sorted(hit.source_id for hit in hits)


async def whole_set(agent):
    """The one word that every passage in sight starts with, and how many there are."""
    hits = await agent.search_knowledge("anything", limit=1000)
    [word] = {hit.text.split()[0] for hit in hits}
    return word, len(hits)


@asynccontextmanager
async def citing(embedder, knowledge):
    """Gives a function that sends prompts to a new conversation, and returns what the last one cites."""
    model = ScriptedModel.from_function(lambda request: "Done.")
    async with open_agent(":memory:", model="scripted", provider=model, embedder=embedder) as agent:
        workspace = await agent.workspace("docs")
        await workspace.ingest_knowledge(knowledge)

        async def cited(*prompts, **options):
            chat = await workspace.new_conversation()
            return [await chat.prompt(prompt, **options) for prompt in prompts][-1].citations

        cited.model, cited.workspace = model, workspace
        yield cited


def ids(hits):
    return [hit.source_id for hit in hits]


def files_holding(folder, text):
    files = (path for path in folder.rglob("*") if not path.name.endswith("-shm"))  # Windows locks that one.
    return [path for path in files if path.is_file() and text.encode() in path.read_bytes()]


class GatedEmbedder(HashEmbedder):
    """Stops before the batch that holds `word`, until `gate` is set."""

    def __init__(self, word):
        super().__init__()
        self.word, self.reached, self.gate = word, asyncio.Event(), asyncio.Event()

    async def embed(self, texts):
        if any(self.word in text for text in texts):
            self.reached.set()
            await self.gate.wait()
        return await super().embed(texts)
