"""The conformance suite of a runtime."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Protocol

from _kit_core.conformance import raises
from _kit_core.errors import AbortedError, IntegrationError
from agents_kit._api.conversation import Conversation
from agents_kit._api.open import Opening
from agents_kit._values.decisions import Allow, Deny
from agents_kit._values.knowledge import KnowledgeSource
from agents_kit.events import RunEnd, TextDelta
from providers_kit import AssistantMessage, ToolMessage

_PATIENCE = 60


class RuntimeRig(Protocol):
    """A runtime over a scripted model. Each `will_` method adds one reply to the script."""

    heard: list[str]
    """Each request that the model got, as text."""

    def open(self, location: Path, **settings: Any) -> Opening:
        """Call `open_agent` for this runtime, with a tool that runs shell commands."""

    def will_say(self, text: str) -> None:
        """Answer, and report some usage."""

    def will_run(self, *commands: str) -> None:
        """Call for these shell commands in one reply."""

    def will_stall(self, text: str) -> None:
        """Send this text and never finish."""

    def will_refuse(self) -> None:
        """Fail in a way that is not retried."""


class RuntimeConformance:
    """Subclass this as a test class, and supply the fixture `rig`, a `RuntimeRig`."""

    async def test_a_reply_is_streamed_and_stored(self, rig: RuntimeRig, tmp_path: Path) -> None:
        rig.will_say("Hello there.")
        async with _chat(rig, tmp_path, instructions="Speak like a lighthouse keeper.") as chat:
            events = [event async for event in chat.prompt_stream("Hi.")]
            assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "Hello there."
            assert isinstance(end := events[-1], RunEnd)
            assert (end.response.status, end.response.output) == ("completed", "Hello there.")
            assert end.response.usage.input_tokens > end.response.usage.output_tokens > 0
            assert [message.text for message in await chat.history()] == ["Hi.", "Hello there."]
            assert [note.text async for note in chat.notification_stream(follow=False)] == ["Hello there."]
        assert "lighthouse keeper" in rig.heard[0]

    async def test_a_conversation_goes_on_after_a_restart(self, rig: RuntimeRig, tmp_path: Path) -> None:
        tasks = asyncio.all_tasks()
        for prompt, answer in (("My word is quince.", "Noted down."), ("Which word?", "That one.")):
            rig.will_say(answer)
            async with _chat(rig, tmp_path) as chat:
                assert (await chat.prompt(prompt)).output == answer
                notes = [note.kind async for note in chat.notification_stream(follow=False)]
        assert [rig.heard[-1].count(text) for text in ("quince", "Noted down.")] == [1, 1]
        assert notes == ["message", "message"]
        assert not [task for task in asyncio.all_tasks() - tasks if task.get_name().startswith("agents-kit")]

    async def test_an_approved_command_runs_once_and_a_denied_one_never(
        self, rig: RuntimeRig, tmp_path: Path
    ) -> None:
        rig.will_run("echo x >> approved; echo $((6 * 707))")
        rig.will_run("echo x >> denied")
        rig.will_say("Done.")
        async with _chat(rig, tmp_path) as chat:
            response = await chat.prompt("Work.")
            for name, decision in (("approved", Allow()), ("denied", Deny(reason="Not that."))):
                assert response.status == "waiting"
                assert name in response.pending[0].arguments["command"]
                assert _lines(tmp_path, name) == 0
                await chat.resolve_notification(response.pending[0].id, decision)
                response = await chat.resume() or response
            assert response.output == "Done."
            ran, refused = await _results(chat)
            assert ("4242" in ran.text, ran.is_error, refused.is_error) == (True, False, True)
            assert [entry.decision for entry in await chat.audit()] == [
                "escalate",
                "allow",
                "escalate",
                "deny",
            ]
        assert (_lines(tmp_path, "approved"), _lines(tmp_path, "denied")) == (1, 0)
        assert "4242" in rig.heard[-1]

    async def test_parallel_commands_each_get_one_result(self, rig: RuntimeRig, tmp_path: Path) -> None:
        rig.will_run(*(f"echo x >> {name}" for name in "abc"))
        rig.will_say("Done.")
        async with _chat(rig, tmp_path, approver=lambda _: Allow()) as chat:
            assert (await chat.prompt("Work.")).output == "Done."
            assert [result.is_error for result in await _results(chat)] == [False] * 3
        assert [_lines(tmp_path, name) for name in "abc"] == [1, 1, 1]

    async def test_an_approval_outlives_a_restart_and_is_used_once(
        self, rig: RuntimeRig, tmp_path: Path
    ) -> None:
        rig.will_run("echo x >> approved")
        async with _chat(rig, tmp_path) as chat:
            pending = (await chat.prompt("Work on the quince.")).pending
        # A runtime that lost the call has the model make it again.
        rig.will_run("echo x >> approved")
        rig.will_run("echo x >> approved")
        async with _chat(rig, tmp_path) as chat:
            await chat.resolve_notification(pending[0].id, Allow())
            response = await chat.resume()
            assert response and response.status == "waiting"
        assert _lines(tmp_path, "approved") == 1
        assert rig.heard[-1].count("Work on the quince.") == 1

    async def test_an_abort_keeps_the_partial_text(self, rig: RuntimeRig, tmp_path: Path) -> None:
        rig.will_stall("Half a thought")
        rig.will_say("Again.")
        async with _chat(rig, tmp_path) as chat:
            with raises(AbortedError):
                async for event in chat.prompt_stream("Think of quince."):
                    if isinstance(event, TextDelta):
                        await chat.abort()
            partial = (await chat.history())[-1]
            assert isinstance(partial, AssistantMessage)
            assert (partial.text, partial.incomplete) == ("Half a thought", True)
            assert (await chat.prompt("Go on.")).output == "Again."
        assert rig.heard[-1].count("Think of quince.") == 1

    async def test_an_abort_ends_a_command_whose_outcome_is_then_unknown(
        self, rig: RuntimeRig, tmp_path: Path
    ) -> None:
        # On Windows, bash numbers its processes by itself, and has Windows' number in a file.
        rig.will_run("(cat /proc/$$/winpid 2>/dev/null || echo $$) > pid; echo x >> begun; exec sleep 300")
        rig.will_say("Again.")
        async with _chat(rig, tmp_path, approver=lambda _: Allow()) as chat:
            await chat.start("Work.")
            await _eventually(lambda: _lines(tmp_path, "begun"))
            await chat.abort()
            await _eventually(lambda: not _is_running(tmp_path / "root" / "pid"))
            assert [result.outcome_unknown for result in await _results(chat)] == [True]
            assert (await chat.prompt("Go on.")).output == "Again."
        assert "outcome unknown" in rig.heard[-1]

    async def test_a_waiting_run_can_be_aborted_from_elsewhere(self, rig: RuntimeRig, tmp_path: Path) -> None:
        rig.will_run("echo x >> never")
        rig.will_say("Again.")
        async with _chat(rig, tmp_path) as chat, _chat(rig, tmp_path) as elsewhere:
            assert (await chat.prompt("Work on the quince.")).status == "waiting"
            await elsewhere.abort()
            assert await chat.pending() == []
            assert (await chat.prompt("Go on.")).output == "Again."
        assert _lines(tmp_path, "never") == 0
        assert rig.heard[-1].count("Work on the quince.") == 1

    async def test_a_failed_run_can_be_resumed(self, rig: RuntimeRig, tmp_path: Path) -> None:
        rig.will_refuse()
        rig.will_say("Mended.")
        async with _chat(rig, tmp_path) as chat:
            with raises(IntegrationError):
                await chat.prompt("Think of quince.")
            response = await chat.resume()
            assert response and response.output == "Mended."
        assert rig.heard[-1].count("Think of quince.") == 1

    async def test_passages_and_an_output_type_reach_the_model(self, rig: RuntimeRig, tmp_path: Path) -> None:
        rig.will_say("Thirty, I think.")
        rig.will_say("[30]")
        async with _chat(rig, tmp_path) as chat:
            await chat.add_knowledge([KnowledgeSource(source_id="terms", text="A refund takes thirty days.")])
            response = await chat.prompt("How long does a refund take?", output_type=list[int])
        assert response.structured == [30]
        assert [hit.source_id for hit in response.citations] == ["terms"]
        assert "A refund takes thirty days." in rig.heard[0]

    async def test_the_model_in_use_is_listed(self, rig: RuntimeRig, tmp_path: Path) -> None:
        rig.will_say("Hello.")
        async with rig.open(tmp_path / "state", embedder=None) as agent:
            chat = await (await agent.workspace("rootless")).conversation("chat")
            used = (await chat.prompt("Hi.")).model
            assert used and any(used.endswith(model.selector) for model in await agent.list_models())


@asynccontextmanager
async def _chat(rig: RuntimeRig, folder: Path, **settings: Any) -> AsyncIterator[Conversation]:
    (folder / "root").mkdir(exist_ok=True)
    async with rig.open(folder / "state", embedder=None, **settings) as agent:
        workspace = await agent.workspace("work", root=folder / "root", sandbox="full_access")
        yield await workspace.conversation("chat")


async def _results(chat: Conversation) -> list[ToolMessage]:
    """The tool results of a history, in which each call must have exactly one."""
    history = await chat.history()
    calls = [
        call for message in history if isinstance(message, AssistantMessage) for call in message.tool_calls
    ]
    results = [message for message in history if isinstance(message, ToolMessage)]
    assert [call.id for call in calls] == [result.call_id for result in results]
    return results


def _lines(folder: Path, name: str) -> int:
    path = folder / "root" / name
    return len(path.read_text().splitlines()) if path.exists() else 0


def _is_running(pid_file: Path) -> bool:
    import psutil

    return bool(psutil.pid_exists(int(pid_file.read_text())))


async def _eventually(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(_PATIENCE):
        while not condition():  # noqa: ASYNC110 (a file has no event to await)
            await asyncio.sleep(0.02)
