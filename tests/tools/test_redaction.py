"""Credentials in tool output."""

import pytest

from agents_kit._values.credentials import MARKER, redact
from tests.tools.harness import make_files

# Joined here, so that no scanner takes this file for a leak.
KEY = "sk-" + "proj-" + "Zq7x" * 10
BODY = "Zq7x" * 16
PEM = "\n".join(
    ["-----BEGIN RSA " + "PRIVATE KEY-----", *[BODY] * 5, "Zq7x==", "-----END RSA PRIVATE KEY-----"]
)


@pytest.mark.parametrize(
    "text",
    [
        f"key={KEY}",
        f'{{"log": "line\\n{KEY}"}}',
        f"\x1b[32m{KEY}",
        "ghp_" + "Zq7x" * 9,
        "xoxb-" + "1234-Zq7xZq7x",
        "AIza" + "Zq7x" * 9,
        "aws_secret_access_key = " + "Zq7x" * 10,
        "postgresql://app:Zq7x@db/app",
        "Authorization: Bearer " + "Zq7x" * 6,
        "eyJZq7xZq7x." + "eyJZq7x.Zq7xZq7x",
        PEM,
        PEM[:120],
        PEM.replace("\n", "\\n"),
        "an own Zq7x-secret",
    ],
)
def test_credentials_are_hidden_and_lines_kept(text):
    hidden = redact(text, ["Zq7x-secret"])
    assert "Zq7x" not in hidden
    assert hidden.count("\n") == text.count("\n")
    assert redact(hidden, ()) == hidden


def test_ordinary_code_is_left_alone():
    code = """
    task-123e4567-e89b-12d3-a456-426614174000 sk-learn-compatible-estimators hf_hub_download(api_key=api_key)
    f"postgresql://{user}:{password}@db" http://localhost:8080/a@b f"Bearer {token}" ollama
    if line == "-----BEGIN PRIVATE KEY-----": return parseTheRemainingLines(line)
    """
    assert redact(code, ["ollama", ""]) == code


@pytest.mark.parametrize(
    "unit", ["sk-", "eyJ-", "://a:", "Bearer a", "-----BEGIN PRIVATE KEY-----", "\\neyJ"]
)
def test_repetitive_text_does_not_hang(unit):
    assert redact(unit * (500_000 // len(unit)) + f" {KEY}", ()).endswith(MARKER)


async def test_a_secret_is_hidden_before_output_is_cut(coder, root):
    make_files(root, {"wide": "x" * 29_980 + f" {KEY}", "line": "x" * 480 + f" {KEY} " + "y" * 99, "id": PEM})
    assert "Zq7x" not in await coder.output("read", path="wide")
    assert (await coder.output("read", path="id", offset=3, limit=1)).startswith(MARKER)
    assert "Zq7x" not in await coder.output("grep", pattern="^x|Zq7x")


async def test_a_marker_never_replaces_the_real_value(coder, root):
    make_files(root, {".env": f"KEY={KEY}\nDEBUG=0\n"})
    seen = await coder.output("read", path=".env")
    assert "real secret" in await coder.refusal("write", path=".env", content=seen.replace("0", "1"))
    assert "hides a secret" in await coder.refusal("edit", path=".env", old_string=seen, new_string="")
    await coder.output("edit", path=".env", old_string="DEBUG=0", new_string="DEBUG=1")
    await coder.output("write", path="notes.md", content=f"Keys show as {MARKER}.")
    assert (root / ".env").read_text() == f"KEY={KEY}\nDEBUG=1\n"
