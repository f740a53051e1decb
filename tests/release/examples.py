"""Runs the Python examples of a docs page in order, in one namespace, as a notebook would."""

import ast
import asyncio
import inspect
import re
import sys
from contextlib import asynccontextmanager
from pathlib import Path

EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)


async def run_page(page):
    text, namespace = page.read_text(), {"__name__": "example"}
    blocks = any("agents_kit.sync" in example for example in EXAMPLE.findall(text))
    for example in EXAMPLE.finditer(text):
        source = (
            "\n" * text.count("\n", 0, example.start(1)) + example[1]
        )  # Tracebacks give the page's lines.
        code = compile(source, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        # A blocking example would hold up the stand-in for its model, which is served by this loop.
        outcome = await asyncio.to_thread(eval, code, namespace) if blocks else eval(code, namespace)
        if inspect.iscoroutine(outcome):
            await outcome


@asynccontextmanager
async def serving(*arguments):
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments)
    try:
        yield
    finally:
        process.terminate()
        await process.wait()


if __name__ == "__main__":
    asyncio.run(run_page(Path(sys.argv[1])))
