"""Follows the tutorial as a reader would: saves its files, runs its commands, and compares their output."""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

from providers_kit import AssistantMessage, ToolCall
from tests.providers.vendors import says
from tests.release.examples import FILE_NAME, agrees, output_after
from tests.support.systems import not_on_windows

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(python|sh|diff)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def calls(name):
    return AssistantMessage(content=[ToolCall(id=f"call_{name}", name=name, arguments={"order": "1011"})])


def apply(diff, file):
    old, new = (line[1:] for line in diff.splitlines())
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def run(commands):
    # `timeout` ends the script's background processes too.
    done = subprocess.run(["timeout", "60", "bash", "-ec", commands], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@not_on_windows("The commands are for a POSIX shell.")
async def test_the_tutorial_does_what_it_shows(example_ollama, monkeypatch):
    example_ollama.steps.extend([calls("refund"), calls("send_email"), says("It is done.")])
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("AGENTS_KIT_LOCAL_PROGRAM_SOURCES", "running")
    monkeypatch.setenv("AGENTS_KIT_LOCAL_MODEL_SOURCES", "installed")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    install, *blocks = BLOCK.finditer((ROOT / "docs/tutorial.md").read_text())
    assert "pip install" in install[2]  # The kit under test is installed already.

    for block in blocks:
        language, text = block.groups()
        if language == "python":
            Path(FILE_NAME.match(text)[1]).write_text(text)
        elif language == "diff":
            assert example_ollama.bodies == []
            apply(text, Path("shop.py"))
        else:
            printed = await asyncio.to_thread(run, text)
            assert agrees(output_after(block), printed), f"{text}prints:\n{printed}"

    effects = [f"{effect} {order}" for order in (1009, 1010, 1011) for effect in ("refund", "email")]
    assert Path("effects.txt").read_text().splitlines() == effects
