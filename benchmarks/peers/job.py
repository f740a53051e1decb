"""What the harness, the server and the measured processes agree on. It imports next to nothing."""

from types import SimpleNamespace

MODEL = "scripted"
LIMIT = 100_000
"""Stands for no limit, wherever an SDK bounds steps or prompts."""
WORD = "word "


class Job(SimpleNamespace):
    """The orders of one process: `folder`, `task`, its sizes, and how to run it."""

    @property
    def database(self):
        return f"{self.folder}/state.db"


def prompt(name, steps, words=1, *, paced=False):
    """The text that has the server ask for `steps` tool calls and then answer in `words` deltas."""
    return f"script:{name}:{steps}:{words}:{int(paced)}"


def result_of(number):
    return f"found-{number}"


def make_tool(kind):
    async def look_up(number: int) -> str:
        """Look up a number."""
        return result_of(number)

    if kind == "async":
        return look_up

    def look_up(number: int) -> str:
        """Look up a number."""
        return result_of(number)

    return look_up
