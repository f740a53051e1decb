"""What the docs show type-checks."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.release.examples import EXAMPLE, FILE_NAME

ROOT = Path(__file__).parents[2]
# Examples are written as in a notebook, and need not annotate their own functions.
LENIENCE = [
    "--allow-untyped-defs",
    "--allow-incomplete-defs",
    "--allow-untyped-calls",
    "--allow-any-generics",
]
TOP_LEVEL_AWAIT = re.compile(r"outside (async |coroutine |an? )?function|\[top-level-await\]")


def write_examples(folder):
    """A module for each page, with its examples on the lines that they have in the page."""
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        text, source = page.read_text(), ""
        for example in EXAMPLE.finditer(text):
            if page.name == "tutorial.md":  # Its examples are files that import each other.
                (folder / FILE_NAME.match(example[1])[1]).write_text(example[1])
                continue
            source += "\n" * (text.count("\n", 0, example.start(1)) - source.count("\n")) + example[1]
        (folder / f"{page.stem.replace('-', '_')}_md.py").write_text(source)


@pytest.mark.live  # It needs the `lint` extra.
@pytest.mark.timeout(600)
def test_the_examples_and_the_usual_spellings_type_check(tmp_path):
    write_examples(tmp_path)
    files = [*tmp_path.glob("*.py"), ROOT / "tests/release/typed_usage.py"]
    command = [sys.executable, "-m", "mypy", *LENIENCE, "--follow-imports=silent", *files]
    done = subprocess.run(
        [*command, "--cache-dir", tmp_path / "cache"], cwd=ROOT, capture_output=True, text=True
    )
    assert f"{len(files)} source files" in done.stdout, done.stdout + done.stderr
    faults = [line for line in done.stdout.splitlines() if ": error:" in line]
    assert [line for line in faults if not TOP_LEVEL_AWAIT.search(line)] == []
