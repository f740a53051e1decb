import json
import subprocess
import sys

import pytest

from tests.cli.helpers import COMMAND, Scripted, assert_error, run
from tests.support.systems import OWN_CONSOLE, press_ctrl_c

QUESTION = "How long do refunds take?"


@pytest.fixture
def folder(tmp_path, machine, fake, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", fake.url)
    fake.models["able:8b"] = ["completion", "tools"]
    folder = tmp_path / "handbook"
    folder.mkdir()
    (folder / "refunds.md").write_text("# Refunds\n\nRefunds take nine days.\n")
    return folder


def ask(folder, question=QUESTION, *options):
    return run("ask", folder, question, "--embedder", "none", *options)


def test_answers_with_sources_and_names_what_it_could_not_read(folder, fake):
    (folder / "broken.pdf").write_bytes(b"%PDF-1.7\n\x00\x01")
    result = ask(folder)
    answer, gap, heading, source = result.stdout.splitlines()
    assert (result.exit_code, answer, gap, heading) == (0, "Nine days.", "", "Sources:")
    assert source.startswith("  refunds.md (")
    assert "Could not read broken.pdf" in result.stderr
    assert "Refunds take nine days." in fake.chats[0]["messages"][-1]["content"]
    assert sorted(path.name for path in folder.iterdir()) == ["broken.pdf", "refunds.md"]


def test_a_remedy_names_no_flag_that_only_chat_has(folder, fake):
    class Refusing(Scripted):
        def chat(self, request):
            self.reply({"error": "able does not support tools"}, status=400)

    fake.RequestHandlerClass = Refusing
    result = ask(folder)
    assert result.exit_code == 1
    assert result.stderr.endswith(" Choose a model that has tools.\n")


def test_a_second_run_embeds_nothing_again_and_continues_until_told_not_to(folder, fake):
    for question, *options in (["alpha?"], ["beta?"], ["gamma?", "--new"], ["delta?"]):
        assert ask(folder, question, "--embedder", "ollama/embed", *options).exit_code == 0
    seen = [[w for w in ("alpha", "beta", "gamma", "delta") if w in json.dumps(chat)] for chat in fake.chats]
    assert seen == [["alpha"], ["alpha", "beta"], ["gamma"], ["gamma", "delta"]]
    assert sum("nine days" in text for text in fake.embedded) == 1


def test_another_embedder_is_refused_until_the_index_is_rebuilt(folder, fake):
    ask(folder)
    assert_error(ask(folder, QUESTION, "--embedder", "ollama/embed"), 2, "--rebuild")
    assert "refunds.md" in ask(folder, QUESTION, "--embedder", "ollama/embed", "--rebuild").stdout
    assert any("nine days" in text for text in fake.embedded)


def test_no_model_is_set_up_for_a_folder_with_nothing_readable(folder, fake):
    (folder / "refunds.md").rename(folder / "refunds.pdf").write_bytes(b"%PDF-1.7\n\x00\x01")
    result = ask(folder)
    assert (result.exit_code, fake.requests) == (2, [])
    assert "refunds.pdf" in result.stderr


def test_folders_that_share_a_store_stay_apart(folder, fake, tmp_path):
    other = tmp_path / "other" / folder.name
    other.mkdir(parents=True)
    (other / "terms.txt").write_text("Refunds are never given.")
    ask(folder, QUESTION, "--store", tmp_path / "store")
    assert "terms.txt" in ask(other, QUESTION, "--store", tmp_path / "store").stdout
    assert "nine days" not in json.dumps(fake.chats[1]).lower()


def test_a_store_inside_the_folder_is_not_read_as_documents(folder):
    ask(folder, QUESTION, "--store", folder / "store")
    assert "Files: 1 unchanged.\n" in ask(folder, QUESTION, "--store", folder / "store").stderr


def test_text_is_neither_markup_nor_terminal_codes(folder, fake, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    (folder / "refunds.md").rename(folder / "[red]:smile:.md")
    fake.answers = ["[bold]Nine[/x] \x1b[2Jdays, 九天."]
    result = ask(folder)
    assert result.stdout.startswith("[bold]Nine[/x] [2Jdays, 九天.\n")
    assert "[red]:smile:.md" in result.stdout
    assert "\x1b" not in result.output


def test_a_retry_marks_the_text_before_it_as_void(folder, fake):
    fake.answers = ["Ten<cut>"]
    result = ask(folder)
    assert result.stdout.startswith("Ten\nNine days.\n")
    assert "Disregard" in result.stderr


@pytest.mark.parametrize(
    ("path", "question", "code", "cause"),
    [
        ("nowhere", QUESTION, 3, "does not exist"),
        ("handbook/refunds.md", QUESTION, 2, "is a file"),
        ("empty", QUESTION, 2, "is empty"),
        ("handbook", " ", 2, "blank"),
    ],
)
def test_a_wrong_argument_is_refused_before_any_set_up(folder, fake, tmp_path, path, question, code, cause):
    (tmp_path / "empty").mkdir()
    assert_error(ask(tmp_path / path, question, "--store", tmp_path / "store"), code, cause)
    assert not (tmp_path / "store").exists()
    assert fake.requests == []


@pytest.mark.parametrize("store", [".", "refunds.md"])
def test_a_store_path_that_holds_something_else_is_left_alone(folder, store):
    assert_error(ask(folder, QUESTION, "--store", folder / store), 2, folder.name)
    assert [path.name for path in folder.iterdir()] == ["refunds.md"]


def test_a_missing_model_is_not_downloaded(folder, fake):
    assert_error(ask(folder, QUESTION, "--model", "ollama/absent"), 3, "ollama pull absent")
    assert "/api/pull" not in fake.requests


def test_a_server_that_is_down(folder, machine, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", machine.deaf_address)
    assert_error(ask(folder, QUESTION, "--model", "ollama/able:8b"), 1, machine.deaf_address, "ollama serve")


def test_the_answer_streams_and_ctrl_c_ends_it_without_a_traceback(folder, fake):
    fake.answers = ["Nine<hang>"]
    with subprocess.Popen(
        [*COMMAND, "ask", folder, QUESTION, "--embedder", "none"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        **OWN_CONSOLE,
    ) as process:
        assert process.stdout.read(4) == b"Nine"
        press_ctrl_c(process)
        _, stderr = process.communicate()
    assert process.returncode == 130
    assert stderr.splitlines()[-1] == b"Interrupted."
    assert b"Traceback" not in stderr
    assert ask(folder).exit_code == 0


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "agents_kit", "ask", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "--store" in result.stdout
    assert "click" in imported
    assert not imported & {"asyncio", "httpx", "lancedb", "prompt_toolkit", "pydantic", "rich"}
