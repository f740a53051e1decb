"""The same API, blocking: `with`, `for`, no `await`. Each call is made on one background event loop.

The classes are derived from the async ones as this module is imported. For type checkers, the stub beside it
is derived from the same source, by `python -m tests.sync.stub`.
"""

from agents_kit._api import agent as _agent
from agents_kit._api import builder as _builder
from agents_kit._api import conversation as _conversation
from agents_kit._api import job as _job
from agents_kit._api import open as _open
from agents_kit._api import workspace as _workspace
from agents_kit.sync._loop import block_on
from agents_kit.sync._mirror import mirror_classes, mirror_function

Agent, AgentBuilder, Conversation, Job, Run, Workspace = mirror_classes(
    _agent.Agent,
    _builder.AgentBuilder,
    _conversation.Conversation,
    _job.Job,
    _conversation.Run,
    _workspace.Workspace,
)
open_agent = mirror_function(_open.open_agent)

__all__ = ["Agent", "AgentBuilder", "Conversation", "Job", "Run", "Workspace", "block_on", "open_agent"]
