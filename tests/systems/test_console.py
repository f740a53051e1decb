"""The command line as a process: its arguments, its streams and its signals."""

import json
import os
import subprocess
import sys

import pytest

from _kit_core.shell_words import join_words, split_words
from tests.support.systems import OWN_CONSOLE, WINDOWS, kill, only_on_windows, press_ctrl_c

# Small commands on the real group and console, since loading the whole kit for each would take long.
PROGRAM = """
import asyncio, signal, sys, click
from pathlib import Path
from agents_kit.cli import _console, _output, main

@main.command()
@click.argument("words", nargs=-1)
def echo(words):
    _output.line("|".join([*words, _console.decode_line(_console.read_line()).strip()]))

@main.command()
def flood():
    while True:
        _output.line("x" * 999)

@main.command()
def paste():
    print(repr(_console.read_typed()), flush=True)
    while not (typed := _console.read_typed()):
        pass
    print(typed.decode())

@main.command()
@click.argument("breaks", type=bool)
def wait(breaks):
    async def until_stopped():
        _console.on_stop_signal((stopped := asyncio.Event()).set)
        signal.raise_signal(signal.SIGBREAK) if breaks else print("waiting", flush=True)
        await stopped.wait()
        print("stopped")

    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(until_stopped())

@main.command()
@click.argument("paths", nargs=-1, type=Path)
def expand(paths):
    _output.write_json([path.name for path in _console.expand_paths(paths)])

main()
"""
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)


def started(*arguments, **options):
    return subprocess.Popen([sys.executable, "-c", PROGRAM, *arguments], **PIPES, **options)


def test_arguments_and_piped_text_come_out_as_they_went_in(tmp_path):
    (tmp_path / "file.txt").touch()
    words = ["*", "~", "%PATH%", "$PATH", "é中😀"]
    with started("echo", *words, cwd=tmp_path) as process:
        output, errors = process.communicate("ü文\r\n".encode("utf-8-sig" if WINDOWS else "utf-8"))
    assert (output.decode().strip().split("|"), errors) == ([*words, "ü文"], b"")


@only_on_windows("Elsewhere the locale names the encoding.")
def test_piped_text_in_a_code_page_is_refused_until_that_is_named():
    with started("echo") as process:
        assert b"PYTHONIOENCODING" in process.communicate("é\n".encode("cp437"))[1]
    with started("echo", "中", env=os.environ | {"PYTHONIOENCODING": "cp437"}) as process:
        assert process.communicate("é\n".encode("cp437"))[0].decode("cp437").strip() == "?|é"


def test_a_reader_that_leaves_ends_the_command_quietly():
    with started("flood") as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_a_pasted_line_is_looked_for_without_waiting():
    with started("paste") as process:
        assert process.stdout.readline().strip() == b"b''"
        assert process.communicate(b"address\n")[0].strip() == b"address"


def test_ctrl_c_wakes_a_selector_loop():
    with started("wait", "no", **OWN_CONSOLE) as process:
        try:
            assert process.stdout.readline().strip() == b"waiting"
            press_ctrl_c(process)
            assert process.communicate(timeout=60)[0].strip() == b"stopped"
        finally:
            kill(process.pid)


@only_on_windows("Only Windows has Ctrl-Break.")
def test_ctrl_break_is_taken_as_ctrl_c():
    with started("wait", "yes") as process:
        assert process.communicate(timeout=60)[0].strip() == b"stopped"


@only_on_windows("Only Windows has cmd.")
def test_the_hint_on_quoting_json_works_in_cmd():
    with started("jobs", "start", "app:make_agent", "greet", "'text'") as process:
        hint = process.communicate(timeout=60)[1].decode().split()[-1].removesuffix(".")
    typed = f'"{sys.executable}" -c "import sys; print(sys.argv[1])" {hint}'
    assert json.loads(subprocess.check_output(typed, shell=True)) == "text"


@only_on_windows("Elsewhere the shell expands wildcards.")
def test_wildcards_in_paths_are_expanded(tmp_path):
    for name in ("a.md", "b.md", "[a].txt", "a.txt"):
        (tmp_path / name).touch()
    with started("expand", "*.md", "[a].txt", "*.pdf", cwd=tmp_path) as process:
        assert json.loads(process.communicate()[0]) == ["a.md", "b.md", "[a].txt", "*.pdf"]


@pytest.mark.parametrize("word", [r"C:\Users\O'Brien\server.py", r"\\host\a share\é.py", "a&b", ""])
def test_a_command_is_split_into_the_words_that_it_was_joined_from(word):
    assert split_words(join_words("python", word)) == ["python", word]
