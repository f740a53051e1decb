import subprocess
import sys
from importlib.util import find_spec

from tests.release.surface import recorded, surface


def test_the_public_api_is_as_recorded():
    now, promised = surface(), recorded()
    assert sorted(promised - now) == [], "These were released, and must stay."
    assert sorted(now - promised) == [], "Make these private, or run: python -m tests.release.surface"


UNUSED_PACKAGES = {
    *("lancedb", "pyarrow", "numpy", "onnxruntime", "duckdb", "jsonschema", "rich"),
    *("aiohttp", "httpx", "genai_prices", "docstring_parser", "cronsim", "html", "mimetypes"),
}
UNUSED_PARTS = {
    f"agents_kit.{name}"
    for name in ("routines", "workflows", "tools", "knowledge._base", "_files", "_reports", "_values.jobs")
}


def test_a_plain_agent_does_not_import_what_it_does_not_use(tmp_path):
    program = f"""
import asyncio, sys
from agents_kit import open_agent
from providers_kit.testing import ScriptedModel, call

def double(number: int) -> int:
    'Double a number.'
    return 2 * number

async def main():
    model = ScriptedModel(call("double", number=2), "4")
    async with open_agent({str(tmp_path)!r}, provider=model, tools=[double]) as agent:
        await (await (await agent.workspace("w")).conversation("c")).prompt("hello")
    model.assert_done()

asyncio.run(main())
print(*sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert not (UNUSED_PACKAGES | UNUSED_PARTS) & set(done.stdout.split())
    assert all(map(find_spec, UNUSED_PARTS)), "A module was renamed, so this test no longer sees it."
