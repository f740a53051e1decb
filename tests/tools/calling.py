from agents_kit import run_turn, tool
from providers_kit import ModelRequest, Text, UserMessage
from providers_kit.testing import ScriptedModel, call


async def results_of(function, *attempts):
    """The results of one reply that calls a tool once for each set of arguments."""
    made = tool(function)
    model = ScriptedModel([call(made.name, **arguments) for arguments in attempts or [{}]])
    request = ModelRequest(model="m", messages=[UserMessage(content=[Text(text="Go.")])])
    return (await run_turn(model, request, [made]))[1:]
