"""Runs a generator in a process of its own, for work that no thread could be made to give up."""

import asyncio
import json
import pickle
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from _kit_core.process import running
from agents_kit._values.tool_results import ToolError

# The worker finds modules where we do, but never in the current folder, which a model may have written to.
_BOOTSTRAP = """
import json, os, pickle, pkgutil, sys
sys.path[:] = sys.argv[1:]
from _kit_core.errors import KitError
work, arguments = pickle.load(sys.stdin.buffer)
try:
    for item in pkgutil.resolve_name(work)(*arguments):
        print("\\x1e" + json.dumps({"item": item}), flush=True)
except KitError as error:
    print("\\x1e" + json.dumps({"refusal": str(error)}), flush=True)
os._exit(0)
"""


@dataclass
class WorkerResult:
    """What a worker yielded before it ended."""

    items: list[Any] = field(default_factory=list)
    timed_out: bool = False
    crash: str | None = None


async def run_worker(work: str, *arguments: object, timeout: float) -> WorkerResult:
    """Collect the JSON values that the generator named `module:function` yields.

    It is named, not passed, so that only the worker imports it. A kit error in it becomes a `ToolError`.
    """
    paths = [*(path for path in sys.path if Path(path).is_absolute()), str(Path(__file__).parents[2])]
    command = [sys.executable, "-I", "-S", "-c", _BOOTSTRAP, *paths]
    output = bytearray()
    exit_code = None
    async with running(command, env={"OPENBLAS_NUM_THREADS": "1"}, cwd=Path("/"), stdin=True) as process:
        assert process.stdin and process.stdout
        process.stdin.write(pickle.dumps((work, arguments)))
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while chunk := await process.stdout.read(2**16):
                    output += chunk
                exit_code = await process.wait()
    return _read_output(output.decode(errors="replace"), exit_code)


def _read_output(output: str, exit_code: int | None) -> WorkerResult:
    result = WorkerResult(timed_out=exit_code is None)
    last_line = f"exit code {exit_code}"
    for line in output.split("\n")[:-1]:  # What follows the last line break was cut short.
        if not line.startswith("\x1e"):
            last_line = line.rstrip("\r")
        elif "refusal" in (message := json.loads(line[1:])):
            raise ToolError(message["refusal"])
        else:
            result.items.append(message["item"])
    result.crash = last_line if exit_code else None
    return result
