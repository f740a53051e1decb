import asyncio
from functools import partial

import pytest

from agents_kit import ToolError, open_agent, tool
from providers_kit.testing import ScriptedModel, call


class Stop(BaseException):
    pass


class UnprintableError(Exception):
    def __str__(self):
        raise TypeError


RAISED = [
    (GeneratorExit, "GeneratorExit"),
    (SystemExit, "SystemExit"),
    (StopIteration, "StopIteration"),
    (StopAsyncIteration, "StopAsyncIteration"),
    (asyncio.CancelledError, "cancelled"),
    (Stop, "Stop"),
    (UnprintableError, "UnprintableError"),
    (lambda: BaseExceptionGroup("all", [SystemExit(1), ExceptionGroup("some", [KeyError("fuse")])]), "fuse"),
    (lambda: ExceptionGroup("all", [ToolError("Not today.")]), "Not today."),
]


def blocking(make):
    raise make()


async def awaiting(make):
    await asyncio.sleep(0)
    raise make()


async def from_a_future():
    await asyncio.to_thread(blocking, GeneratorExit)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        *((partial(function, make), words) for function in (blocking, awaiting) for make, words in RAISED),
        (from_a_future, "GeneratorExit"),
    ],
)
async def test_whatever_a_tool_raises_is_an_error_result(tmp_path, function, words):
    model = ScriptedModel(call("fail"), "Sorry.")
    async with open_agent(
        tmp_path, provider=model, tools=tool(function, name="fail"), embedder=None
    ) as agent:
        chat = await (await agent.workspace("w")).conversation("c")
        assert (await chat.prompt("Go.")).output == "Sorry."
    result = model.requests[-1].messages[-1]
    assert result.is_error
    assert words in result.text
