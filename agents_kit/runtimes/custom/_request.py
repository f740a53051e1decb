"""The parts of a request that a run's setup decides."""

import json
from typing import Any

from agents_kit._runs.setup import Setup
from agents_kit.tools._policy import Action, Rule, Verdict, judge
from providers_kit import RequestOptions

_FILE_TAGS = frozenset({"read", "write", "shell", "mcp"})


def system_prompt(setup: Setup) -> str:
    """Instructions, the workspace, what tools such as skills add, and the form of the answer."""
    sections = [setup.settings.instructions]
    context = setup.workspace.context
    # Paths are of no use to other tools, and have led a small model to repeat a call.
    if context.cwd and any(tool.tags & _FILE_TAGS for tool in setup.tools.values()):
        read_only = context.sandbox == "read_only"
        roots = (
            f"{root.path} (read-only)" if read_only or root.access == "read_only" else str(root.path)
            for root in context.roots
        )
        sections.append(f"Working directory: {context.cwd}\nWorkspace folders: {', '.join(roots)}")
    sections += dict.fromkeys(tool.instructions for tool in setup.tools.values())
    if (schema := setup.settings.output_schema) is not None and native_schema(setup) is None:
        sections.append(f"Give your final answer as JSON alone, meeting this schema:\n{json.dumps(schema)}")
    return "\n\n".join(filter(None, sections))


def native_schema(setup: Setup) -> dict[str, Any] | None:
    """The output schema, if it is one that providers take: vendors accept only an object at the root."""
    schema = setup.settings.output_schema
    return schema if schema and schema.get("type") == "object" else None


def request_options(agent: RequestOptions, setup: Setup, policy: tuple[Rule, ...]) -> RequestOptions:
    """The prompt's options over the agent's, less the fallback models that policy would not let through."""
    changes: dict[str, Any] = {}
    for name, value in setup.settings.request_options or ():
        if value not in (None, ()):
            changes[name] = {**getattr(agent, name), **value} if isinstance(value, dict) else value
    fallbacks = changes.get("fallback_models", agent.fallback_models)
    verdicts = ((model, model_verdict(policy, setup, model)) for model in fallbacks)
    changes["fallback_models"] = tuple(
        model for model, verdict in verdicts if not verdict or verdict.effect == "allow"
    )
    return agent.model_copy(update=changes)


def model_verdict(policy: tuple[Rule, ...], setup: Setup, model: str) -> Verdict | None:
    if not policy:
        return None
    return judge(policy, Action(kind="model", name=model, workspace=setup.workspace, context=setup.context))
