"""The tool with which a model searches knowledge for itself."""

from typing import Annotated

from pydantic import Field

from agents_kit._calling.context import ToolContext, host_of
from agents_kit._calling.declare import tool
from agents_kit._calling.tool import Tool
from agents_kit._values.knowledge import KnowledgePolicy, render_passages


def knowledge_tool(policy: KnowledgePolicy = KnowledgePolicy.DEFAULT) -> Tool:
    """A `search_knowledge` tool over the scopes of `policy`, whatever the policy of the prompt."""

    @tool(idempotent=True)
    async def search_knowledge(
        context: ToolContext, query: str, limit: Annotated[int, Field(ge=1, le=20)] = 5
    ) -> str:
        """Search the documents and notes that you were given, and get the best passages with their sources.

        Args:
            query: A question, or words that the passage would hold.
            limit: How many passages to get.
        """
        hits = await host_of(context).conversation.search_knowledge(query, limit, scope=policy.scopes)
        return render_passages(hits) or "No passage was found."

    return search_knowledge
