"""Drives tools as a model would, through a real agent."""

import os
from pathlib import Path

from providers_kit import ToolMessage, UserMessage
from providers_kit.testing import ScriptedModel, call


class Driver:
    """Each prompt is a key for a list of calls that the model then makes in one reply."""

    def __init__(self):
        self.model = ScriptedModel.from_function(self._answer, context_window=10**7)
        self.agent = self.workspace = self.chat = None
        self._calls = {}
        self._results = {}

    async def use(self, tool_name, /, **arguments):
        [result] = await self.use_all(call(tool_name, **arguments))
        return result

    async def use_all(self, *calls, chat=None):
        key = str(len(self._calls))
        self._calls[key] = list(calls)
        await (chat or self.chat).prompt(key)
        return self._results[key]

    async def output(self, tool_name, /, **arguments):
        result = await self.use(tool_name, **arguments)
        assert not result.is_error, result.text
        return result.text

    async def refusal(self, tool_name, /, **arguments):
        result = await self.use(tool_name, **arguments)
        assert result.is_error, result.text
        return result.text

    def _answer(self, request):
        start = max(
            index for index, message in enumerate(request.messages) if isinstance(message, UserMessage)
        )
        key = request.messages[start].text
        self._results[key] = [each for each in request.messages[start:] if isinstance(each, ToolMessage)]
        return "Done." if self._results[key] else self._calls[key]


def make_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def unique_sleep():
    """A command that `processes` can tell from every other on the machine."""
    return f"sleep 300.{int.from_bytes(os.urandom(6))}"


def processes(command):
    """The live processes whose whole command line is `command`."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if path.read_bytes() == command.replace(" ", "\0").encode() + b"\0":
                found.append(int(path.parent.name))
        except OSError:
            continue
    return found
