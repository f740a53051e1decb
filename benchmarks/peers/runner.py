"""Running one workload for one entrant, in a fresh process with a fresh store."""

import asyncio
import json
import os
import re
import signal
import tempfile
import time
from asyncio.subprocess import PIPE
from contextlib import suppress
from pathlib import Path

from benchmarks.peers.environments import CACHE, ROOT, python_of
from benchmarks.peers.server import BenchmarkError, serve

TIMEOUT_SECONDS = 900
NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
STRACE = ["strace", "-f", "--seccomp-bpf", "-ttt", "-e", "trace=fsync,fdatasync", "-o"]
SYNC = re.compile(r"(\d+\.\d+) f(?:data)?sync\(")


async def measure(entrant, workload, *, tool, profile=None):
    """The figures of one process. `profile` is a path without a suffix, for a profile and import times."""
    CACHE.mkdir(parents=True, exist_ok=True)
    # The system's temporary folder is often in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="scratch-") as scratch:
        store, trace = Path(scratch, "store"), Path(scratch, "trace")
        store.mkdir()
        command = [*STRACE, trace] if workload.traced else []
        command += [python_of(entrant.environment), *(["-X", "importtime"] if profile else [])]
        job = {"module": entrant.module, "options": entrant.options, "task": workload.task, **workload.sizes}
        job |= {"folder": str(store), "tool": tool, "profile": profile and f"{profile}.prof"}
        async with serve() as script:
            server_cpu, job["spawned"] = time.process_time(), time.time()
            output, errors = await run([*command, "-m", f"{__package__}.worker", json.dumps(job)], script.url)
            figures = json.loads(output.splitlines()[-1])
            figures["process_seconds"] = time.time() - job["spawned"]
            figures["server_cpu_seconds"] = time.process_time() - server_cpu
        script.verify(figures.pop("served"))
        figures["disk_kb"] = sum(path.stat().st_size for path in store.rglob("*") if path.is_file()) / 1000
        began, ended = figures.pop("began", None), figures.pop("ended", None)
        if workload.traced:
            figures["syncs_per_step"] = count_syncs(trace, began, ended) / figures["steps"]
        if profile:
            Path(f"{profile}.imports").write_text(errors)
        return figures


def count_syncs(trace, began, ended):
    return sum(began <= float(moment) <= ended for moment in SYNC.findall(trace.read_text()))


async def run(command, url=None):
    # Only these variables are passed on, so that no key, proxy or tracing setting of the user has a say.
    variables = {name: os.environ[name] for name in ("HOME", "LANG", "PATH") if name in os.environ}
    variables |= NO_TELEMETRY | ({"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "scripted-key"} if url else {})
    process = await asyncio.create_subprocess_exec(
        *command, cwd=ROOT, env=variables, stdout=PIPE, stderr=PIPE, start_new_session=True
    )
    try:
        output, errors = await asyncio.wait_for(process.communicate(), TIMEOUT_SECONDS)
    except TimeoutError:
        raise BenchmarkError(f"It did not finish in {TIMEOUT_SECONDS} s.") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode:
        raise BenchmarkError(f"It exited with {process.returncode}:\n{errors.decode()[-2000:]}")
    return output.decode(), errors.decode()
