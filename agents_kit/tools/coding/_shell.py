"""`bash`, `bash_input` and `bash_output`."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import Field

from _kit_core.tasks import wait_for_event
from _kit_core.values import well_formed
from agents_kit._calling.context import ToolContext
from agents_kit._files.reach import Reach
from agents_kit._values.tool_results import ToolError, ToolResult, result_of
from agents_kit.tools._builtin import reach_of, with_notes
from agents_kit.tools.coding._bash import MAX_COMMAND_BYTES, shell_command
from agents_kit.tools.coding._commands import Command, Commands
from agents_kit.tools.coding._reading import Count
from agents_kit.tools.coding._sandbox import sandbox_prefix, sandboxed_environment, unconfined_environment
from providers_kit import Text

DEFAULT_TIMEOUT = 120
_PROGRESS_SECONDS = 0.25
_SETTLE_SECONDS = 0.05
_INPUT_SECONDS = 10

Wait = Annotated[float, Field(ge=0, le=600)]


@dataclass(frozen=True)
class Shell:
    env: Mapping[str, str] = field(repr=False)

    async def bash(
        self,
        ctx: ToolContext,
        command: str,
        timeout: Annotated[float, Field(gt=0)] | None = None,
        background: bool = False,
    ) -> ToolResult:
        """Run a command in a new bash shell, in the working folder. Long output is cut to its end.

        Every process that it starts ends with it, so set background for a server or a watcher.

        Args:
            command: The command line or script.
            timeout: Seconds until it is stopped. By default 120, and no limit in the background.
            background: Return at once, with an id for bash_output and bash_input.
        """
        command = well_formed(command)
        if len(command.encode()) > MAX_COMMAND_BYTES:
            raise ToolError(f"The command passes {MAX_COMMAND_BYTES:,} bytes. Put it in a file and run that.")
        reach = await reach_of(ctx)
        commands = ctx.resource(Commands)
        rules = ctx.workspace.context
        scratch = None if rules.sandbox == "full_access" else await commands.scratch()
        argv, env = await asyncio.to_thread(_launcher, command, self.env, reach, scratch, rules.network)
        job = Command(ctx, command, background=background)
        timeout = timeout or (None if background else DEFAULT_TIMEOUT)
        commands.start(job, argv, env, reach.cwd, timeout)
        try:
            await (job.started.wait() if background else _report_until_ended(ctx, job))
        except BaseException:
            await commands.stop(job)
            raise
        if job.failure:
            raise job.failure
        if background:
            return result_of(f'Started with id "{job.id}". Read it with bash_output.')
        text, was_cut = await _new_output(job)
        if not was_cut:
            commands.forget(job)
        text = with_notes(text, job.status if job.exit_code != 0 else "") or "[No output.]"
        return ToolResult(
            content=(Text(text=text),), is_error=job.exit_code != 0, outcome_unknown=job.exit_code is None
        )


async def bash_output(ctx: ToolContext, id: str, wait: Wait = 1, offset: Count | None = None) -> str:
    """Get the new output and the state of a background command, or page through output that was cut.

    Args:
        id: The id that bash gave.
        wait: The most seconds to wait for new output or for the command to end.
        offset: Show the output from this line on, counted from 1, instead of what is new.
    """
    job = ctx.resource(Commands).get(id)
    if offset is None:
        return await _wait_for_output(job, wait)
    snapshot = await job.snapshot()
    return with_notes(snapshot.page(offset - 1), job.status)


async def bash_input(
    ctx: ToolContext, id: str, input: str = "", close: bool = False, kill: bool = False, wait: Wait = 1
) -> str:
    """Write to the stdin of a background command, or stop it. Returns its new output.

    Args:
        id: The id that bash gave.
        input: Sent as it is, so end a line with a line break.
        close: Close stdin afterwards.
        kill: Stop the command and all its processes.
        wait: The most seconds to wait for an answer.
    """
    commands = ctx.resource(Commands)
    job = commands.get(id)
    if kill:
        await commands.stop(job)
    elif job.rules != ctx.workspace.context:
        raise ToolError("The workspace's limits changed since this command began. Kill it and run it again.")
    else:
        await _send(job, well_formed(input).encode(), close=close)
    return await _wait_for_output(job, wait)


def _launcher(
    command: str, env: Mapping[str, str], reach: Reach, scratch: Path | None, network: bool
) -> tuple[list[str], dict[str, str]]:
    """The command line that runs `command`, and its environment. Without `scratch` it is unconfined."""
    if not reach.cwd.is_dir():
        raise ToolError(f"The working folder {reach.cwd} does not exist. Create it first.")
    if scratch is None:
        return shell_command(command, {**unconfined_environment(), **env})
    prefix = sandbox_prefix(reach, scratch, network=network)
    argv, env = shell_command(command, {**sandboxed_environment(network=network), **env})
    return [*prefix, *argv], env


async def _send(job: Command, data: bytes, *, close: bool) -> None:
    if job.ended.is_set() or job.stdin is None or job.stdin.is_closing():
        raise ToolError(f"The command takes no more input. {job.status}")
    try:
        job.stdin.write(data)
        await asyncio.wait_for(job.stdin.drain(), _INPUT_SECONDS)
    except TimeoutError:
        raise ToolError("The command is not reading. The input stays queued, so do not repeat it.") from None
    except ConnectionError:
        raise ToolError("The command closed its stdin. Check on it with bash_output.") from None
    if close:
        job.stdin.close()


async def _report_until_ended(ctx: ToolContext, job: Command) -> None:
    while not await wait_for_event(job.ended, _PROGRESS_SECONDS):
        if job.changed.is_set():
            job.changed.clear()
            if lines := job.output.freeze(ctx.redact, finished=False, last=2**16)().lines:
                ctx.progress(lines[-1][-500:])


async def _wait_for_output(job: Command, wait: float) -> str:
    if job.output.size == job.bytes_seen and not job.ended.is_set():
        job.changed.clear()
        await wait_for_event(job.changed, wait)
    # Output comes in bursts, often just before the end.
    await wait_for_event(job.ended, min(wait, _SETTLE_SECONDS))
    status = job.status
    text, _ = await _new_output(job)
    return with_notes(text or "[No new output.]", status)


async def _new_output(job: Command) -> tuple[str, bool]:
    """The output since the last look, and whether it was cut. An unfinished line comes again, whole."""
    size = job.output.size
    snapshot = await job.snapshot()
    since, job.bytes_seen = job.lines_seen, size
    job.lines_seen = snapshot.end - (not snapshot.last_is_whole)
    return snapshot.tail(since, job.id)
