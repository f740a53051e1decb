"""The benchmark of workflows, tiny and without peers. It checks its own results, and no time is judged."""

import subprocess
import sys
from pathlib import Path

import pytest

ROWS = {
    "row": "| agents-kit |",
    "fan": "| agents-kit |",
    "resume": "| Resuming a map |",
    "sleep": "| 20 sleeping jobs |",
}


@pytest.mark.skipif(sys.platform != "linux", reason="The benchmark reads /proc.")
@pytest.mark.parametrize(
    "measure", ["row", "fan", *(pytest.param(it, marks=pytest.mark.live) for it in ("resume", "sleep"))]
)
def test_the_benchmark_runs_and_prints_its_table(tmp_path, measure):
    command = [sys.executable, "-m", "benchmarks.workflows", "--only=agents-kit", f"--measure={measure}"]
    command += ["--shrink=500", "--rounds=1", "--idle=1", f"--scratch={tmp_path}"]
    no_strace = {"PATH": str(tmp_path)}  # Not every machine allows tracing.
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=no_strace, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    assert ROWS[measure] in done.stdout
    assert not list(tmp_path.iterdir())
