"""What a conversation should hold, worked out on plain lists. A message is a role and a label."""

from dataclasses import dataclass, field

from agents_kit import BusyError, InvalidStateError

TOOLS = ("charge", "refund", "linger")


@dataclass
class Reference:
    """The model calls the tool that the user's first word names, stalls at `stall`, and otherwise answers."""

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
        return self.call == "refund" and self.decision is None

    def decide(self, allow):
        if self.pending:
            self.decision = allow

    def steer(self, text):
        self.queue.append(("steer", text, self.status == "idle"))

    def follow_up(self, text):
        self.queue.append(("follow_up", text, self.status == "idle"))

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

    def _require_rest(self):
        if self.status in ("running", "waiting"):
            raise BusyError

    def _close(self):
        if self.call:
            self._result("unknown" if self.call == "linger" else "error")
        self.status = "idle"

    def _result(self, label):
        self.history.append(("tool", label))
        self.call = None

    def _begin(self, text):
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
        elif self.call == "linger":
            self._result("unknown")
        elif self.call == "refund" and not self.decision:
            self._result("error")
        else:
            self.effects.append(self.call)
            self._result(f"{self.call} done")

    def _ask_model(self):
        self.requests.append(list(self.history))
        role, text = self.history[-1]
        word = text.split()[0] if role == "user" else None
        if word in ("stall", "linger"):
            self.status = "running"
        if word == "linger":
            self.effects.append(word)
        if word != "stall":
            self.call, self.decision, self.steered = word if word in TOOLS else None, None, False
            self.history.append(("assistant", self.call or "answer"))
