"""Runs the Python examples of a docs page in order, in one namespace, and checks what each one prints."""

import ast
import asyncio
import inspect
import io
import re
import sys
from contextlib import asynccontextmanager, redirect_stdout
from pathlib import Path

EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"# (\w+\.py)\n")  # The first line of a tutorial's block says where to save it.
# A text block right after a block, or after one paragraph such as "It prints:", is that block's output.
OUTPUT = re.compile(r"\n+(?:(?!```|#).+\n)*\n*```text\n((?s:.*?))^```$", re.MULTILINE)


async def run_page(page):
    text, namespace, faults = page.read_text("utf-8"), {"__name__": "example"}, []
    blocks = any("agents_kit.sync" in example for example in EXAMPLE.findall(text))
    for example in EXAMPLE.finditer(text):
        line = text.count("\n", 0, example.start(1))
        source = "\n" * line + example[1]  # Tracebacks give the page's lines.
        code = compile(source, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        with redirect_stdout(io.StringIO()) as printed:
            # A blocking example would hold up the stand-in for its model, which is served by this loop.
            outcome = await asyncio.to_thread(eval, code, namespace) if blocks else eval(code, namespace)
            if inspect.iscoroutine(outcome):
                await outcome
        shown = output_after(example)
        if not agrees(shown, printed.getvalue()):
            faults.append(f"{page.name}:{line} shows:\n{shown}\nbut prints:\n{printed.getvalue()}")
    assert not faults, "\n".join(faults)


def output_after(block):
    """The output that a page shows for a block that was matched in it, or "" if it shows none."""
    output = OUTPUT.match(block.string, block.end())
    return output[1] if output else ""


def agrees(shown, printed):
    """Whether the lines are the same, but for trailing space. `...` stands for any text on its line."""
    pattern = ".*".join(map(re.escape, _trimmed(shown).split("...")))
    return re.fullmatch(pattern, _trimmed(printed)) is not None


def _trimmed(text):
    return "\n".join(line.rstrip() for line in text.rstrip().splitlines())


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
