import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "workers.py"


@pytest.mark.live
def test_killed_workers_and_a_crashed_postgres_lose_and_repeat_nothing():
    command = [sys.executable, BENCHMARK, "--prompts=60", "--kills=2", "--restarts=1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "completed: 60;" in done.stdout
