"""Starting a workflow for a caller outside Python, who has only its name and JSON."""

import json
from collections.abc import Sequence
from typing import Any

from _kit_core.errors import InvalidInputError, NotFoundError
from agents_kit._api.handle import runs_of
from agents_kit._api.job import Job
from agents_kit._api.workspace import Workspace


async def start_declared(workspace: Workspace, workflow: str, args: Sequence[Any], name: str | None) -> Job:
    """Only what is in `workflows=` can be named, and not what the program has merely started itself."""
    from agents_kit.workflows._jobs import declared_workflows

    declared = declared_workflows(runs_of(workspace).env.config.workflows)
    if workflow not in declared:
        remedy = f"Choose from: {', '.join(declared)}." if declared else "Add it to the agent's workflows=."
        raise NotFoundError(f"The agent declares no workflow {workflow!r:.80}.", remedy)
    try:
        typed = declared[workflow].load_arguments(json.dumps(args))
    except InvalidInputError as error:
        raise InvalidInputError(error.cause.replace("The stored ", "The ", 1), error.remedy) from None
    return await workspace.start_workflow(declared[workflow].function, *typed, name=name)
