"""The support example's chat page in Chromium, with a stand-in for Ollama."""

import asyncio
import shutil
import socket
from contextlib import suppress

import httpx
import pytest
from playwright.async_api import async_playwright, expect

from providers_kit import AssistantMessage, ToolCall
from tests.providers.server import Server
from tests.providers.vendors import says
from tests.release.examples import serving
from tests.support.waiting import until

pytestmark = pytest.mark.live

CHROMIUM = shutil.which("chromium")
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
ANSWER = "Your <b>order</b> ships on Friday."


@pytest.fixture
def second_half(monkeypatch):
    """While this is clear, the model stops after the first half of `ANSWER`."""
    go_on, write = asyncio.Event(), Server._write

    async def write_in_halves(server, writer, answer):
        if not isinstance(answer.body, bytes) or b"Friday" not in answer.body:
            await write(server, writer, answer)
            return
        first, _, rest = answer.body.partition(b"\n")
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b\n" % (len(answer.body), first))
        await go_on.wait()
        writer.write(rest)

    monkeypatch.setattr(Server, "_write", write_in_halves)
    return go_on


async def test_the_page_survives_a_reload_in_mid_answer_and_waits_for_staff(
    example_ollama, second_half, tmp_path
):
    refund = ToolCall(id="1", name="refund", arguments={"order": 1009, "cents": 12000})
    example_ollama.steps += [
        says(ANSWER),
        AssistantMessage(content=(refund,)),
        says("Refunded."),
        says("Anything else?"),
    ]
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{(port := free.getsockname()[1])}"

    async def approvals():
        with suppress(httpx.ConnectError):
            return await staff.get("/approvals")

    async def send(text):
        await expect(page.get_by_role("button", name="Send")).to_be_visible()
        await page.get_by_label("Message").fill(text)
        await page.keyboard.press("Enter")

    expect.set_options(timeout=60_000)
    async with (
        serving("-m", "uvicorn", "support.app:app", "--port", str(port), "--log-level=warning"),
        httpx.AsyncClient(
            base_url=url, headers={"Authorization": "Bearer acme-staff"}, trust_env=False
        ) as staff,
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE) as browser,
    ):
        await until(approvals)
        page, faults = await browser.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        await page.goto(f"{url}/?user=ann")
        messages = page.locator("article")
        await send("When?")
        half = ANSWER[: len(ANSWER) // 2]
        await expect(messages).to_have_text(["When?", half])
        await page.reload()
        await expect(messages).to_have_text(["When?", half])
        second_half.set()
        await expect(messages).to_have_text(["When?", ANSWER])

        await send("Refund 1009.")
        await expect(messages.last).to_contain_text("waiting")
        [asked] = (await approvals()).json()
        await staff.post(f"/approvals/{asked['id']}", json={"allow": True})
        await expect(messages.last).to_contain_text("doneRefunded.")
        await page.screenshot(path=tmp_path / "chat.png")
        await page.get_by_role("button", name="Regenerate").click()
        await expect(messages).to_have_text(["When?", ANSWER, "Refund 1009.", "Anything else?"])
    assert (faults, len(example_ollama.bodies)) == ([], 4)
