"""The commands that inspect a store, on stores that a program made."""

import asyncio
import json
import os
import subprocess

import pytest

from agents_kit import AgentBuilder, AgentConfig, AgentStorage, KnowledgeSource, ToolContext, open_agent, tool
from agents_kit.tools import delegate_tool
from providers_kit.testing import HashEmbedder, ScriptedModel, call
from storage_kit import LanceStateStoreConfig, StateStore
from tests.cli.helpers import COMMAND, assert_error, parsed, run

READERS = [["search", "x"], ["history"], ["pending"], ["approve", "x"], ["deny", "x"], ["sql", "SELECT 1"]]


@tool(approval=True)
def refund(cents: int) -> str:
    """Refund."""
    return f"Refunded {cents}."


@tool(idempotent=True)
async def count(context: ToolContext) -> str:
    """Ask for a number."""
    return f"Counted {await context.ask('How many?', int) + 1}."


def program(
    store,
    *replies,
    name="support",
    place=("shop", "ticket"),
    prompt="Help.",
    tools=(refund, count),
    user=None,
):
    """Run a prompt, or else resume. Gives the conversation's tool results."""

    async def main():
        model = ScriptedModel(*replies)
        async with open_agent(store, name=name, model="m", provider=model, tools=tools) as agent:
            chat = await (await agent.workspace(place[0])).conversation(place[1], user=user)
            await (chat.prompt(prompt) if prompt else chat.resume())
            return [message.text for message in await chat.history() if message.role == "tool"]

    return asyncio.run(main())


@pytest.fixture(autouse=True)
def store(tmp_path, machine, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "store"


@pytest.fixture
def handbook(tmp_path):
    (folder := tmp_path / "handbook").mkdir()
    (folder / "refunds.md").write_text("Refunds take nine days.")
    (folder / "parcels.md").write_text("Parcels leave on Mondays.")
    return folder


def test_commands_that_read_create_no_store_and_no_agent(store, tmp_path):
    before = set(tmp_path.rglob("*"))
    for command in [*READERS, ["backup", "copy"], ["ingest", "--rebuild"]]:
        assert_error(run(*command, "--store", store), 3, "no store")
        assert_error(run(*command), 3, "--store", "--folder")
    assert set(tmp_path.rglob("*")) == before
    program(store, "Hi.")
    assert_error(run("sql", "SELECT 1", "--store", store, "--agent", "typo"), 3, "support")
    assert_error(run("search", "x", "--store", store, "--workspace", "typo"), 3, "shop")
    assert parsed("sql", "SELECT name FROM workspaces", "--store", store) == [{"name": "shop"}]


def test_history_takes_the_only_conversation_or_lists_the_choices(store, fake):
    program(store, "Hi.")
    assert run("history", "--store", store).stdout == "> Help.\nHi.\n"
    program(store, "Yes?", name="sales")
    program(store, "No.", place=("shop", "other"))
    listed = {(row["agent"], row["name"]): row["id"] for row in parsed("history", "--list", "--store", store)}
    assert_error(run("history", "--json", "--store", store), 2, "other", listed["sales", "ticket"])
    assert_error(run("history", "typo", "--store", store), 3, "other")
    assert_error(run("sql", "SELECT 1", "--store", store), 2, "--agent", "support, sales")
    for choice in ([listed["sales", "ticket"]], ["ticket", "--agent", "sales"]):
        assert parsed("history", *choice, "--store", store)[-1]["content"][0]["text"] == "Yes?"
    assert fake.requests == []


def test_decisions_are_recorded_once_for_any_agent(store, monkeypatch):
    monkeypatch.setenv("AGENTS_KIT_STORE", str(store))
    program(store, call("refund", cents=1))
    program(store, call("refund", cents=2), name="sales")
    first, second = parsed("pending")
    assert (second["agent"], second["conversation"], second["arguments"]) == ("sales", "ticket", {"cents": 2})
    assert "  cents: 2\n" in run("pending").stdout
    assert_error(run("approve", first["id"], "--answer", "1"), 2, "not a question")
    assert run("approve", first["id"], "--remember", "workspace").exit_code == 0
    assert run("deny", second["id"], "--reason", "Too much.").exit_code == 0
    assert_error(run("deny", first["id"]), 3, "decided")
    assert parsed("pending") == []
    assert program(store, call("refund", cents=3), "Done.", prompt=None) == ["Refunded 1.", "Refunded 3."]
    assert "Too much." in program(store, "Sorry.", name="sales", prompt=None)[0]


def test_listings_name_the_user(store):
    program(store, call("refund", cents=1), user="ann")
    assert "shop / ticket, for 'ann'\n" in run("pending", "--store", store).stdout
    assert [row["user"] for row in parsed("history", "--list", "--store", store)] == ["ann"]


def test_a_question_takes_an_answer_that_meets_its_schema(store):
    program(store, call("count"))
    approve = ["approve", parsed("pending", "--store", store)[0]["id"], "--store", store]
    assert_error(run(*approve), 2, "--answer")
    assert_error(run(*approve, "--answer", "many"), 2, "schema")
    assert run(*approve, "--answer", "41").exit_code == 0
    assert program(store, "Done.", prompt=None) == ["Counted 42."]


def test_a_delegates_approval_is_listed_once_and_reaches_it(store):
    tools = [delegate_tool(name="clerk", instructions="Refund.", tools=[refund])]
    program(store, call("clerk", task="Refund it."), call("refund", cents=5), tools=tools)
    [item] = parsed("pending", "--store", store)
    assert run("approve", item["id"], "--store", store).exit_code == 0
    assert program(store, "Paid.", "Done.", prompt=None, tools=tools) == ["Paid."]
    assert "Done." in run("history", "--store", store).stdout


def test_sql_gives_plain_json_or_tab_separated_lines(store):
    program(store, "Hi.")
    query = "SELECT sum(1) a, 1.5 b, 'nan'::DOUBLE c, DATE '2026-01-02' d, [true] e, max(output) f FROM runs"
    row = {"a": 1, "b": 1.5, "c": None, "d": "2026-01-02", "e": [True], "f": "Hi."}
    assert parsed("sql", query, "--store", store) == [row]
    assert (
        run("sql", query, "--store", store).stdout == "a\tb\tc\td\te\tf\n1\t1.5\t\t2026-01-02\t[true]\tHi.\n"
    )
    assert_error(run("sql", "SELECT nothing FROM runs", "--json", "--store", store), 2, "nothing")


def test_a_closed_pipe_is_no_traceback(store):
    program(store, "Hi.")
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*COMMAND, "history", "--store", store], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert result.stderr == b""


def test_ingest_search_and_ask_share_a_folders_store_and_embedder(handbook, fake, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", fake.url)
    fake.models["able"] = ["completion"]
    assert len(parsed("ingest", handbook, "--embedder", "ollama/embed")["added"]) == 2
    assert "2 unchanged" in run("ask", handbook, "Refunds?", "--model", "ollama/able").stderr
    assert parsed("search", "parcels", "--folder", handbook)[0]["source_id"] == "parcels.md"
    assert fake.embedded[-1] == "parcels"
    monkeypatch.chdir(handbook)
    assert "> Refunds?" in run("history").stdout
    (handbook / "parcels.md").rename(handbook / "parcels.pdf")
    result = run("ingest", ".", "--json")
    assert (result.exit_code, json.loads(result.stdout)["removed"]) == (1, ["parcels.md"])


def test_ingest_takes_an_encoding(tmp_path):
    (folder := tmp_path / "people").mkdir()
    (folder / "names.txt").write_bytes("Åsa Malmö".encode("cp1252"))
    assert not parsed("ingest", folder, "--embedder", "none", "--encoding", "cp1252")["warnings"]
    assert parsed("search", "Åsa", "--folder", folder)[0]["text"] == "Åsa Malmö"


def test_a_folder_does_not_replace_another_folders_knowledge(store, handbook, tmp_path):
    (other := tmp_path / "other").mkdir()
    (other / "terms.txt").write_text("Refunds are never given.")
    for folder in (handbook, other):
        assert parsed("ingest", folder, "--store", store, "--embedder", "none")["removed"] == []
    assert_error(run("search", "refunds", "--store", store), 2, "--workspace", "handbook-", "other-")
    assert "1. terms.txt" in run("search", "refunds", "--store", store, "--folder", other).stdout


def test_an_index_made_with_a_programs_own_embedder_is_searched_by_words(store):
    async def ingest():
        async with open_agent(store, embedder=HashEmbedder()) as agent:
            await agent.ingest_knowledge(KnowledgeSource(source_id="tea", text="Tea is hot."))

    asyncio.run(ingest())
    assert [hit["source_id"] for hit in parsed("search", "tea", "--store", store)] == ["tea"]
    assert_error(run("ingest", "--rebuild", "--store", store), 2, "own embedder", "--embedder")


def test_a_backup_says_how_to_get_its_search_back(store, handbook):
    program(store, "Hi.")
    run("ingest", handbook, "--store", store, "--embedder", "none")
    assert "agents-kit ingest --rebuild --store copy" in run("backup", "copy", "--store", store).stderr
    assert_error(run("backup", "copy", "--store", store), 2, "empty folder")
    assert "Hi." in run("history", "--store", "copy").stdout
    assert_error(run("search", "refunds", "--store", "copy"), 1, "agents-kit ingest --rebuild")
    assert findings("--store", "copy")["index"]["status"] == "fail"
    assert run("ingest", "--rebuild", "--store", "copy").exit_code == 0
    assert (
        parsed("search", "refunds", "--store", "copy", "--workspace", "shop")[0]["source_id"] == "refunds.md"
    )
    assert findings("--store", "copy")["index"]["status"] == "ok"


def test_a_lance_store_opens_too(store):
    async def make():
        async with (
            await StateStore.connect(LanceStateStoreConfig.directory(store)) as state,
            await AgentBuilder.create(AgentConfig(), AgentStorage(state)).build() as agent,
        ):
            await (await agent.workspace("shop")).conversation("ticket")

    asyncio.run(make())
    assert [row["name"] for row in parsed("history", "--list", "--store", store)] == ["ticket"]


@pytest.mark.live
def test_postgres(postgres_server, postgres_url, handbook):
    for command in READERS:
        result = run(*command, "--store", postgres_url)
        assert_error(result, 3, "no store")
        assert postgres_server.password not in result.output
    assert (
        postgres_server.execute("SELECT * FROM pg_tables WHERE tablename ~ 'agents_kit'", postgres_url) == []
    )
    program(postgres_url, call("refund", cents=1))
    where = ["--store", postgres_url]
    assert run("approve", parsed("pending", *where)[0]["id"], *where).exit_code == 0
    run("ingest", handbook, *where, "--embedder", "none", "--knowledge", "index")
    assert parsed("search", "refunds", *where, "--knowledge", "index")[0]["source_id"] == "refunds.md"
    assert_error(run("ingest", handbook, *where, "--embedder", "none"), 2, "--knowledge")
    assert run("backup", "copy", *where).exit_code == 0
    assert program("copy", "Done.", prompt=None) == ["Refunded 1."]


def test_the_index_of_a_postgres_store_is_in_its_database(any_postgres_url, handbook):
    where = ["--store", any_postgres_url]
    assert run("ingest", handbook, *where, "--embedder", "none").exit_code == 0
    assert parsed("search", "refunds", *where)[0]["source_id"] == "refunds.md"
    assert findings(*where)["index"]["status"] == "ok"


def test_a_folder_s_store_may_keep_its_index_in_postgres(any_postgres_url, postgres_server, handbook, store):
    where = ["--store", store, "--knowledge", any_postgres_url]
    assert run("ingest", handbook, *where, "--embedder", "none").exit_code == 0
    assert parsed("search", "refunds", *where)[0]["source_id"] == "refunds.md"
    assert findings(*where)["index"]["status"] == "ok"
    refused = run("search", "refunds", *where[:3], any_postgres_url.replace("s3cret", "wrong"))
    assert_error(refused, 2, "refused us")
    assert "of-the-test-server" not in refused.output


def findings(*options):
    result = run("doctor", "--json", *options)
    found = {finding["check"]: finding for finding in json.loads(result.stdout)}
    assert result.exit_code == any(finding["status"] == "fail" for finding in found.values())
    assert all(finding["remedy"] for finding in found.values() if finding["status"] != "ok")
    return found


def test_doctor_gives_a_remedy_for_each_fault(store, fake, machine, monkeypatch):
    found = findings("--store", store)
    statuses = [found[check]["status"] for check in ("installation", "sandbox", "store", "server ollama")]
    assert statuses == ["ok", "note", "fail", "fail"]
    assert not store.exists()
    monkeypatch.setenv("OLLAMA_HOST", fake.url)
    fake.models |= {"able:latest": ["tools"], "plain": ["completion"]}
    assert run("doctor", "--model", "ollama/able").exit_code == 0
    assert findings("--model", "ollama/plain")["model ollama/plain"]["status"] == "note"
    assert "ollama pull absent" in findings("--model", "ollama/absent")["model ollama/absent"]["remedy"]
    assert set(fake.requests) == {"/api/tags", "/api/show"}
