"""`grep` and `find`."""

from agents_kit.tools import coding_tools
from tests.tools.harness import make_files

FILES = {
    ".gitignore": "build/\n*.log\n",
    ".git/config": "needle",
    ".github/ci.yml": "needle",
    "build/out.py": "needle",
    "src/app.py": "one\r\nNeedle(\r\nthree\r\nneedle\r\n",
    "src/app.ts": "",
    "src/blob": b"\0needle",
    "src/run.log": "needle",
}


async def test_grep_honours_gitignore_and_its_options(coder, root):
    make_files(root, FILES)
    assert await coder.output("grep", pattern="needle$") == ".github/ci.yml:1:needle\nsrc/app.py:4:needle"
    found = await coder.output(
        "grep", pattern="needle(", literal=True, ignore_case=True, context=1, path="src"
    )
    assert found == "src/app.py-1-one\nsrc/app.py:2:Needle(\nsrc/app.py-3-three"
    first, note = (await coder.output("grep", pattern="e", glob="*.py", limit=1)).split("\n")
    assert first == "src/app.py:1:one"
    assert "more matches" in note
    assert "Invalid regular expression" in await coder.refusal("grep", pattern="(")


async def test_grep_shows_the_match_in_a_long_line(coder, root):
    make_files(root, {"bundle.js": "x" * 100_000 + "needle" + "y" * 100_000})
    found = await coder.output("grep", pattern="needle", path="bundle.js")
    assert "xneedley" in found
    assert len(found) < 600


async def test_find_takes_globs(coder, root):
    make_files(root, FILES)
    assert await coder.output("find", pattern="*.{py,ts,log}") == "src/app.py\nsrc/app.ts"
    assert await coder.output("find", pattern="**/*.py", path="src") == "src/app.py"
    assert "does not exist" in await coder.refusal("find", pattern="*", path="nowhere")


async def test_the_deadline_holds_against_a_catastrophic_pattern(drive, root):
    make_files(root, {"file": "a" * 100 + "!"})
    coder = await drive(coding_tools(search_timeout=0.5))
    assert "deadline" in await coder.refusal("grep", pattern="(a+)+$")


async def test_a_search_of_a_subfolder_obeys_the_ignore_files_above_it(coder, root):
    make_files(root, dict.fromkeys(["a.md", "sub/.env", "sub/b.log", "sub/.git/config"], "needle"))
    make_files(root, {".gitignore": "*.log"})
    assert await coder.output("grep", pattern="needle", path="sub") == "sub/.env:1:needle"
