"""Driving a run with its deps and instructions, as whichever specialist has the conversation."""

from dataclasses import replace

from _kit_core.errors import InvalidConfigError
from _kit_core.values import well_formed
from agents_kit._runs.deps import failed, with_deps
from agents_kit._runs.execution import Execution
from agents_kit._runs.runtime import Runtime
from agents_kit._runs.setup import Setup


async def drive(runtime: Runtime, run: Execution) -> None:
    if run.env.config.deps is None:
        await _take_turns(runtime, run, run.setup)
    elif run.parent:  # Deps of its own could wait for ever on a pool that its parent has emptied.
        await _take_turns(runtime, run, replace(run.setup, deps=run.parent.run.setup.deps))
    else:
        async with with_deps(run.env, run.setup.hook_context(run.state.id)) as context:
            await _take_turns(runtime, run, replace(run.setup, deps=context.deps))


async def _take_turns(runtime: Runtime, run: Execution, main: Setup) -> None:
    """The runtime returns when the run rests, or when another agent's turn has come."""
    await run.catch_up()
    while run.holds_lease:
        if run.state.agent:
            run.setup = main.handed_to(run.state.agent)
        else:
            run.setup = main = await _instructed(run, main)
        await runtime.drive(run)


async def _instructed(run: Execution, setup: Setup) -> Setup:
    instructions = run.env.config.instructions
    if setup.settings.instructions is not None or not callable(instructions):
        return setup
    try:
        text = await run.env.threads.call(instructions, setup.hook_context(run.state.id))
    except Exception as error:
        raise failed(run.env, "instructions", error) from error
    if not isinstance(text, str | None):
        raise InvalidConfigError(
            f"The instructions function returned a {type(text).__name__}.", "Return a text, or None."
        )
    return setup.with_settings(instructions=well_formed(text or ""))
