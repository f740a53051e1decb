import pytest

from agents_kit import NotFoundError, PromptTemplate, load_skills, load_templates
from providers_kit.testing import call
from tests.agent.helpers import texts

SKILL = """---
name: refunds
description: Use when: a customer wants <money> back, café included
---
Check forms/a.txt."""


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


async def test_skills_are_listed_in_the_system_prompt_and_read_on_demand(bench, tmp_path):
    write(tmp_path / "skills/shop/refunds/SKILL.md", SKILL)
    write(tmp_path / "skills/shop/refunds/forms/a.txt", "Form A")
    write(
        tmp_path / "skills/manual/SKILL.md",
        "---\ndescription: Mine\ndisable-model-invocation: true\n---\nDo it.",
    )
    write(tmp_path / "skills/broken/SKILL.md", "No front matter.")
    write(tmp_path / "secret.txt", "hidden")
    reads = [
        call("read_skill", name="refunds"),
        call("read_skill", name="refunds", path="forms/a.txt"),
        call("read_skill", name="refunds", path="../../../secret.txt"),
        call("read_skill", name="manual"),
    ]
    b = await bench(reads, "ok", skills=tmp_path / "skills", instructions="Be brief.")
    await (await (await b.agent.workspace("shop", root=tmp_path)).conversation("c")).prompt("go")
    system = b.model.requests[0].system
    assert system.startswith(f"Be brief.\n\nWorking directory: {tmp_path}")
    assert "wants &lt;money&gt; back" in system
    assert not any(word in system for word in ("Check forms", "manual", "broken"))
    assert texts(b.results())[0].startswith("Check forms/a.txt.")
    assert [result.is_error or result.text for result in b.results()[1:]] == ["Form A", True, True]
    assert (
        (await load_skills(tmp_path / "skills"))["manual"].prompt("Now.").endswith("Do it.\n</skill>\n\nNow.")
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
async def test_a_skill_saved_on_windows_reads_the_same(tmp_path, encoding):
    write(tmp_path / "refunds/SKILL.md", SKILL.replace("\n", "\r\n").encode(encoding))
    skill = (await load_skills(tmp_path))["refunds"]
    assert (skill.description[-13:], skill.instructions) == ("café included", "Check forms/a.txt.")


async def test_a_missing_folder_is_an_error(bench, tmp_path):
    with pytest.raises(NotFoundError, match="skills folder"):
        await bench(skills=tmp_path / "nowhere")


async def test_templates_are_read_from_a_folder(tmp_path):
    write(tmp_path / "review.md", "---\ndescription: Review a file\nargument-hint: [file]\n---\nReview $1.")
    write(tmp_path / "plain.md", "Say hello.\nTwice.")
    templates = await load_templates(tmp_path)
    assert (templates["review"].argument_hint, templates["review"].render("a.py")) == (
        "[file]",
        "Review a.py.",
    )
    assert templates["plain"].description == "Say hello."


def test_placeholders():
    template = PromptTemplate(name="t", text="$2|$9|$@|$ARGUMENTS|${@:2}|${@:1:2}|$0")
    assert template.render("$2", "b c", "d") == "b c||$2 b c d|$2 b c d|b c d|$2 b c|$0"
