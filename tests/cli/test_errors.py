"""An error's cause is shown as it is, and only a whole remedy is exchanged for the command line's."""

import ast
from pathlib import Path

import pytest

import agents_kit
from agents_kit.cli._exits import _REMEDIES
from tests.cli.helpers import assert_error, parsed, run

pytestmark = pytest.mark.usefixtures("machine")
NAMES = ["embedder=None.txt", "call rebuild_knowledge().md", "ToolSelection.NONE", "a. See pending()."]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", NAMES)
def test_a_name_that_reads_like_a_remedy_is_quoted_as_it_is(name):
    assert run("ingest", name).stderr == f"Error: The path {name} does not exist. Check it.\n"
    (folder := Path(name)).mkdir()
    result = run("ingest", name, "--embedder", "none")
    assert_error(result, 2, f"{folder.absolute()} has no files to read")
    assert result.stderr.endswith("skipped). Check the path.\n")


@pytest.mark.parametrize("name", NAMES)
def test_doctor_keeps_a_quoted_name_in_the_detail(name):
    report = run("doctor", "--store", name).stdout
    assert f"store: There is no store in {name}.\n      Check the path.\n" in report


def test_the_way_to_rebuild_suits_the_command(fake, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", fake.url)
    Path("tea.txt").write_text("Tea is hot.")
    parsed("ingest", "tea.txt", "--store", "store", "--embedder", "none")
    other = ["--store", "store", "--embedder", "ollama/embed"]
    assert_error(run("search", "tea", *other), 2, "or run agents-kit ingest --rebuild on this store to index")
    assert_error(run("ingest", "tea.txt", *other), 2, "or add --rebuild to index")


def test_each_remedy_that_is_exchanged_is_one_that_the_kits_give():
    """A remedy that is reworded would otherwise reach the terminal in its Python form."""
    files = Path(agents_kit.__file__).parents[1].glob("*_kit/**/*.py")
    trees = (ast.parse(file.read_bytes()) for file in files if file.parent.name != "cli")
    texts = {node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    assert _REMEDIES.keys() - texts == set()
