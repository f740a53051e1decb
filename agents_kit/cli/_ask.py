"""`agents-kit ask`: a question about a folder."""

from __future__ import annotations

import hashlib
import math
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from _kit_core.errors import InvalidInputError, NotFoundError
from agents_kit.cli import _options
from agents_kit.cli._output import notice

if TYPE_CHECKING:
    from agents_kit import Conversation, Workspace
    from agents_kit.knowledge import IngestReport

_INSTRUCTIONS = "Answer the question briefly, from the passages. If they do not hold the answer, say so."
_LOCAL_BUDGET = 600  # A CPU reads some 40 tokens a second.
_WINDOW_STEP = 2048
_FAILURES_SHOWN = 10
_CONVERSATION = re.compile(r"ask-(\d+)")


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("question")
@_options.model
@_options.store
@_options.embedder
@click.option("--new", is_flag=True, help="Start a new conversation. The index is kept.")
@click.option("--rebuild", is_flag=True, help="Index everything again, as another embedder needs.")
@click.option(
    "--budget",
    metavar="TOKENS",
    type=click.IntRange(min=0),
    help=f"How much of the folder's text the model is given.  [default for local: {_LOCAL_BUDGET}]",
)
def ask(
    folder: Path,
    question: str,
    model: str,
    store: str | None,
    embedder: str | None,
    new: bool,
    rebuild: bool,
    budget: int | None,
) -> None:
    """Answer a question from the files in a folder.

    Each folder has a store of its own unless --store names one. A second run indexes only what changed,
    and continues the conversation.
    """
    import asyncio

    root = _checked_folder(folder)
    if not question.strip():
        raise InvalidInputError("The question is blank. Give it in quotes after the folder.")
    window = None
    if model == "local":
        budget = _LOCAL_BUDGET if budget is None else budget
        window = _small_window(budget, question)

    async def run() -> None:
        from agents_kit import open_agent
        from agents_kit.cli._reply import show_reply

        async with open_agent(
            store or _default_store(root),
            model=model,
            instructions=_INSTRUCTIONS,
            context_window=window,
            **_options.embedder_keywords(embedder),
        ) as agent:
            workspace = await agent.workspace(_name_for(root), root=root)
            if rebuild:
                await workspace.rebuild_knowledge()
            await _ingest(workspace, root)
            chat = await _conversation(workspace, new=new)
            await show_reply(chat.prompt_stream(question, knowledge_budget=budget))

    asyncio.run(run())


def _checked_folder(folder: Path) -> Path:
    root = folder.expanduser().resolve()
    if not root.exists():
        raise NotFoundError(f"The folder {folder} does not exist. Check the path.")
    if not root.is_dir():
        raise InvalidInputError(f"{folder} is a file. Name the folder that holds it.")
    if not any(root.iterdir()):
        raise InvalidInputError(f"The folder {folder} is empty. Name one that holds documents.")
    return root


def _small_window(budget: int, question: str) -> int:
    """A window that sheds earlier questions' passages, which a newly started server would read again.

    It grows in steps, because Ollama loads the model anew for each size.
    """
    return math.ceil((2 * budget + len(question) + 1) / _WINDOW_STEP) * _WINDOW_STEP


def _name_for(root: Path) -> str:
    """A name that people can recognise, and that two folders never share."""
    label = re.sub(r"\W+", "-", root.name)[:40]
    return f"{label}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:12]}"


def _default_store(root: Path) -> Path:
    from platformdirs import user_data_path

    return user_data_path("agents-kit", appauthor=False) / "folders" / _name_for(root)


async def _ingest(workspace: Workspace, root: Path) -> None:
    report = await workspace.ingest_knowledge(root)
    _show_report(report)
    if not (report.added or report.updated or report.unchanged):
        raise InvalidInputError(
            f"No file in {root} could be read. Mend the causes above, or name another folder."
        )


def _show_report(report: IngestReport) -> None:
    notice("Files: " + ", ".join(f"{len(ids):,} {outcome}" for outcome, ids in report if ids) + ".")
    for source_id, cause in list(report.failed.items())[:_FAILURES_SHOWN]:
        notice(f"Could not read {source_id}: {cause}", style="yellow")
    if (more := len(report.failed) - _FAILURES_SHOWN) > 0:
        notice(f"Could not read {more:,} more.", style="yellow")


async def _conversation(workspace: Workspace, *, new: bool) -> Conversation:
    names = (_CONVERSATION.fullmatch(info.name) for info in await workspace.list_conversations())
    latest = max((int(name[1]) for name in names if name), default=0)
    return await workspace.conversation(f"ask-{latest + 1 if new or not latest else latest}")
