"""ECMAScript patterns in the schemas of tools, outputs and questions."""

import json

import pytest

from agents_kit import InvalidInputError, Submit, ToolContext, open_agent, tool
from agents_kit.tools import Tool, ToolResult
from providers_kit import ToolSpec
from providers_kit.testing import ScriptedModel

WORDS = r"^[\p{L}\p{N} ]+$"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def field(pattern):
    return {"type": "object", "properties": {"v": {"type": "string", "pattern": pattern}}}


def taking(schema):
    async def run(arguments, context):
        return ToolResult()

    return Tool(spec=ToolSpec(name="take", description="Take.", parameters=schema), run=run)


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (WORDS, "Zoë 東京 3", "a;b"),
        (r"^\p{Script=Greek}+$", "αβ", "ab"),
        (r"^(?<year>\d{4})\-\k<year>$", "2026-2026", "2026-2027"),
        (r"^[\p{L}\_\-]+$", "é_-", "p{L}"),
        (r"^[\w-\.]+@x$", "a-b.c@x", "a b@x"),
        (r"^\u{1F600}[^]$", "😀\n", "u\n"),
        (r"(?<=^a+)b", "aab", "cb"),
        (r"^(?P<word>\w+)$", "Zoë", "a b"),
    ],
)
async def test_arguments_are_held_to_a_pattern(drive, pattern, good, bad):
    driver = await drive([taking(field(pattern))])
    await driver.output("take", v=good)
    assert "does not match" in await driver.refusal("take", v=bad)


@pytest.mark.parametrize(
    "rule",
    [
        {"pattern": r"^\p{L}+\z"},
        {"pattern": "^[[:alpha:]]+$"},
        {"not": {"pattern": r"\Q.\E"}},
    ],
)
async def test_a_pattern_of_another_dialect_is_left_to_the_tool(drive, rule):
    driver = await drive([taking({"type": "object", "required": ["v"], "properties": {"v": rule}})])
    await driver.output("take", v="word")
    assert "required" in await driver.refusal("take")


async def test_property_names_are_matched_also_where_a_subschema_names_its_draft(drive):
    counts = {
        "$schema": DRAFT_7,
        "properties": {"_": {"$ref": "#"}},
        "patternProperties": {r"^\p{Lu}": {"type": "integer"}},
        "additionalProperties": False,
    }
    driver = await drive([taking({"type": "object", **counts})])
    await driver.output("take", Ä=1, _={"Ö": 2})
    assert "integer" in await driver.refusal("take", _={"Ö": "x"})
    assert "'ä' was unexpected" in await driver.refusal("take", ä=1)


async def test_unevaluated_properties_do_not_refuse_every_call(drive):
    schema = {"unevaluatedProperties": False, "patternProperties": {r"^\p{Lu}": {"type": "integer"}}}
    driver = await drive([taking({"type": "object", **schema})])
    await driver.output("take", Ä=1)
    assert "integer" in await driver.refusal("take", Ä="x")


async def test_an_output_is_held_to_a_pattern(tmp_path):
    model = ScriptedModel(json.dumps({"v": "a;b"}), json.dumps({"v": "Zoë"}))
    async with open_agent(tmp_path, model="scripted", provider=model, embedder=None) as agent:
        chat = await (await agent.workspace("w")).conversation("c")
        assert (await chat.prompt("Name?", output_type=field(WORDS))).structured == {"v": "Zoë"}
        with pytest.raises(InvalidInputError, match="regex"):
            await chat.prompt("Name?", output_type=field("("))


async def test_an_answer_is_held_to_a_pattern(drive):
    @tool(idempotent=True)
    async def greet(context: ToolContext) -> str:
        """Greet."""
        return await context.ask("Name?", {"type": "string", "pattern": WORDS})

    answers = iter(["Zoë", "a;b"])
    driver = await drive([greet], options={"approver": lambda _: Submit(next(answers))})
    assert await driver.output("greet") == "Zoë"
    with pytest.raises(InvalidInputError, match="does not match"):
        await driver.use("greet")
