"""The tools that the server offers. None of them takes a decision, so a calling model cannot make one."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from pydantic import Field

from _kit_core.values import Value
from agents_kit._api.handle import runs_of
from agents_kit._values.runs import failure_of
from agents_kit.service._access import Access
from agents_kit.service._mcp._asking import Call, Context, Outcome, text_result
from agents_kit.service._mcp._search import search
from agents_kit.service._refusals import for_client, refusal_of

_VERSION = version("agents-kit")
_Id = Annotated[str, Field(min_length=1, max_length=1000)]


class Ask(Value):
    """Send the agent a message and get its answer. It may use its own tools and knowledge."""

    message: str = Field(description="The question or task, with all that the agent needs to know.")
    conversation: _Id | None = Field(
        default=None,
        description="Any name. Messages with the same one share a history. Leave out for a new one.",
    )
    idempotency_key: _Id | None = Field(
        default=None, description="A unique id of this message. A repeat with it gives the first answer."
    )


class GetAnswer(Value):
    """Get the answer to a conversation's last message, after `ask` was cut short or had to wait."""

    conversation: _Id = Field(description="The conversation's name.")


class SearchKnowledge(Value):
    """Search the agent's documents and notes, and get the best passages with their sources."""

    query: str = Field(description="A question, or words that the passage would hold.")
    limit: int = Field(default=5, ge=1, le=50, description="How many passages to get.")
    conversation: _Id | None = Field(default=None, description="Also search what this conversation holds.")


_ARGUMENTS: dict[str, type[Ask | GetAnswer | SearchKnowledge]] = {
    "ask": Ask,
    "get_answer": GetAnswer,
    "search_knowledge": SearchKnowledge,
}
_TOOLS = {
    name: types.Tool(
        name=name,
        description=kind.__doc__,
        input_schema=kind.model_json_schema(),
        annotations=types.ToolAnnotations(
            read_only_hint=kind is SearchKnowledge, idempotent_hint=kind is not Ask
        ),
    )
    for name, kind in _ARGUMENTS.items()
}


def create_server(access: Access, was_cancelled: Callable[[Context], bool]) -> Server[Any]:
    """`was_cancelled` says if a call that is being ended was given up by its client, and not by us."""

    async def list_tools(context: Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(_TOOLS.values()))

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> Outcome:
        if params.name not in _TOOLS:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {params.name!r:.80}.")
        try:
            return await _dispatch(Call(access, context, was_cancelled), params)
        except Exception as error:
            runs = runs_of(access.agent)
            refusal = refusal_of(error, takes_work=runs.lifecycle.accepting)
            return text_result(for_client(runs, failure_of(refusal.error)).message, is_error=True)

    server: Server[Any] = Server(
        "agents-kit", version=_VERSION, on_list_tools=list_tools, on_call_tool=call_tool
    )
    server.middleware.clear()  # The SDK's spans could quote a message.
    return server


async def _dispatch(call: Call, params: types.CallToolRequestParams) -> Outcome:
    arguments = _ARGUMENTS[params.name](**params.arguments or {})
    if isinstance(arguments, SearchKnowledge):
        return await search(call.access, arguments.query, arguments.limit, arguments.conversation)
    call.name = arguments.conversation
    call.is_cancellable = isinstance(arguments, Ask) and arguments.idempotency_key is None
    if params.request_state is not None or params.input_responses:
        return await call.resume(params.request_state or "", params.input_responses or {})
    if isinstance(arguments, GetAnswer):
        return await call.get_answer(arguments.conversation)
    return await call.ask(arguments.message, arguments.idempotency_key)
