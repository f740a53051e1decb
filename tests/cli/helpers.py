import json
import sys
import threading

from click.testing import CliRunner

from agents_kit.cli import main
from tests.local.fake_ollama import Handler

COMMAND = [sys.executable, "-m", "agents_kit"]


def run(*arguments, input=None):
    return CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)


def parsed(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def assert_error(result, code, *words):
    [error] = [line for line in result.stderr.splitlines() if not line.startswith("Files: ")]
    assert (result.exit_code, result.stdout) == (code, "")
    assert error.startswith("Error: ")
    assert all(word in error for word in words), error


def calling(name, **arguments):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}}]}


class Scripted(Handler):
    """An answer is a part or a list of parts: text, `calling(...)`, or an event to wait for."""

    def chat(self, request):
        self.server.chats.append(request)
        answer = self.server.answers.pop(0) if self.server.answers else "Nine days."
        self.send_response(200)
        self.end_headers()
        for part in answer if isinstance(answer, list) else [answer]:
            if isinstance(part, threading.Event):
                part.wait()
            else:
                self.send({"message": {"content": part} if isinstance(part, str) else part, "done": False})
        self.send({"message": {"content": ""}, "done": True, "done_reason": "stop"})

    def send(self, chunk):
        self.wfile.write(json.dumps(chunk).encode() + b"\n")
