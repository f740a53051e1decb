"""`agents-kit ingest` and `agents-kit search`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from _kit_core.errors import InvalidInputError, NotFoundError
from agents_kit.cli import _options
from agents_kit.cli._exits import FAILED
from agents_kit.cli._output import line, notice, shortened, write_json
from agents_kit.cli._place import Place, name_for

if TYPE_CHECKING:
    from agents_kit import Agent, Conversation, IngestReport, KnowledgeHit, Workspace

_FAILURES_SHOWN = 10
_EXCERPT_LENGTH = 400


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(path_type=Path))
@_options.store
@_options.folder
@_options.agent
@_options.workspace
@_options.knowledge
@_options.embedder
@click.option("--collection", metavar="NAME", help='[default: "default", or "added" with --add]')
@click.option("--add", is_flag=True, help="Keep the collection's other sources.")
@_options.rebuild
@_options.as_json
@_options.at_place
async def ingest(
    place: Place, paths: tuple[Path, ...], collection: str | None, add: bool, rebuild: bool, as_json: bool
) -> None:
    """Index files and folders for search, ask and chat.

    The collection then holds exactly these sources; only what changed is embedded. One folder alone goes
    to its own store and workspace, as with ask. The exit code is 1 if a file could not be read.
    """
    _check_paths(paths, rebuild=rebuild)
    from agents_kit.cli._opening import one_agent

    if whole_folder := len(paths) == 1 and paths[0].is_dir() and place.folder is None:
        place = place._replace(folder=paths[0])
    async with one_agent(place, create=bool(paths), indexing=True) as agent:
        if rebuild:
            report = await agent.rebuild_knowledge()
        if paths:
            workspace = await _target(agent, place, whole_folder=whole_folder)
            if add:
                report = await workspace.add_knowledge(paths, collection or "added")
            else:
                report = await workspace.ingest_knowledge(paths, collection or "default")
    show_report(report)
    if as_json:
        write_json(report.model_dump(mode="json"))
    elif place.store is None and place.root != Path.cwd():
        notice(f"To search them: agents-kit search --folder {shlex.quote(str(place.folder))} QUERY")
    if report.failed:
        raise click.exceptions.Exit(FAILED)


@click.command()
@click.argument("query")
@_options.store
@_options.folder
@_options.agent
@_options.workspace
@click.option("--conversation", metavar="NAME", help="Search this conversation's own knowledge too.")
@_options.knowledge
@_options.embedder
@click.option("--collection", "collections", metavar="NAME", multiple=True, help="Search only these.")
@click.option("--mode", type=click.Choice(["hybrid", "text", "vector"]), default="hybrid", show_default=True)
@click.option("--limit", type=click.IntRange(1, 1000), default=10, show_default=True)
@_options.as_json
@_options.at_place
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
        raise InvalidInputError("The query is blank. Give it in quotes.")
    from agents_kit.cli._opening import one_agent

    async with one_agent(place) as agent:
        scope = await _scope(agent, place, conversation)
        hits = await scope.search_knowledge(query, limit, mode=mode, collection=collections or None)
    if as_json:
        write_json([hit.model_dump(mode="json") for hit in hits])
    else:
        _show_hits(hits)


def show_report(report: IngestReport) -> None:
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
        raise InvalidInputError("There is nothing to ingest. Name files or folders, or add --rebuild.")
    for path in paths:
        if not path.exists():
            raise NotFoundError(f"The path {path} does not exist. Check it.")


async def _target(agent: Agent, place: Place, *, whole_folder: bool) -> Workspace:
    """A folder never replaces the knowledge of a workspace that stands for another folder."""
    from agents_kit.cli._choosing import choose, folder_workspace, of_folder

    infos = await agent.list_workspaces()
    if place.workspace is None and not of_folder(infos, place.root):
        if whole_folder:
            infos = [
                info for info in infos if not info.context.cwd or info.name != name_for(info.context.cwd)
            ]
        if infos:
            return await agent.get_workspace(choose("workspace", infos, None).id)
    return await folder_workspace(agent, place)


async def _scope(agent: Agent, place: Place, conversation: str | None) -> Agent | Workspace | Conversation:
    from agents_kit.cli._choosing import choose, existing_workspace

    workspace = await existing_workspace(agent, place)
    if conversation is None:
        return workspace or agent
    info = choose("conversation", await workspace.list_conversations() if workspace else [], conversation)
    assert workspace
    return await workspace.get_conversation(info.id)


def _show_hits(hits: list[KnowledgeHit]) -> None:
    if not hits:
        notice("No passage matches.")
    for rank, hit in enumerate(hits, 1):
        if rank > 1:
            line()
        location = f" ({hit.location})" if hit.location else ""
        line(f"{rank}. {hit.source_id}{location}, score {hit.score:.2f}", style="bold")
        line(shortened(hit.text, _EXCERPT_LENGTH))
