"""`agents-kit ask`, `ingest` and `search`: indexing files, and questions about them."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from _kit_core.errors import InvalidInputError, NotFoundError
from _kit_core.shell_words import join_words
from agents_kit.cli._console import expand_paths
from agents_kit.cli._exits import FAILED
from agents_kit.cli._options import (
    LOCAL_BUDGET,
    MODEL_HELP,
    Place,
    at_place,
    json_option,
    name_for,
    place_options,
)
from agents_kit.cli._output import notice, write_json

if TYPE_CHECKING:
    from agents_kit import IngestReport


_INSTRUCTIONS = "Answer the question briefly, from the passages. If they do not hold the answer, say so."
_WINDOW_STEP = 2048
_FAILURES_SHOWN = 10

_rebuild = click.option(
    "--rebuild", is_flag=True, help="Index the stored text again, as a backup or another embedder needs."
)


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("question")
@click.option("--model", metavar="M", default="local", show_default=True, help=MODEL_HELP)
@at_place("store", "agent", "knowledge", "embedder")
@click.option("--new", is_flag=True, help="Start a new conversation. The index is kept.")
@_rebuild
@click.option(
    "--budget",
    metavar="TOKENS",
    type=click.IntRange(min=0),
    help=f"How much of the folder's text the model is given.  [default for local: {LOCAL_BUDGET}]",
)
async def ask(place: Place, question: str, model: str, new: bool, rebuild: bool, budget: int | None) -> None:
    """Answer a question from the files in a folder.

    Each folder has a store of its own unless --store names one. A second run indexes only what changed,
    and continues the conversation.
    """
    _check_question(place, question)
    from agents_kit.cli._messages import show_reply
    from agents_kit.cli._opening import numbered_conversation, one_agent
    from agents_kit.config import AgentConfig, CustomAgentConfig
    from providers_kit import Provider

    window = None
    if model == "local":
        budget = LOCAL_BUDGET if budget is None else budget
        window = _small_window(budget, question)
    runtime = CustomAgentConfig(model=model, context_window=window)
    config = AgentConfig(runtime=runtime, instructions=_INSTRUCTIONS)
    provider = Provider.from_env(model=model)
    async with one_agent(place, config, create=True, indexing=True, provider=provider) as agent:
        workspace = await agent.workspace(name_for(place.root), root=place.root)
        if rebuild:
            await workspace.rebuild_knowledge()
        _show_report(await workspace.ingest_knowledge(place.root))
        chat = await numbered_conversation(workspace, "ask", new=new)
        await show_reply(chat.prompt_stream(question, knowledge_budget=budget))


def _check_question(place: Place, question: str) -> None:
    place.require_folder()
    if not any(place.root.iterdir()):
        raise InvalidInputError(f"The folder {place.folder} is empty.", "Name one that holds documents.")
    if not question.strip():
        raise InvalidInputError("The question is blank.", "Give it in quotes after the folder.")


def _small_window(budget: int, question: str) -> int:
    """A window that sheds earlier questions' passages, which a newly started server would read again.

    It grows in steps, because Ollama loads the model anew for each size.
    """
    return math.ceil((2 * budget + len(question) + 1) / _WINDOW_STEP) * _WINDOW_STEP


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(path_type=Path))
@at_place("store", "folder", "agent", "workspace", "knowledge", "embedder")
@click.option("--collection", metavar="NAME", help='[default: "default", or "added" with --add]')
@click.option("--add", is_flag=True, help="Keep the collection's other sources.")
@click.option("--encoding", metavar="NAME", help="That of the text files.  [default: detected]")
@_rebuild
@json_option
async def ingest(
    place: Place,
    paths: tuple[Path, ...],
    collection: str | None,
    add: bool,
    encoding: str | None,
    rebuild: bool,
    as_json: bool,
) -> None:
    """Index files and folders for search, ask and chat.

    The collection then holds exactly these sources; only what changed is embedded. One folder alone goes
    to its own store and workspace, as with ask. The exit code is 1 if a file could not be read.
    """
    paths = expand_paths(paths)
    _check_paths(paths, rebuild=rebuild)
    from agents_kit.cli._opening import ingest_target, one_agent

    if whole_folder := len(paths) == 1 and paths[0].is_dir() and place.folder is None:
        place = replace(place, folder=paths[0])
    async with one_agent(place, create=bool(paths), indexing=True) as agent:
        if rebuild:
            report = await agent.rebuild_knowledge()
        if paths:
            workspace = await ingest_target(agent, place, whole_folder=whole_folder)
            if add:
                report = await workspace.add_knowledge(paths, collection or "added", encoding=encoding)
            else:
                report = await workspace.ingest_knowledge(paths, collection or "default", encoding=encoding)
    _show_report(report)
    if as_json:
        write_json(report.model_dump(mode="json"))
    elif place.store is None and place.root != Path.cwd():
        notice(f"To search them: agents-kit search --folder {join_words(str(place.folder))} QUERY")
    if report.failed:
        raise click.exceptions.Exit(FAILED)


@click.command()
@click.argument("query")
@at_place("store", "folder", "agent", "workspace")
@click.option("--conversation", metavar="NAME", help="Search this conversation's own knowledge too.")
@place_options("knowledge", "embedder")
@click.option("--collection", "collections", metavar="NAME", multiple=True, help="Search only these.")
@click.option("--mode", type=click.Choice(["hybrid", "text", "vector"]), default="hybrid", show_default=True)
@click.option("--limit", type=click.IntRange(1, 1000), default=10, show_default=True)
@json_option
async def search(
    place: Place,
    query: str,
    conversation: str | None,
    collections: tuple[str, ...],
    mode: Literal["hybrid", "text", "vector"],
    limit: int,
    as_json: bool,
) -> None:
    """Find the passages that best match a query."""
    if not query.strip():
        raise InvalidInputError("The query is blank.", "Give it in quotes.")
    from agents_kit.cli._messages import show_hits
    from agents_kit.cli._opening import one_agent, search_scope

    async with one_agent(place) as agent:
        scope = await search_scope(agent, place, conversation)
        hits = await scope.search_knowledge(query, limit, mode=mode, collection=collections or None)
    if as_json:
        write_json([hit.model_dump(mode="json") for hit in hits])
    else:
        show_hits(hits)


def _show_report(report: IngestReport) -> None:
    counts = ", ".join(f"{len(ids):,} {outcome}" for outcome, ids in report if ids)
    notice(f"Files: {counts or 'none'}.")
    for source_id, cause in list(report.failed.items())[:_FAILURES_SHOWN]:
        notice(f"Could not read {source_id}: {cause}", style="yellow")
    if (more := len(report.failed) - _FAILURES_SHOWN) > 0:
        notice(f"Could not read {more:,} more.", style="yellow")
    for source_id, warning in list(report.warnings.items())[:_FAILURES_SHOWN]:
        notice(f"Read only part of {source_id}: {warning}", style="yellow")


def _check_paths(paths: tuple[Path, ...], *, rebuild: bool) -> None:
    if not paths and not rebuild:
        raise InvalidInputError("There is nothing to ingest.", "Name files or folders, or add --rebuild.")
    for path in paths:
        if not path.exists():
            raise NotFoundError(f"The path {path} does not exist.", "Check it.")
