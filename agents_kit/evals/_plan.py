"""The prompts of an evaluation: each case under each variant, checked before any is sent."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from _kit_core.errors import InvalidInputError, NotFoundError, UnsupportedError
from _kit_core.values import digest
from agents_kit._api.agent import Agent
from agents_kit._api.handle import runs_of
from agents_kit._api.workspace import Workspace
from agents_kit._calling.tool import every_tool, list_tools
from agents_kit._values.prompts import PromptRequest, settings_of
from agents_kit._values.serving import Serving
from agents_kit.config import CustomAgentConfig
from agents_kit.evals._cases import Case, as_stored
from agents_kit.evals._fingerprint import code_fingerprint, fingerprint

Variants = Mapping[str, Mapping[str, Any]]


class Trial(NamedTuple):
    """One case under one variant."""

    number: int
    case: Case
    variant: str
    request: PromptRequest
    serving: Serving | None


def trials_of(cases: Sequence[Case], variants: Variants, real_tools: Sequence[str] | None) -> list[Trial]:
    """Case by case, so that a slow hour or a budget's end does not fall on one variant. This blocks."""
    _check_variants(variants)
    serves = real_tools is not None or any(case.tools is not None for case in cases)
    trials = []
    for number, case in enumerate(cases):
        results = tuple(map(as_stored, case.tools or ()))
        serving = Serving(results=results, real_tools=tuple(sorted(real_tools or ()))) if serves else None
        for variant, keywords in variants.items():
            request = _request(case, {**case.options, **keywords}, f"case {number}, variant {variant!r}")
            trials.append(Trial(number, case, variant, request, serving))
    return trials


def _check_variants(variants: Variants) -> None:
    is_valid = isinstance(variants, Mapping) and all(
        isinstance(name, str) and isinstance(keywords, Mapping) for name, keywords in variants.items()
    )
    if not is_valid or not variants:
        raise InvalidInputError(
            f"The variants are {variants!r:.80}.",
            'Map names to prompt keywords, as in {"brief": {"instructions": "Be brief."}}.',
        )


def _request(case: Case, keywords: dict[str, Any], place: str) -> PromptRequest:
    if reserved := keywords.keys() & {"text", "idempotency_key"}:
        raise InvalidInputError(f"In {place}: {min(reserved)}= is the evaluation's to set.", "Leave it out.")
    try:
        return PromptRequest(text=case.prompt, **keywords)
    except InvalidInputError as error:
        raise InvalidInputError(f"In {place}: {error.cause}", error.remedy) from None


def trials_digest(trials: Sequence[Trial]) -> str:
    """Of all that the model gets from the cases and variants. This blocks."""
    files: dict[Path, str] = {}
    parts = []
    for trial in trials:
        request = trial.request
        for path in {it for it in request.attachments if isinstance(it, Path)} - files.keys():
            files[path] = _file_digest(path)
        attached = [(it.name, files[it]) if isinstance(it, Path) else it for it in request.attachments]
        settings = settings_of(request).model_dump()
        parts.append(
            fingerprint([trial.variant, request.text, request.images, attached, settings, trial.serving])
        )
    return digest(*parts)


def _file_digest(path: Path) -> str:
    if not path.expanduser().is_file():
        raise NotFoundError(f"The attachment {str(path)!r:.300} is no file.", "Check the case's options.")
    with path.expanduser().open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


async def agent_digest(agent: Agent, workspace: Workspace) -> str:
    """Of what the model gets from the agent: a change here would make stored replies stale too."""
    runs = runs_of(agent)
    instructions = runs.env.config.instructions
    tools = sorted(every_tool(await list_tools(runs.env.tools)), key=lambda tool: tool.name)
    return fingerprint(
        [
            code_fingerprint(instructions) if callable(instructions) else instructions,
            runs.runtime.defaults,
            (await workspace.info()).defaults,
            [(tool.spec, tool.instructions) for tool in tools],
            [(it.instructions, it.model) for tool in tools if (it := tool.specialist)],
        ]
    )


async def check_serving(agent: Agent, trials: Sequence[Trial]) -> None:
    servings = [trial.serving for trial in trials if trial.serving]
    if not servings:
        return
    env = runs_of(agent).env
    if not isinstance(env.config.runtime, CustomAgentConfig):
        raise UnsupportedError(
            "Codex and OpenCode run tools of their own, which a case cannot serve.", 'Use runtime="custom".'
        )
    known = {tool.name for tool in every_tool(await list_tools(env.tools)) if not tool.specialist}
    named = {result.tool for serving in servings for result in serving.results} | {*servings[0].real_tools}
    if unknown := named - known:
        raise InvalidInputError(
            f"The agent has no tool {min(unknown)!r} that could be served or run.",
            f"It has: {', '.join(sorted(known)) or 'none'}.",
        )


def checked_names(real_tools: Collection[str] | None) -> list[str] | None:
    if real_tools is None:
        return None
    is_list = isinstance(real_tools, Collection) and not isinstance(real_tools, str)
    if not is_list or not all(isinstance(name, str) for name in real_tools):
        raise InvalidInputError(f"real_tools is {real_tools!r:.80}.", "Give a list of tool names.")
    return list(real_tools)
