"""`agents-kit pending`, `approve` and `deny`. They record decisions, and run nothing."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Literal

import click

from _kit_core.errors import InvalidInputError, InvalidStateError, NotFoundError
from agents_kit.cli._options import Place, at_place, json_option
from agents_kit.cli._output import line, notice, write_json

if TYPE_CHECKING:
    from agents_kit import Agent, Decision, Interaction, Workspace

_id = click.argument("id")
_by = click.option(
    "--by",
    metavar="NAME",
    default="user",
    show_default=True,
    help="Who decides, for the audit trail. One of the approvers, if the rule names any.",
)


@click.command()
@at_place("store", "folder", "agent")
@json_option
async def pending(place: Place, as_json: bool) -> None:
    """List the approvals and questions that runs and jobs wait for."""
    from agents_kit.cli._messages import details_of

    found = [(item, names) async for item, names, _ in _waiting(place)]
    if as_json:
        write_json([item.model_dump(mode="json") | names for item, names in found])
        return
    if not found:
        notice("Nothing waits for a decision.")
    for number, (item, names) in enumerate(found):
        if number:
            line()
        user = f", for {item.user!r}" if item.user else ""
        line(f"{item.id}  {item.kind} in {_place_of(names)}{user}", style="dim")
        line(item.title, style="bold")
        for detail in details_of(item):
            line(detail)


@click.command()
@_id
@at_place("store", "folder")
@click.option(
    "--remember",
    type=click.Choice(["conversation", "user", "workspace"]),
    help="Also approve this tool's later calls there, with any arguments.",
)
@click.option("--answer", metavar="TEXT", help="The answer to a question: text, or JSON if it has a schema.")
@_by
async def approve(
    place: Place,
    id: str,
    remember: Literal["conversation", "user", "workspace"] | None,
    answer: str | None,
    by: str,
) -> None:
    """Approve a call or a step, or answer a question.

    This only records. The run goes on in its program, a worker or chat.
    """
    from agents_kit import Allow
    from agents_kit.cli._messages import answer_to

    def decision_on(item: Interaction) -> Decision:
        if item.kind == "approval":
            if answer is not None:
                raise InvalidInputError(f"{id} is an approval, not a question.", "Leave out --answer.")
            return Allow(remember=remember)
        if answer is None or remember:
            raise InvalidInputError(f"{id} is a question.", "Give --answer, without --remember.")
        return answer_to(item, answer)

    await _record(place, id, decision_on, by)


@click.command()
@_id
@at_place("store", "folder")
@click.option("--reason", metavar="TEXT", help="What the model is told.")
@_by
async def deny(place: Place, id: str, reason: str | None, by: str) -> None:
    """Refuse a call or a step, or decline a question.

    This only records. The run goes on in its program, a worker or chat.
    """
    from agents_kit import Deny

    await _record(place, id, lambda _: Deny(reason=reason), by)


async def _waiting(place: Place) -> AsyncGenerator[tuple[Interaction, dict[str, str], Agent]]:
    """Each interaction, with the names of where it waits, and its agent."""
    from agents_kit._store.documents import report_damage
    from agents_kit.cli._opening import connect, each_agent

    async with await connect(place) as store, aclosing(each_agent(store, place)) as agents:
        async for info, agent in agents:
            for item in await agent.pending():
                try:
                    names = await _names_of(item, await agent.get_workspace(item.workspace_id))
                except NotFoundError:
                    continue  # It was deleted meanwhile.
                except InvalidStateError as error:
                    report_damage(item.conversation_id, error)
                    continue
                yield item, {"agent": info.name, **names}, agent


async def _names_of(item: Interaction, workspace: Workspace) -> dict[str, str]:
    """A job stands in for the conversation of its step, as it does in the ids of the interaction."""
    from agents_kit._api.handle import journal_of

    names = {"workspace": (await workspace.info()).name}
    if item.job_id:
        return names | dict.fromkeys(("conversation", "job"), (await workspace.get_job(item.job_id)).name)
    chat = await workspace.get_conversation(item.conversation_id)
    names["conversation"] = (await chat.info()).name
    if waiter := await journal_of(chat).belongings.job_of(item.run_id):
        with suppress(NotFoundError, InvalidStateError):  # The run can be decided without its job.
            names["job"] = (await workspace.get_job(waiter[0])).name
    return names


def _place_of(names: dict[str, str]) -> str:
    last = f"job {names['job']}" if "job" in names else names["conversation"]
    return f"{names['agent']} / {names['workspace']} / {last}"


async def _record(place: Place, id: str, decision_on: Callable[[Interaction], Decision], by: str) -> None:
    from agents_kit.cli._job_showing import GOES_ON

    async with aclosing(_waiting(place)) as waiting:
        async for item, names, agent in waiting:
            if item.id == id:
                decision = decision_on(item)
                await agent.decide(item, decision, by=by)
                verb = {"allow": "Approved", "submit": "Answered"}.get(decision.type, "Denied")
                line(f"{verb}: {item.title}")
                resumed = f"Nothing has run. It goes on when {names['conversation']} is resumed."
                notice(GOES_ON if "job" in names else resumed)
                return
    raise NotFoundError(
        f"Nothing pending has the id {id!r:.80}; it may be decided.", "See agents-kit pending."
    )
