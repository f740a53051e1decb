"""The prompts of an evaluation: each case under each variant, checked before any is sent."""

import asyncio
import hashlib
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from _kit_core.errors import InvalidInputError, NotFoundError, UnsupportedError
from _kit_core.values import digest
from agents_kit._api.agent import Agent
from agents_kit._api.handle import runs_of
from agents_kit._api.workspace import Workspace
from agents_kit._calling.tool import Tool, delegate_of, every_tool, list_tools, specialist_of
from agents_kit._values.prompts import PromptRequest, settings_of
from agents_kit._values.serving import Serving
from agents_kit.config import CustomAgentConfig
from agents_kit.evals._cases import Case, as_stored
from agents_kit.evals._fingerprint import fingerprint

Variants = Mapping[str, Mapping[str, Any]]
_RUNTIME_SETTINGS = {"request_options", "tool_approval", "loop_limits", "context_window", "compaction"}


class Trial(NamedTuple):
    """One case under one variant."""

    number: int
    case: Case
    variant: str
    request: PromptRequest
    serving: Serving


def trials_of(cases: Sequence[Case], variants: Variants, real_tools: Sequence[str] | None) -> list[Trial]:
    """Case by case, so that a slow hour or a budget's end does not fall on one variant. This blocks."""
    _check_variants(variants)
    serves = real_tools is not None or any(case.tools is not None for case in cases)
    trials = []
    for number, case in enumerate(cases):
        results = tuple(map(as_stored, case.tools or ()))
        serving = Serving(results=results, real_tools=tuple(sorted(real_tools or ())), all_real=not serves)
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


def trial_digests(trials: Sequence[Trial], variants: Variants) -> dict[str, str]:
    """Of all that the model gets from the call, by the name that an error gives each part. This blocks."""
    file_digest = cache(_file_digest)
    cases, varied, served = [], [], {}
    for trial in trials:
        request, keywords = trial.request, variants[trial.variant]
        given = settings_of(request).model_dump(exclude_none=True)
        given["output_type"] = given.pop("output_schema", None)
        given["images"] = request.images
        given["attachments"] = [
            (it.name, file_digest(it)) if isinstance(it, Path) else it for it in request.attachments
        ]
        of_variant = {name: given.pop(name, None) for name in keywords}
        cases.append(fingerprint([trial.number, request.text, given]))
        varied.append(fingerprint([trial.variant, of_variant]))
        served[trial.number] = trial.serving
    # Without repeats, so that one more case does not read as a change of the variants, and so on.
    return {
        "the cases": digest(*dict.fromkeys(cases)),
        "the variants": digest(*dict.fromkeys(varied)),
        "the served results": fingerprint(
            {number: it.results for number, it in served.items() if it.results}
        ),
        "which tools are real": fingerprint([served[0].real_tools, served[0].all_real]),
    }


def _file_digest(path: Path) -> str:
    if not path.expanduser().is_file():
        raise NotFoundError(f"The attachment {str(path)!r:.300} is no file.", "Check the case's options.")
    with path.expanduser().open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


async def agent_digests(agent: Agent, workspace: Workspace) -> dict[str, str]:
    """Likewise of the agent and the workspace: a change here would make stored replies stale too."""
    runs = runs_of(agent)
    config = runs.env.config
    levels = [dict(runs.runtime.defaults), dict((await workspace.info()).defaults)]
    tools = list(every_tool(await list_tools(runs.env.tools), with_delegates=True))
    runtime = config.runtime.model_dump(include=_RUNTIME_SETTINGS)

    def take(*names: str) -> list[Any]:
        return [level.pop(name) for level in levels for name in names]

    parts = {
        "the model": take("model", "reasoning_effort"),
        "the instructions": [config.instructions, take("instructions", "extra_instructions")],
        "the tools": [
            take("tool_selection"),
            {fingerprint([it.spec, it.instructions, it.tags]) for it in tools},
        ],
        "the request options": runtime.pop("request_options", None),
        "the policy": [
            config.policy,
            runtime.pop("tool_approval", None),
            {it.name: it.approval for it in tools if it.approval},
        ],
        "the delegates or specialists": set(filter(None, map(_helper_digest, tools))),
        "the agent's other settings": [levels, runtime, type(config.runtime).__name__],
    }
    return await asyncio.to_thread(lambda: {name: fingerprint(part) for name, part in parts.items()})


def _helper_digest(tool: Tool) -> str | None:
    if not (helper := specialist_of(tool) or delegate_of(tool)):
        return None
    return fingerprint([tool.name, helper.instructions, helper.model, {*helper.tools, *helper.borrowed}])


async def check_serving(agent: Agent, trials: Sequence[Trial]) -> None:
    servings = [trial.serving for trial in trials if not trial.serving.all_real]
    if not servings:
        return
    env = runs_of(agent).env
    if not isinstance(env.config.runtime, CustomAgentConfig):
        raise UnsupportedError(
            "Codex and OpenCode run tools of their own, which a case cannot serve.", 'Use runtime="custom".'
        )
    tools = every_tool(await list_tools(env.tools), with_delegates=True)
    known = {tool.name for tool in tools if not specialist_of(tool)}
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
