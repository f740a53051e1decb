"""mypy and pyright check this file. Each ignored error must be there, or they report the comment."""

# pyright: reportUnnecessaryTypeIgnoreComment=true

from typing import assert_type

from pydantic import BaseModel

import agents_kit
from agents_kit import PromptResponse, Skill, load_skills
from agents_kit.events import Event
from agents_kit.sync import Agent, Conversation, Run, block_on, open_agent


class Verdict(BaseModel):
    fair: bool


def usual() -> None:
    with open_agent("./support", model="local", prompt_limit=8) as agent:
        assert_type(agent, Agent)
        assert_type(agent.aio, agents_kit.Agent)
        chat = agent.workspace("shop", root=".").conversation("ticket")
        assert_type(chat.fork(), Conversation)
        assert_type(chat.prompt("Hello.", timeout=5).output, str)
        assert_type(chat.prompt("Fair?", output_type=Verdict), PromptResponse[Verdict])
        assert_type(chat.start("Fair?", output_type=Verdict), Run[Verdict])
        assert_type(next(chat.prompt_stream("Hello.")), Event)
        assert_type(block_on(load_skills("./skills")), dict[str, Skill])


async def mistakes(chat: Conversation) -> None:
    await chat.prompt("Hello.")  # type: ignore[misc]
    chat.prompt("Hello.", timeout="soon")  # type: ignore[call-overload]
    chat.promt("Hello.")  # type: ignore[attr-defined]
