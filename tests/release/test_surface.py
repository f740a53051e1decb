import subprocess
import sys

from tests.release.surface import recorded, surface


def test_the_public_api_is_as_recorded():
    now, promised = surface(), recorded()
    assert sorted(promised - now) == [], "These were released, and must stay."
    assert sorted(now - promised) == [], "Make these private, or run: python -m tests.release.surface"


def test_an_agent_without_knowledge_imports_nothing_heavy(tmp_path):
    program = f"""
import asyncio, sys
from agents_kit import open_agent
from providers_kit.testing import ScriptedModel

async def main():
    async with open_agent({str(tmp_path)!r}, provider=ScriptedModel("hi")) as agent:
        await (await (await agent.workspace("w")).conversation("c")).prompt("hello")

asyncio.run(main())
print(*sys.modules)
"""
    modules = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not {"lancedb", "pyarrow", "numpy", "onnxruntime", "duckdb", "jsonschema", "rich"} & set(
        modules.split()
    )
