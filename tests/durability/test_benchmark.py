"""A short version of the crash benchmark."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.durability.shop import on_stores

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "crashes.py"


@pytest.mark.live
@pytest.mark.timeout(300)
@on_stores("sqlite", "postgres")
async def test_random_kills_and_pauses_lose_nothing_and_repeat_nothing(shop):
    store = shop.location if shop.kind == "postgres" else shop.kind
    command = [sys.executable, BENCHMARK, store, "--kills", "20", "--trials", "3"]
    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    figures = dict(line.split(": ") for line in done.stdout.splitlines())
    assert int(figures["acknowledged records"]) > 0
    assert int(figures["effects"]) > 0
