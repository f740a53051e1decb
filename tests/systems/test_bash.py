"""`bash` where there is no sandbox, and which bash is taken on Windows."""

import os
import sys

import pytest

from agents_kit.tools import coding_tools
from agents_kit.tools.coding._bash import bashes_for_windows
from tests.support.systems import WINDOWS, only_on_windows
from tests.tools.conftest import drive as drive
from tests.tools.conftest import root as root
from tests.tools.harness import make_files

HAS_BASH = not WINDOWS or any(bashes_for_windows(os.environ))


@pytest.mark.skipif(sys.platform == "linux", reason="Linux has a sandbox.")
async def test_without_full_access_nothing_runs(drive, root):
    assert 'sandbox="full_access"' in await (await drive()).refusal("bash", command=": > ran")
    assert not (root / "ran").exists()


@pytest.mark.skipif(not HAS_BASH, reason="No bash for Windows is installed.")
async def test_a_command_reaches_bash_as_it_is(drive):
    shell = await drive(sandbox="full_access")
    command = r"""printf '%s|' 'a\\b' "q\"r" '*' é中 %PATH% '{a,b}' "$AGENTS_KIT_COMMAND" """ + "\nexit 3"
    # Under Wine, bash first prints a warning.
    assert (await shell.refusal("bash", command=command)).endswith(
        r'a\\b|q"r|*|é中|%PATH%|{a,b}||' + "\n[Exit code 3.]"
    )


@only_on_windows("Other systems come with a shell.")
async def test_without_a_bash_the_way_to_get_one_is_named(drive, root, monkeypatch):
    shell = await drive(sandbox="full_access")
    for name in ("PATH", "PROGRAMFILES", "LOCALAPPDATA"):
        monkeypatch.setenv(name, str(root))
    assert "Git for Windows" in await shell.refusal("bash", command="echo hi")


def test_the_model_is_told_when_its_shell_is_on_windows():
    [bash] = [tool for tool in coding_tools() if tool.name == "bash"]
    assert ("Windows" in bash.spec.description) == WINDOWS


def test_the_bash_of_git_comes_first_and_that_of_wsl_never(tmp_path):
    names = ["System32/bash.exe", "msys/bash.exe", "msys/msys-2.0.dll", "Git/cmd/git.exe", "Git/bin/bash.exe"]
    make_files(tmp_path, dict.fromkeys([*names, "Git/usr/bin/msys-2.0.dll"], ""))
    path = ";".join(str(tmp_path / folder) for folder in ("System32", "msys", "Git/cmd"))
    assert list(bashes_for_windows({"PATH": path})) == [tmp_path / names[-1], tmp_path / names[1]]
    assert list(bashes_for_windows({"PROGRAMFILES": str(tmp_path)})) == [tmp_path / names[-1]]
