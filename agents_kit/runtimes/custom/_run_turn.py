"""`run_turn`: one whole turn on a plain list of messages, with no handle and no store."""

from dataclasses import replace

from _kit_core.errors import UnsupportedError
from _kit_core.tasks import CANCEL_GRACE
from _kit_core.threads import Threads
from _kit_core.values import digest
from agents_kit._calling.context import DetachedHost, ToolContext
from agents_kit._calling.declare import ToolSource, flatten
from agents_kit._calling.invoke import cleared, invoke
from agents_kit._calling.tool import Permissions, Tool, list_tools
from agents_kit._values.tool_results import ToolError, error_result, result_message
from agents_kit._values.workspaces import Defaults, WorkspaceContext, WorkspaceInfo
from agents_kit.journal._steps import paired
from agents_kit.runtimes.custom._request import Listener, ask_model, usable
from providers_kit import Message, ModelRequest, ProviderBackend, ToolCall, ToolMessage


async def run_turn(
    provider: ProviderBackend,
    request: ModelRequest,
    tools: ToolSource = (),
    *,
    on_event: Listener = lambda _: None,
) -> list[Message]:
    """Call the model once and run the tools that it asks for, in order, for a host with its own transcript.

    Returns the reply and then its results, so a list of one is the answer. Nothing is stored, so none of
    the durability guarantees holds, and a tool that needs approval is refused.
    """
    offered = await list_tools(flatten(tools))
    if hosted := [tool.name for tool in offered.values() if tool.spec.hosted]:
        raise UnsupportedError(
            f"{hosted[0]} needs a workspace that allows the network, and run_turn() has none.",
            "Prompt a conversation instead.",
        )
    messages = paired(request.messages)
    request = replace(request, messages=messages, tools=[tool.spec for tool in offered.values()])
    used_ids = {message.call_id for message in messages if isinstance(message, ToolMessage)}
    reply = usable(await ask_model(provider, request, on_event), request, used_ids)
    host = DetachedHost(Threads(), "Prompt one instead of run_turn().")
    try:
        return [reply, *[await _run_call(offered, call, host) for call in reply.tool_calls]]
    finally:
        await host.threads.close(CANCEL_GRACE)


async def _run_call(tools: dict[str, Tool], call: ToolCall, host: DetachedHost) -> ToolMessage:
    workspace = WorkspaceInfo(id="", name="none", context=WorkspaceContext(), defaults=Defaults(), revision=0)
    context = ToolContext(
        call_id=call.id,
        run_id="",
        conversation_id="",
        idempotency_key=digest(call.id),
        workspace=workspace,
        context=None,
        _host=host,
    )
    try:
        tool, arguments, _ = cleared(tools, call, Permissions(workspace))
        result = await invoke(tool, arguments, context)
    except ToolError as error:
        result = error_result(str(error))
    return result_message(call, result, host.redact)
