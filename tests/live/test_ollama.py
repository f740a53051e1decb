"""A real Ollama and a real model. The prompts are tiny, because the model may be reading on two cores."""

import os
import subprocess
import sys

import pytest

from agents_kit import Allow, open_agent, tool
from providers_kit import RequestOptions
from tests.support.ollama import SOURCES

pytestmark = pytest.mark.live

ASK_AFTER_RESTART = """
import asyncio, sys
from agents_kit import open_agent

async def main(store, model):
    async with open_agent(store, model=model) as agent:
        chat = await (await agent.workspace("office")).conversation("visitor")
        reply = await chat.prompt("What is the door code? Answer briefly.")
        print(reply.citations[0].source_id, reply.output)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
def model(ollama, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", ollama.url)
    return f"ollama/{ollama.model}"


@pytest.fixture
def office(tmp_path):
    folder = tmp_path / "office"
    folder.mkdir()
    (folder / "door.md").write_text("The door code is 4817.\n")
    (folder / "lunch.txt").write_text("Lunch is served at noon.\n")
    return folder


def python(*arguments, **variables):
    command = [sys.executable, *arguments]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


async def test_the_model_calls_a_tool_and_uses_its_result(model, tmp_path):
    asked = []

    def stock(item: str) -> str:
        """Count an item in stock."""
        asked.append(item)
        return "7351 in stock"

    async with open_agent(tmp_path / "store", model=model, tools=[stock]) as agent:
        chat = await (await agent.workspace("shop")).conversation("count")
        reply = await chat.prompt("How many bolts are in stock?")
    assert "bolt" in asked[0].lower()
    assert "7351" in reply.output.replace(",", "")


async def test_the_readme_agent_goes_on_after_a_compaction(model, tmp_path):
    refunds = []

    @tool(approval=True)
    def refund(order_id: str) -> str:
        """Refund an order."""
        refunds.append(order_id)
        return f"Refunded order {order_id}."

    (tmp_path / "refunds.md").write_text("Any order can be refunded for 30 days.")
    options = RequestOptions(temperature=0, max_output_tokens=48)
    async with open_agent(tmp_path / "store", model=model, tools=[refund], request_options=options) as agent:
        handbook = await agent.workspace("handbook")
        await handbook.ingest_knowledge(tmp_path / "refunds.md")
        chat = await handbook.conversation("ticket-42")
        reply = await chat.prompt("Refund order 1009.", tool_selection="required")
        while reply.pending:
            await chat.resolve_notification(reply.pending[0].id, Allow())
            reply = await chat.resume()
        assert (refunds[0], reply.citations[0].source_id) == ("1009", "refunds.md")
        await chat.prompt("Thanks.", tool_selection="none")
        assert (await chat.compact()).summary
        assert (await chat.prompt("Say goodbye.", tool_selection="none")).output


async def test_a_new_process_answers_from_text_ingested_before(model, office, tmp_path):
    async with open_agent(tmp_path / "store") as agent:
        await (await agent.workspace("office")).ingest_knowledge(office)
    source, _, answer = python("-c", ASK_AFTER_RESTART, tmp_path / "store", model).stdout.partition(" ")
    assert source == "door.md"
    assert "4817" in answer


def test_ask_starts_its_own_ollama_from_the_cache_and_answers_with_sources(ollama, office, tmp_path):
    arguments = ["ask", office, "What is the door code?", "--store", tmp_path / "store"]
    result = python("-m", "agents_kit", *arguments, **SOURCES)
    answer, _, sources = result.stdout.partition("Sources:")
    assert "4817" in answer
    assert sources.split()[0] == "door.md"
    assert ollama.model in result.stderr
    assert not any(step in result.stderr for step in ("Installing", "Importing", "Downloading SmolLM2"))
