import inspect
import subprocess
import sys
import typing
from importlib import import_module
from importlib.util import find_spec

from tests.release.surface import KITS, MODULES, recorded, surface


def test_the_public_api_is_as_recorded():
    now, promised = surface(), recorded()
    assert sorted(promised - now) == [], "These were released, and must stay."
    assert sorted(now - promised) == [], "Make these private, or run: python -m tests.release.surface"


def functions_of(kind):
    for base in (base for base in kind.__mro__ if base.__module__.startswith(KITS)):
        for member in (member for name, member in vars(base).items() if not name.startswith("_")):
            yield member.fget if isinstance(member, property) else getattr(member, "__func__", member)


def test_every_public_annotation_can_be_evaluated():
    things = [getattr(module, name) for module in map(import_module, MODULES) for name in module.__all__]
    things += [function for kind in filter(inspect.isclass, things) for function in functions_of(kind)]
    hints = [typing.get_type_hints(it) for it in things if inspect.isclass(it) or inspect.isfunction(it)]
    assert {"name": str, "return": import_module("agents_kit.routines").RoutineInfo} in hints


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
