"""The layout of keys. This is a storage format. With its last argument left out, each gives a prefix."""

import math

from _kit_core.values import digest

ALL_WORKSPACES = "workspace/"
WANTS_DRAFT = "draft:"


def agent(agent_id: str = "") -> str:
    return f"agent/{agent_id}"


def workspace(agent_id: str, workspace_id: str = "") -> str:
    return f"{ALL_WORKSPACES}{agent_id}/{workspace_id}"


def conversation(workspace_id: str, conversation_id: str = "") -> str:
    return f"conversation/{workspace_id}/{conversation_id}"


def name(parent_id: str, text: str) -> str:
    """Holds the id that a name stands for. The parent of an agent is `store`."""
    return names(parent_id) + digest(text)


def names(parent_id: str) -> str:
    return f"name/{parent_id}/"


def log(conversation_id: str, position: int | None = None) -> str:
    return f"log/{conversation_id}/" if position is None else f"log/{conversation_id}/{position:010d}"


def blob(conversation_id: str, sha256: str = "") -> str:
    return f"blob/{conversation_id}/{sha256}"


def request_note(conversation_id: str, position: int | None = None) -> str:
    """The requests that came before a record. Every release erases what is under `blob` with its journal."""
    return _beside_record(conversation_id, "request", position)


def request_part(conversation_id: str, digest: str) -> str:
    return blob(conversation_id, f"part/{digest}")


def traceback(conversation_id: str, position: int | None = None) -> str:
    return _beside_record(conversation_id, "traceback", position)


def _beside_record(conversation_id: str, kind: str, position: int | None) -> str:
    return blob(conversation_id, f"{kind}/" if position is None else f"{kind}/{position:010d}")


def lineage(conversation_id: str) -> str:
    return f"lineage/{conversation_id}"


def belongings(parent_id: str) -> str:
    """The prefix of the small things that go when their workspace or conversation does."""
    return f"of/{parent_id}/"


def owned(parent_id: str, kind: str, item: str = "") -> str:
    return f"{belongings(parent_id)}{kind}/{item}"


def user_id(workspace_id: str, user: str) -> str:
    """What a user's things are kept under. The same name in another workspace is another user."""
    return f"user_{digest(workspace_id, user)}"


def grant(scope_id: str, tool: str | None = None) -> str:
    """An approval that is remembered in a conversation, for a user or in a workspace."""
    return owned(scope_id, "grant", "" if tool is None else digest(tool))


def activity(workspace_id: str) -> str:
    """Rewritten whenever work starts, so that a change to an idle workspace can be conditional on it."""
    return owned(workspace_id, "activity")


def open_run(agent_id: str, *workspace_and_conversation: str) -> str:
    """One for each run that has not ended, so that recovery reads no idle conversation."""
    return _path("open", agent_id, workspace_and_conversation, depth=2)


def due(agent_id: str, *workspace_conversation_and_item: str) -> str:
    """One for each queued prompt or decided run that a worker can take up."""
    return _path("due", agent_id, workspace_conversation_and_item, depth=3)


def unsettled(agent_id: str, *workspace_and_conversation: str) -> str:
    """One for each open run that does not wait for a decision: those that repair looks after."""
    return _path("unsettled", agent_id, workspace_and_conversation, depth=2)


def timer(agent_id: str, at: float | None = None, item: str = "", *, starts_job: bool = False) -> str:
    """What routines have to do next, in order of time. A release without workflows reads only `timer/`."""
    prefix = f"{'job_timer' if starts_job else 'timer'}/{agent_id}/"
    return prefix if at is None else f"{prefix}{math.ceil(at * 1000):015d}/{item}"


def job(workspace_id: str, job_id: str = "") -> str:
    return owned(workspace_id, "job", job_id)


def job_parts(workspace_id: str, job_id: str) -> str:
    """The prefix of a job's log, its inbox and whatever else holds its text."""
    return owned(workspace_id, "job_part", f"{job_id}/")


def job_part(workspace_id: str, job_id: str, kind: str, item: str = "") -> str:
    return f"{job_parts(workspace_id, job_id)}{kind}/{item}"


def job_held(agent_id: str, *workspace_and_job: str) -> str:
    """One for each job that is stored as running. It holds the owner."""
    return _path("job_held", agent_id, workspace_and_job, depth=2)


def job_due(agent_id: str, at: float | None = None, *workspace_and_job: str) -> str:
    """When each job without an owner is next taken up, in order of time."""
    time = () if at is None else (f"{math.ceil(at * 1000):015d}",)
    return _path("job_due", agent_id, (*time, *workspace_and_job), depth=3)


def job_call(agent_id: str, workspace_id: str, job_id: str) -> str:
    """Says that a job has an order in its inbox, which makes it due at once."""
    return job_due(agent_id, 0, workspace_id, job_id)


def job_asked(agent_id: str, *workspace_job_and_interaction: str) -> str:
    """One for each approval that a step waits for."""
    return _path("job_asked", agent_id, workspace_job_and_interaction, depth=3)


def worker(worker_id: str = "") -> str:
    return f"worker/{worker_id}"


def peer(kind: str = "", peer_id: str = "") -> str:
    """An MXP agent. Whatever id a guest gives, it cannot name the key of one of our own."""
    return f"peer/{kind}/{digest(peer_id)}" if kind else "peer/"


def signal(owner: str, conversation_id: str = "") -> str:
    """Tells the owner of a run to read its journal."""
    return f"signal/{owner}/{conversation_id}"


def draft_wanted(owner: str, conversation_id: str = "") -> str:
    """Asks the owner of a run for its draft. It sorts after every `signal`, so it cannot hide one."""
    return signal(owner, WANTS_DRAFT + conversation_id)


def draft(conversation_id: str, after: int, piece: int | None = None) -> str:
    """A piece of the reply that is being written after a position, for readers in other processes."""
    prefix = owned(conversation_id, "draft", f"{after:010d}/")
    return prefix if piece is None else f"{prefix}{piece:010d}"


def trash(agent_id: str, item_id: str = "") -> str:
    """A deleted workspace or conversation whose contents are still being erased."""
    return f"trash/{agent_id}/{item_id}"


def _path(kind: str, agent_id: str, parts: tuple[str, ...], *, depth: int) -> str:
    return "/".join((kind, agent_id, *parts)) + ("/" if len(parts) < depth else "")
