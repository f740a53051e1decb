"""What a runtime cannot do is refused before any work. No program is started here."""

import pytest

from agents_kit import Hooks, InvalidConfigError, UnsupportedError, WorkspaceContext, open_agent
from agents_kit.config import CodexConfig, CustomLoopLimits, OpenCodeConfig
from agents_kit.tools import Rule, coding_tools
from providers_kit import RequestOptions
from providers_kit.testing import ScriptedModel
from tests.runtimes.rig import chat_in
from tests.support.systems import only_on_windows

CODEX, OPENCODE = CodexConfig(command=["not-installed"]), OpenCodeConfig(command=["not-installed"])
both = pytest.mark.parametrize("config", [CODEX, OPENCODE], ids=["codex", "opencode"])


@pytest.mark.parametrize("name", ["codex", "opencode"])
async def test_settings_are_refused_before_a_store_is_made(tmp_path, name):
    for settings in (
        {"provider": ScriptedModel()},
        {"loop_limits": CustomLoopLimits()},
        {"context_window": 8000},
        {"tool_approval": "deny"},
        {"model": "local"},
        {"hooks": Hooks(before_tool=print)},
        {"policy": [Rule(effect="deny")]},
        {"policy": [Rule(effect="deny", tool="re*")]},
        {"policy": [Rule(effect="deny", model="*")]},
    ):
        with pytest.raises(UnsupportedError):
            await open_agent(tmp_path / "state", runtime=name, **settings)
    assert not (tmp_path / "state").exists()


@both
async def test_calls_are_refused_and_store_nothing(tmp_path, config):
    async with open_agent(tmp_path, runtime=config, embedder=None) as agent:
        chat = await chat_in(agent)
        for attempt in (
            *(chat.compact, chat.undo, chat.fork, chat.checkpoint),
            lambda: chat.steer("Left."),
            lambda: chat.prompt("Hi.", tool_selection="none"),
            lambda: chat.prompt("Hi.", request_options=RequestOptions()),
            lambda: chat.prompt("Hi.", cost_budget=1),
        ):
            with pytest.raises(UnsupportedError):
                await attempt()
        assert await chat.list_runs() == []


@both
async def test_a_sandbox_that_cannot_be_enforced_is_refused(tmp_path, config):
    context = WorkspaceContext(roots=[tmp_path, {"path": tmp_path / "kept", "access": "read_only"}])
    async with open_agent(tmp_path / "state", runtime=config, embedder=None) as agent:
        chat = await (await agent.new_workspace(name="work", context=context)).conversation("chat")
        with pytest.raises(UnsupportedError, match=r"read-only|sandbox"):
            await chat.prompt("Hi.")


@only_on_windows("Elsewhere Codex has a sandbox that needs no set-up.")
async def test_codex_on_windows_works_on_files_only_with_full_access(tmp_path):
    async with open_agent(tmp_path / "state", runtime="codex", embedder=None) as agent:
        chat = await (await agent.workspace("work", root=tmp_path)).conversation("chat")
        with pytest.raises(UnsupportedError, match="full_access"):
            await chat.prompt("Hi.")


@both
async def test_tools_that_cannot_be_offered_are_refused(tmp_path, config):
    async with open_agent(tmp_path, runtime=config, tools=coding_tools(), embedder=None) as agent:
        with pytest.raises(UnsupportedError, match="tool"):
            await (await chat_in(agent)).prompt("Hi.")


@pytest.mark.parametrize(("config", "package"), [(CODEX, "@openai/codex"), (OPENCODE, "opencode-ai")])
async def test_a_missing_program_names_its_install_command(tmp_path, config, package):
    async with open_agent(tmp_path, runtime=config, embedder=None) as agent:
        with pytest.raises(InvalidConfigError, match=f"npm install -g {package}"):
            await (await chat_in(agent)).prompt("Hi.")


async def test_codex_refuses_a_provider_without_the_responses_api(tmp_path):
    with pytest.raises(UnsupportedError, match="Responses API"):
        await open_agent(tmp_path, runtime="codex", model="anthropic/claude")


def test_configs_show_no_credential():
    for config in (
        CodexConfig(token="hunter22", env={"KEY": "hunter22"}),
        OpenCodeConfig(password="hunter22"),
    ):
        assert "hunter22" not in repr(config) + config.model_dump_json()
