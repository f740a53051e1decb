"""Searching the knowledge that a caller's prompts are given passages from."""

from functools import partial

from mcp import types

from _kit_core.errors import UnsupportedError
from _kit_core.values import new_id
from agents_kit._api.handle import runs_of
from agents_kit._runs.env import scoped_knowledge
from agents_kit._runs.setup import make_setup
from agents_kit._values.conversations import ConversationInfo
from agents_kit._values.knowledge import KnowledgePolicy, render_passages, searched_scopes
from agents_kit._values.prompts import RunSettings
from agents_kit._values.workspaces import Defaults
from agents_kit.service._access import Access
from agents_kit.service._mcp._asking import existing_thread, text_result


async def search(access: Access, query: str, limit: int, conversation: str | None) -> types.CallToolResult:
    """The knowledge policy holds here too, since it may be all that keeps a source from this caller."""
    runs, workspace = runs_of(access.agent), await (await access.workspace()).info()
    if conversation is None:
        place = _unstored_conversation(workspace.id, access.caller.user)
    else:
        place = await (await existing_thread(access, conversation)).conversation.info()
    setup = make_setup(runs.env.config, runs.runtime.defaults, workspace, place, RunSettings(), {})
    policy = setup.settings.knowledge_policy or KnowledgePolicy.DEFAULT
    if not (scopes := searched_scopes(policy, place.user)):
        raise UnsupportedError("The agent's knowledge policy allows no search.", "Ask the agent instead.")
    knowledge = scoped_knowledge(runs.env, runs.store, runs.lifecycle, place)
    hits = await runs.lifecycle.in_turn(
        partial(knowledge.search, query, limit, scope=scopes, metadata=policy.metadata)
    )
    return text_result(render_passages(hits) or "No passage was found.")


def _unstored_conversation(workspace_id: str, user: str | None) -> ConversationInfo:
    """Only a conversation sees the scope of a user."""
    id = new_id("conversation")
    return ConversationInfo(
        id=id, name=id, workspace_id=workspace_id, user=user, defaults=Defaults(), created_at=0
    )
