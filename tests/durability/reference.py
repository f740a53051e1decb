"""What a conversation should hold, worked out on plain lists. A message is a role and a label."""

import re
from dataclasses import dataclass, field

from agents_kit import BusyError, InvalidStateError

TOOLS = ("charge", "refund", "linger")
PLANTED = re.compile(r"(?:said|private)-\d{3}")
"""Each user's text ends in a `said` word of its own, and a helper alone writes the matching `private` one."""


@dataclass
class Reference:
    """The model calls the tool that the user's first word names, stalls at `stall`, and otherwise answers.

    After `delegate` the rest goes to a helper, which does the same.
    """

    history: list = field(default_factory=list)
    starts: list = field(default_factory=list)
    """Where in the history each run began."""
    status: str = "idle"
    queue: list = field(default_factory=list)
    undone: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    effects: list = field(default_factory=list)
    call: str | None = None
    decision: bool | None = None
    steered: bool = False
    task: list = field(default_factory=list)
    """The words of the delegated prompt in progress."""
    task_started: bool = False
    planted: list = field(default_factory=lambda: [set()])
    """The planted words that each conversation may hold, oldest conversation first. The last is in use."""

    def prompt(self, text):
        self._require_rest()
        self._close()
        self._begin(text)

    def resume(self):
        if self.status == "running":
            raise BusyError
        if self.status != "idle":
            self._advance()
        elif item := next((item for item in self.queue if item[2]), None):
            self.queue.remove(item)
            self._begin(item[1])

    def abort(self):
        if self.status == "running" and not self.call:
            self.history.append(("assistant", "partial"))
        self._close()

    def crash(self):
        if self.status == "running":
            self.status = "interrupted"

    reopen = crash

    @property
    def pending(self):
        return self._action == "refund" and self.decision is None

    @property
    def open_tasks(self):
        return self.task.count("delegate") if self.call == "delegate" else 0

    @property
    def _action(self):
        """The open call, or what the innermost helper does for it."""
        return self.task[-2] if self.call == "delegate" else self.call

    def decide(self, allow):
        if self.pending:
            self.decision = allow

    def steer(self, text):
        self._queue("steer", text)

    def follow_up(self, text):
        self._queue("follow_up", text)

    def _queue(self, kind, text):
        self.planted[-1].add(text.split()[-1])
        self.queue.append((kind, text, self.status == "idle"))

    def compact(self):
        self._require_rest()

    def undo(self):
        self._require_rest()
        if not self.starts:
            raise InvalidStateError
        self._close()
        self.undone.append((self.history, self.starts))
        self.history, self.starts = self.history[: self.starts[-1]], self.starts[:-1]

    def redo(self):
        self._require_rest()
        if not self.undone:
            raise InvalidStateError
        self.history, self.starts = self.undone.pop()

    def fork(self):
        """Go on in the fork, which has the finished runs and nothing else."""
        if self.status != "idle":
            self.history, self.starts = self.history[: self.starts[-1]], self.starts[:-1]
        self.status, self.call, self.queue, self.undone = "idle", None, [], []
        self.planted.append(self.in_history)

    @property
    def in_history(self):
        return {word for _, text in self.history for word in PLANTED.findall(text)}

    def delete_earlier(self, choice):
        """Delete one of the conversations that were left behind."""
        if earlier := len(self.planted) - 1:
            del self.planted[choice % earlier]

    def delete(self):
        """Delete the conversation in use, and go on in an empty one."""
        self._require_rest()
        self.history, self.starts, self.planted[-1] = [], [], set()
        self.status, self.call, self.queue, self.undone = "idle", None, [], []

    def _require_rest(self):
        if self.status in ("running", "waiting"):
            raise BusyError

    def _close(self):
        if self.call:
            self._result("unknown" if self.call in ("linger", "delegate") else "error")
        self.status = "idle"

    def _result(self, label):
        self.history.append(("tool", label))
        self.call = None

    def _begin(self, text):
        self.planted[-1].add(text.split()[-1])
        self.starts.append(len(self.history))
        self.history.append(("user", text))
        self.undone, self.steered = [], False
        self._advance()

    def _deliver(self, kind):
        if item := next((item for item in self.queue if item[0] == kind), None):
            self.queue.remove(item)
            self.history.append(("user", item[1]))
            self.steered = True
        return item

    def _advance(self):
        self.status = None
        while self.status is None:
            if self.call:
                self._settle_call()
            elif not self.steered and self._deliver("steer"):
                continue
            elif self.history[-1][0] != "assistant":
                self._ask_model()
            elif not self._deliver("follow_up"):
                self.status = "idle"

    def _settle_call(self):
        if self.pending:
            self.status = "waiting"
        elif self.call == "delegate":
            self._settle_task()
        elif self.call == "linger":
            self._result("unknown")
        elif self.call == "refund" and not self.decision:
            self._result("error")
        else:
            self.effects.append(self.call)
            self._result(f"{self.call} done")

    def _settle_task(self):
        action, again, self.task_started = self._action, self.task_started, True
        if action in TOOLS and not again and (action != "refund" or self.decision):
            self.effects.append(action)
        if action == "stall" or (action == "linger" and not again):
            self.status = "running"
        else:
            self._result("answer")

    def _ask_model(self):
        self.requests.append(list(self.history))
        role, text = self.history[-1]
        word = text.split()[0] if role == "user" else None
        if word in ("stall", "linger"):
            self.status = "running"
        if word == "linger":
            self.effects.append(word)
        if word == "delegate":
            self.task, self.task_started = text.split(), False
            self.planted[-1].add(self.task[-1].replace("said", "private"))
        if word != "stall":
            self.call = word if word in (*TOOLS, "delegate") else None
            self.decision, self.steered = None, False
            self.history.append(("assistant", self.call or "answer"))
