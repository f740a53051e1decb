"""The same API, blocking: `with`, `for`, no `await`. Each call is made on one background event loop.

The classes are derived from the async ones as this module is imported. For type checkers, the stub beside it
is derived from the same source, by `python -m tests.sync.stub`.
"""

import agents_kit
from agents_kit.sync._loop import block_on
from agents_kit.sync._mirror import mirror_classes, mirror_function

Agent, AgentBuilder, Conversation, Run, Workspace = mirror_classes(
    agents_kit.Agent, agents_kit.AgentBuilder, agents_kit.Conversation, agents_kit.Run, agents_kit.Workspace
)
open_agent = mirror_function(agents_kit.open_agent)

__all__ = ["Agent", "AgentBuilder", "Conversation", "Run", "Workspace", "block_on", "open_agent"]
