"""Adding knowledge passages to the user's latest words."""

from agents_kit._runs.execution import Execution
from agents_kit._runs.setup import knowledge_scopes
from agents_kit._values.knowledge import KnowledgePolicy
from agents_kit.journal._records import Retrieved


async def add_passages(run: Execution, default_budget: int) -> None:
    settings = run.setup.settings
    budget = default_budget if settings.knowledge_budget is None else settings.knowledge_budget
    if not (query := run.state.unsearched) or not budget:
        return
    wanted = (settings.knowledge_policy or KnowledgePolicy.DEFAULT).scopes
    visible = knowledge_scopes(run.core.id, run.setup.workspace.id, run.root.journal.id)
    scopes = {scope: id for scope, id in visible.items() if scope in wanted}
    if scopes and (hits := await run.core.knowledge.retrieve(scopes, query, budget_tokens=budget)):
        await run.commit(Retrieved(hits=tuple(hits)))
