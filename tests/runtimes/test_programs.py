"""What only one of the real programs does."""

import json
import os
import re
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from _kit_core.process import running
from agents_kit import Allow, Deny, IntegrationError, InvalidConfigError, Price, tool
from agents_kit.tools import Rule
from tests.runtimes.rig import CODEX_TOML, KEY, MODEL, chat_in
from tests.support.waiting import until

pytestmark = pytest.mark.live
codex = pytest.mark.parametrize("runtime", ["codex"])
opencode = pytest.mark.parametrize("runtime", ["opencode"])


@asynccontextmanager
async def serving(rig, *command, **env):
    """A server that the agent did not start, and its address."""
    async with running(command, env=os.environ | rig.env | env, cwd=rig.home, stdin=False) as process:
        while not (
            found := re.search(r"(ws|http)://127\.0\.0\.1:\d+", (await process.stdout.readline()).decode())
        ):
            assert not process.stdout.at_eof()
        yield process, found[0]


@codex
async def test_python_tools_pass_the_gate_and_survive_a_restart(rig, tmp_path):
    refunds = []

    @tool(approval=True)
    def refund(cents: int) -> str:
        """Refund an order."""
        refunds.append(cents)
        return f"Refunded with {KEY}."

    settings = {
        "tools": [refund],
        "policy": [Rule(effect="deny", tool="refund", when=lambda action: action.arguments["cents"] > 99)],
        "embedder": None,
    }
    for cents in (100, 5, 7):
        rig.will_call(("refund", {"cents": cents}))
    rig.will_say("Done.")
    rig.will_call(("refund", {"cents": 9}))
    async with rig.open(tmp_path, **settings) as agent:
        chat = await chat_in(agent)
        await chat.resolve_notification((await chat.prompt("Refund.")).pending[0].id, Allow())
        await chat.resolve_notification((await chat.resume()).pending[0].id, Allow())
    assert refunds == [5]
    async with rig.open(tmp_path, **settings) as agent:
        assert (await (await chat_in(agent)).resume()).output == "Done."
    async with rig.open(tmp_path, **settings, approver=lambda _: Allow()) as agent:
        with pytest.raises(IntegrationError) as caught:  # The script has run out.
            await (await chat_in(agent)).prompt("More.")
    assert refunds == [5, 7, 9]
    assert "denied by policy" in rig.heard[1]
    assert KEY not in "".join(rig.heard) + str(caught.value)
    assert rig.keys == {f"Bearer {KEY}"}


@codex
async def test_a_python_tool_beside_a_command_holds_nothing_up(rig, tmp_path):
    def double(number: int) -> int:
        return 2 * number

    rig.will_call(("exec_command", {"cmd": "sleep 0.5; echo $((6 * 707))"}), ("double", {"number": 21}))
    rig.will_say("Done.")
    async with rig.open(
        tmp_path / "state", tools=[double], embedder=None, approver=lambda _: Allow()
    ) as agent:
        chat = await chat_in(agent, tmp_path / "root", sandbox="full_access")
        await chat.prompt("Work.")
        calls = (await chat.list_runs())[0].tool_calls
    assert sorted(call.result.text.split()[-1] for call in calls) == ["42", "4242"]


@codex
async def test_the_sandbox_holds_until_a_way_out_is_approved(rig, tmp_path):
    patch = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: patched\n+x\n*** End Patch\nEND"
    rig.will_run('touch inside ../outside; echo "key=$OPENAI_API_KEY."')
    rig.will_run(patch)
    rig.will_run("touch ../approved", sandbox_permissions="require_escalated", justification="Needed.")
    rig.will_say("Done.")
    rig.will_run("touch second")
    rig.will_say("Done.")
    async with rig.open(tmp_path / "state", embedder=None) as agent:
        chat = await chat_in(agent, tmp_path / "root")
        await chat.resolve_notification((await chat.prompt("Work.")).pending[0].id, Allow())
        await chat.resume()
        names = [call.call.name for call in (await chat.list_runs())[0].tool_calls]
        info = (await agent.list_workspaces())[0]
        await agent.update_workspace(id=info.id, expected_revision=info.revision, sandbox="read_only")
        await chat.prompt("More.")
    assert names[-2:] == ["apply_patch", "bash"]
    assert {path.name for path in tmp_path.iterdir()} == {"root", "state", "approved"}
    assert {path.name for path in (tmp_path / "root").iterdir()} == {"inside", "patched"}
    assert "key=." in rig.heard[1]
    assert (rig.home / ".codex/config.toml").read_text() == CODEX_TOML


@codex
async def test_a_workspace_without_roots_runs_no_command(rig, tmp_path):
    rig.will_run("echo $((6 * 707))")
    rig.will_say("Done.")
    async with rig.open(tmp_path, embedder=None) as agent:
        await (await chat_in(agent)).prompt("Work.")
    assert "No execution environment" in rig.heard[1]


@codex
async def test_codex_is_attached_to_and_uses_its_own_default_model(rig, tmp_path):
    own = f'model = "own"\nmodel_provider = "own"\n{CODEX_TOML}[model_providers.own]\nname = "own"\n'
    (rig.home / ".codex/config.toml").write_text(f'{own}base_url = "{rig.url}/v1"\n')
    (rig.home / "token").write_text("a-token-for-tests")
    login = ("--ws-auth", "capability-token", "--ws-token-file", str(rig.home / "token"))
    async with serving(rig, "codex", "app-server", "--listen", "ws://127.0.0.1:0", *login) as (process, url):
        for answer in ("First.", "Second."):
            rig.will_say(answer)
            config = rig.config(url=url, token="a-token-for-tests")
            async with rig.open(tmp_path, runtime=config, model=None, embedder=None) as agent:
                response = await (await chat_in(agent)).prompt("Hi.")
            assert (response.output, response.model) == (answer, "own")
        rig.will_run("touch never")
        rig.will_say("Third.")
        settings = {"runtime": config, "model": None, "embedder": None}
        async with (
            rig.open(tmp_path / "new", **settings) as one,
            rig.open(tmp_path / "new", **settings) as two,
        ):
            here, there = [
                await chat_in(agent, tmp_path / "root", sandbox="full_access") for agent in (one, two)
            ]
            assert (await here.prompt("Work.")).status == "waiting"
            await there.abort()
            assert (await there.prompt("Go on.")).output == "Third."
        assert process.returncode is None
    assert not (tmp_path / "root/never").exists()
    assert "First." in rig.heard[1]


@codex
async def test_codex_is_attached_to_over_a_unix_socket(rig, tmp_path):
    rig.will_say("Hello.")
    with tempfile.TemporaryDirectory(dir=rig.home) as folder:
        socket = Path(folder, "socket")
        command = ("codex", "app-server", "--listen", f"unix://{socket}")
        async with running(command, env=os.environ | rig.env, cwd=rig.home, stdin=False):
            await until(socket.exists)
            async with rig.open(tmp_path, runtime=rig.config(url=f"unix://{socket}"), embedder=None) as agent:
                assert (await (await chat_in(agent)).prompt("Hi.")).output == "Hello."


@opencode
async def test_opencode_is_attached_to_and_both_sides_rules_hold(rig, tmp_path):
    own = rig.opencode_settings | {"permission": {"bash": {"*theirs*": "deny"}}}
    env = {"OPENCODE_CONFIG_CONTENT": json.dumps(own), "OPENCODE_SERVER_PASSWORD": "a-password"}
    for name in ("theirs", "ours", "fine"):
        rig.will_run(f"touch {name}")
    rig.will_call(("write", {"filePath": str(tmp_path / "root/written"), "content": "Some plums."}))
    rig.will_call(("read", {"filePath": str(tmp_path / "root/written")}))
    rig.will_say("Done.")
    rule = Rule(effect="deny", tool="bash", when=lambda action: "ours" in action.arguments["command"])
    settings = {"model": None, "embedder": None, "policy": [rule], "tool_approval": "allow"}
    async with serving(rig, "opencode", "serve", "--port", "0", **env) as (process, url):
        async with rig.open(tmp_path / "state", runtime=rig.config(url=url), **settings) as agent:
            with pytest.raises(InvalidConfigError, match="password"):
                await agent.list_models()
        config = rig.config(url=url, password="a-password")
        async with rig.open(tmp_path / "state", runtime=config, **settings) as agent:
            chat = await chat_in(agent, tmp_path / "root", sandbox="full_access")
            assert (await chat.prompt("Work.")).model == "own/own"
            calls = (await chat.list_runs())[0].tool_calls
        assert process.returncode is None
    assert {path.name for path in (tmp_path / "root").iterdir()} == {"fine", "written"}
    assert [call.result.is_error for call in calls] == [True, True, False, False, False]
    assert "Some plums." in calls[-1].result.text


@opencode
async def test_one_denial_rejects_the_commands_beside_it_and_the_turn_goes_on(rig, tmp_path):
    own = rig.home / "CONFIG/opencode/opencode.json"
    own.parent.mkdir(parents=True)
    own.write_text(text := '{"$schema": "https://opencode.ai/config.json", "username": "someone"}')
    rig.will_run("touch a", "touch b")
    rig.will_say("Done.")
    async with rig.open(
        tmp_path / "state", embedder=None, approver=lambda _: Deny(reason="Not now.")
    ) as agent:
        chat = await chat_in(agent, tmp_path / "root", sandbox="full_access")
        assert (await chat.prompt("Work.")).output == "Done."
        assert [call.result.is_error for call in (await chat.list_runs())[0].tool_calls] == [True, True]
    assert list((tmp_path / "root").iterdir()) == []
    assert "Not now." in rig.heard[-1]
    assert own.read_text() == text


@pytest.mark.parametrize("runtime", ["codex", "opencode"])
async def test_the_calls_of_a_program_are_priced_and_counted(rig, tmp_path):
    rig.will_say("Hello.")
    prices = {MODEL: Price(input=1_000_000, output=1_000_000)}
    async with rig.open(tmp_path, embedder=None, prices=prices) as agent:
        usage = (await (await chat_in(agent)).prompt("Hi.")).usage
        [info] = await agent.list_workspaces()
        assert 0 < usage.total_tokens == usage.cost == (await (await agent.workspace(info.name)).spend()).cost
