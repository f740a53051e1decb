"""`agents-kit ask`: a question about a folder."""

import math
from pathlib import Path

import click

from _kit_core.errors import InvalidInputError
from agents_kit.cli import _options
from agents_kit.cli._knowledge import show_report
from agents_kit.cli._place import Place, name_for

_INSTRUCTIONS = "Answer the question briefly, from the passages. If they do not hold the answer, say so."
_WINDOW_STEP = 2048


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("question")
@click.option("--model", metavar="M", default="local", show_default=True, help=_options.MODEL_HELP)
@_options.store
@_options.agent
@_options.knowledge
@_options.embedder
@click.option("--new", is_flag=True, help="Start a new conversation. The index is kept.")
@_options.rebuild
@click.option(
    "--budget",
    metavar="TOKENS",
    type=click.IntRange(min=0),
    help=f"How much of the folder's text the model is given.  [default for local: {_options.LOCAL_BUDGET}]",
)
@_options.at_place
async def ask(place: Place, question: str, model: str, new: bool, rebuild: bool, budget: int | None) -> None:
    """Answer a question from the files in a folder.

    Each folder has a store of its own unless --store names one. A second run indexes only what changed,
    and continues the conversation.
    """
    _check(place, question)
    from agents_kit.cli._choosing import numbered_conversation
    from agents_kit.cli._opening import one_agent
    from agents_kit.cli._reply import show_reply
    from agents_kit.config import AgentConfig, CustomAgentConfig
    from providers_kit import Provider

    window = None
    if model == "local":
        budget = _options.LOCAL_BUDGET if budget is None else budget
        window = _small_window(budget, question)
    runtime = CustomAgentConfig(model=model, context_window=window)
    config = AgentConfig(runtime=runtime, instructions=_INSTRUCTIONS)
    provider = Provider.from_env(model=model)
    async with one_agent(place, config, create=True, indexing=True, provider=provider) as agent:
        workspace = await agent.workspace(name_for(place.root), root=place.root)
        if rebuild:
            await workspace.rebuild_knowledge()
        show_report(await workspace.ingest_knowledge(place.root))
        chat = await numbered_conversation(workspace, "ask", new=new)
        await show_reply(chat.prompt_stream(question, knowledge_budget=budget))


def _check(place: Place, question: str) -> None:
    place.require_folder()
    if not any(place.root.iterdir()):
        raise InvalidInputError(f"The folder {place.folder} is empty. Name one that holds documents.")
    if not question.strip():
        raise InvalidInputError("The question is blank. Give it in quotes after the folder.")


def _small_window(budget: int, question: str) -> int:
    """A window that sheds earlier questions' passages, which a newly started server would read again.

    It grows in steps, because Ollama loads the model anew for each size.
    """
    return math.ceil((2 * budget + len(question) + 1) / _WINDOW_STEP) * _WINDOW_STEP
