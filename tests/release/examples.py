"""Runs the Python examples of a docs page in order, in one namespace, as a notebook would."""

import ast
import asyncio
import inspect
import re
import sys
from pathlib import Path

EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)


async def run_page(page):
    text, namespace = page.read_text(), {"__name__": "example"}
    for example in EXAMPLE.finditer(text):
        source = (
            "\n" * text.count("\n", 0, example.start(1)) + example[1]
        )  # Tracebacks give the page's lines.
        outcome = eval(compile(source, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace)
        if inspect.iscoroutine(outcome):
            await outcome


if __name__ == "__main__":
    asyncio.run(run_page(Path(sys.argv[1])))
