import asyncio
import json
import os
import select
import subprocess
import threading

import pytest

from agents_kit import open_agent
from agents_kit.tools import Rule, coding_tools
from tests.cli.helpers import COMMAND, Scripted, calling, parsed, run
from tests.support.systems import OWN_CONSOLE, WINDOWS, kill, not_on_windows, press_ctrl_c

WRITE = calling("write", path="notes.txt", content="one\ntwo")


@pytest.fixture(autouse=True)
def folder(tmp_path, machine, fake, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", fake.url)
    fake.RequestHandlerClass = Scripted
    fake.models |= {"able": ["completion", "tools"], "plain": ["completion"]}
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    return folder


def chat(lines, *options):
    return run("chat", "--model", "ollama/able", *options, input=lines)


def said(request):
    return [message["content"] for message in request["messages"] if message["role"] == "user"]


def test_piped_lines_are_prompts_in_turn_and_a_restart_goes_on_with_the_same_model(fake):
    fake.answers = ["One.", "Two."]
    result = chat("first\n\n/etc/hosts is second")
    assert (result.exit_code, result.stdout) == (0, "One.\nTwo.\n")
    run("chat", input="third\n/new\nfourth\n")
    assert [said(request) for request in fake.chats[2:]] == [
        ["first", "/etc/hosts is second", "third"],
        ["fourth"],
    ]
    assert {request["model"] for request in fake.chats} == {"able"}


def test_undo_and_redo_move_files_and_never_overwrite_the_users_changes(fake, folder):
    fake.answers = [WRITE]
    chat("write it\n/undo\n")
    assert not (folder / "notes.txt").exists()
    chat("/redo\n")
    assert (folder / "notes.txt").read_text() == "one\ntwo"
    (folder / "notes.txt").write_text("mine")
    result = chat("/undo\n/undo chat\nnext\n")
    assert (result.exit_code, (folder / "notes.txt").read_text()) == (4, "mine")
    assert "/undo chat" in result.stderr
    assert said(fake.chats[-1]) == ["next"]


def test_an_approval_shows_the_exact_arguments_and_outlasts_a_restart(fake, folder):
    fake.answers = [calling("write", path="a\u202e\x1b[2J.txt", content="one\ntwo"), WRITE]
    result = chat("write it\n", "--confirm")
    assert result.exit_code == 4
    assert '  path: "a\\u202e\\u001b[2J.txt"\n  content:\n    | one\n    | two\n' in result.stderr
    assert chat("use a plainer name\ny\n", "--confirm").exit_code == 0
    assert "use a plainer name" in fake.chats[1]["messages"][-1]["content"]
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_approve_only_records_and_the_next_chat_runs_the_call(fake, folder):
    fake.answers = [WRITE]
    chat("write it\n", "--sandbox", "full_access")
    assert run("approve", parsed("pending")[0]["id"]).exit_code == 0
    assert not (folder / "notes.txt").exists()
    assert chat("").stdout == "Nine days.\n"
    assert (folder / "notes.txt").exists()


def test_an_approval_that_is_left_to_approvers_is_decided_in_the_name_of_one(fake, folder):
    async def escalate():
        policy = [Rule(effect="escalate", approvers=["ada", "grace"])]
        async with open_agent("store", model="ollama/able", tools=[coding_tools()], policy=policy) as agent:
            workspace = await agent.workspace("shop", root=folder)
            await (await workspace.conversation("ticket")).prompt("write it")

    fake.answers = [WRITE]
    asyncio.run(escalate())
    assert 'Who may decide: "ada", "grace"' in run("pending", "--store", "store").stdout
    result = chat("y\nbob\ny\ngrace\n", "--store", "store", "--workspace", "shop", "--conversation", "ticket")
    assert (result.exit_code, (folder / "notes.txt").exists()) == (0, True), result.stderr
    assert "'bob' may not decide" in result.stderr


def test_a_servers_words_are_kept_and_the_remedy_names_a_flag(fake):
    class Refusing(Scripted):
        def chat(self, request):
            self.reply({"error": "embedder=None does not support tools"}, status=400)

    fake.RequestHandlerClass = Refusing
    error = chat("one\n").stderr.splitlines()[-1]
    assert "embedder=None does not support tools" in error
    assert "offer none (--no-tools)" in error


def test_tools_are_offered_only_where_they_are_wanted_and_can_be_used(fake):
    result = chat("one\n/model ollama/plain\ntwo\n/model nonsense\nthree\n")
    chat("four\n", "--no-tools")
    offers = [(request["model"], "tools" in request) for request in fake.chats]
    assert offers == [("able", True), ("plain", False), ("plain", False), ("able", False)]
    assert (result.exit_code, result.stderr.count("cannot call tools")) == (2, 1)


def test_skills_templates_help_and_compact(fake, folder):
    (skill := folder / ".agents/skills/haiku").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\ndescription: Answer in verse\n---\nCount syllables.")
    (prompts := folder / ".agents/prompts").mkdir()
    (prompts / "review.md").write_text("Review $1 for $2.")
    fake.answers = ["Long. " * 200, "Fine.", "The gist."]
    result = chat("/haiku on tea\n/review 'a b.py' speed\n/help\n/compact\n/nothing\nlast\n")
    assert "Count syllables." in said(fake.chats[1])[0]
    assert said(fake.chats[1])[1] == "Review a b.py for speed."
    assert all(text in result.stderr for text in ("Answer in verse", "Compacted", "/nothing"))
    assert "The gist." in json.dumps(fake.chats[-1])
    assert "Long." not in json.dumps(fake.chats[-1])


def test_no_file_or_model_can_send_terminal_codes(fake, folder):
    (folder / "trap.txt").write_text("\x1b]0;title\x07 \x9b2J text", encoding="utf-8")
    fake.answers = [calling("read", path="trap.txt"), "\x1b[2JRead."]
    outputs = chat("read it\n").output, run("history").output, run("history", "--markdown").output
    for output in (*outputs, run("sql", "FROM messages").output, run("history", "--json").output):
        assert "title" in output
        assert not set(output) & {"\x1b", "\x07", "\x9b"}


def test_ctrl_c_ends_only_the_run_and_a_killed_run_goes_on_after_a_restart(fake):
    fake.answers = [["Alpha", fake.ended], ["Beta", fake.ended], "Gamma."]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*COMMAND, "chat", "--model", "ollama/able"]
    with subprocess.Popen(command, bufsize=0, **OWN_CONSOLE, **pipes) as process:
        try:
            process.stdin.write(b"one\ntwo\n")
            read_until(process.stdout.fileno(), "Alpha")
            press_ctrl_c(process)
            read_until(process.stdout.fileno(), "Beta")
        finally:
            kill(process.pid)
    assert chat("").stdout == "Gamma.\n"
    assert [row["status"] for row in parsed("sql", "FROM runs ORDER BY started_at")] == [
        "aborted",
        "completed",
    ]


def read_until(descriptor, text):
    seen = b""
    while text.encode() not in seen:
        assert WINDOWS or select.select([descriptor], [], [], 100)[0], seen
        data = os.read(descriptor, 65536)
        assert data, seen
        seen += data
    return seen


@not_on_windows("Python has no pseudo-terminal on Windows.")
def test_in_a_terminal(fake, folder, monkeypatch):
    import pty
    import termios

    monkeypatch.setenv("TERM", "xterm")
    fake.answers = [
        ["Streaming", go_on := threading.Event(), " on."],
        WRITE,
        "Written.",
        ["Hanging", fake.ended],
    ]
    terminal, device = pty.openpty()
    termios.tcsetwinsize(terminal, (40, 120))
    modes = termios.tcgetattr(device)

    def press(keys, until):
        os.write(terminal, keys.encode())
        return read_until(terminal, until)

    command = [*COMMAND, "chat", "--model", "ollama/able", "--confirm"]
    with subprocess.Popen(command, stdin=device, stdout=device, stderr=device) as process:
        try:
            press("", "Ctrl-D")
            press("begin\r", "Streaming")
            press("write notes\r/undo\r", "must wait")
            go_on.set()
            assert b"| two" in press("", "Allow?")
            press("y\r", "Written.")
            press("/help\r", "Alt-Enter")
            press("hang\r", "Hanging")
            press("too late\r/undo\r", "must wait")
            assert b"Not sent: too late" in press("\x03", "Aborted.")
            press("again\r", "Nine days.")
            os.write(terminal, b"\x04")
            assert process.wait() == 0
            assert termios.tcgetattr(device) == modes
        finally:
            go_on.set()
            process.kill()
            os.close(terminal)
            os.close(device)
    assert said(fake.chats[-1]) == ["begin", "write notes", "hang", "again"]
    assert (folder / "notes.txt").exists()
