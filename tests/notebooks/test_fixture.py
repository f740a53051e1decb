import pytest

USER_TESTS = '''
from providers_kit.testing import ScriptedModel, call

pytest_plugins = ["agents_kit.testing.fixtures"]
agents = []


def add(a: int, b: int) -> int:
    """Add."""
    return a + b


async def test_played(scripted_agent):
    model = ScriptedModel(call("add", a=1, b=2), "Three.")
    agents.append(await scripted_agent(model, tools=[add]))
    chat = await (await agents[0].workspace("w")).conversation("c")
    assert (await chat.prompt("Add.")).output == "Three."
    assert model.requests[-1].messages[-1].text == "3"


async def test_not_played(scripted_agent):
    assert agents[0].state == "terminated"
    assert await (await scripted_agent("Never said.")).list_workspaces() == []
'''


def test_users_get_a_fresh_agent_whose_script_is_checked(tmp_path, capsys, monkeypatch):
    (tmp_path / "test_users_own.py").write_text(USER_TESTS)
    monkeypatch.chdir(tmp_path)
    options = "-q --disable-plugin-autoload -p asyncio --asyncio-mode=auto --import-mode=importlib -s"
    pytest.main(
        [
            *options.split(),
            "--assert=plain",
            "-o",
            "asyncio_default_fixture_loop_scope=function",
            f"--basetemp={tmp_path / 'temp'}",
        ]
    )
    report = capsys.readouterr().out
    assert "2 passed" in report and "1 error" in report, report
    assert "1 steps were not played" in report
