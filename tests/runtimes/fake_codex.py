"""A stand-in for `codex app-server`, which does what the last word of each prompt names."""

import json
import os
import sys
import time
import uuid
from pathlib import Path

HOME = Path(os.environ["HOME"])


def send(**message):
    print(json.dumps(message), flush=True)


class Turn:
    def __init__(self, thread):
        self.place = {"threadId": thread, "turnId": uuid.uuid4().hex}
        self.note("turn/started", turn={"id": self.place["turnId"]})
        self.note("item/completed", item={"type": "userMessage", "id": "u"})
        self.asked = {}
        self.ran = []

    def note(self, method, **params):
        send(method=method, params=self.place | params)

    def ask(self, method, id="r", **params):
        send(id=id, method=method, params=self.place | params)

    def end(self, text=None, status="completed"):
        if text:
            self.note("item/completed", item={"type": "agentMessage", "id": "m", "text": text})
        self.note("turn/completed", turn={"status": status})

    def play(self, word):
        item = {"type": "commandExecution", "id": "c", "command": "make", "cwd": "/", "processId": "1"}
        if word in ("die", "crash"):
            if word == "crash":
                self.note("item/started", item=item)
            sys.exit(f"panic near {os.environ['OPENAI_API_KEY']}")
        elif word == "hang":
            time.sleep(300)
        elif word in ("ask", "pair"):
            self.asked = dict.fromkeys(["first", "second"][: 1 + (word == "pair")])
            for name in self.asked:
                self.ask("item/commandExecution/requestApproval", name, itemId=name, command=name, cwd="/")
        elif fault := FAULTS.get(word):
            fault(self)
        else:
            self.note("something/new")
            self.end("Fine.")

    def decided(self, name, decision):
        """Like the real one, it reports no result until every request is answered."""
        self.asked[name] = decision
        if all(self.asked.values()):
            for name, decision in self.asked.items():
                status = "completed" if decision == "accept" else "declined"
                item = {"type": "commandExecution", "id": name, "command": name, "cwd": "/", "status": status}
                self.note("item/completed", item=item)
            self.end(json.dumps(self.asked))


FAULTS = {
    "garbage": lambda turn: print("<html>", flush=True),
    "shapeless": lambda turn: turn.note("item/completed", item=7),
    "request": lambda turn: turn.ask("item/novel/request"),
    "empty": Turn.end,
    "retries": lambda turn: [turn.note("error", willRetry=True, error={"message": "503"}) for _ in range(9)],
}

(HOME / "pid").write_text(str(os.getpid()))
for line in sys.stdin:
    with (HOME / "received").open("a") as log:
        log.write(line)
    message = json.loads(line)
    method, params = message.get("method"), message.get("params", {})
    if method and "id" in message:
        thread = {"id": params.get("threadId") or uuid.uuid4().hex}
        send(id=message["id"], result={"thread": thread, "model": "own"})
    if method == "turn/start":
        turn = Turn(params["threadId"])
        turn.play(params["input"][-1]["text"].split()[-1])
    elif method == "turn/interrupt":
        turn.end(status="interrupted")
    elif "result" in message:
        turn.decided(message["id"], message["result"]["decision"])
