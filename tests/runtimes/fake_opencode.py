"""A stand-in for `opencode serve`, which does what the last word of each prompt names."""

import base64
import json
import os
import queue
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LOGIN = "Basic " + base64.b64encode(f"opencode:{os.environ['OPENCODE_SERVER_PASSWORD']}".encode()).decode()
streams, frozen = [], threading.Event()


def play(session, word):
    def emit(kind, **fields):
        streams[-1].put(json.dumps({"type": kind, "properties": {"sessionID": session, **fields}}))

    if word == "die":
        os.write(2, f"panic near {os.environ['OPENAI_API_KEY']}".encode())
        os._exit(1)
    emit("session.status", status={"type": "busy"})
    emit("message.updated", info={"id": "m", "role": "assistant", "providerID": "own", "modelID": "own"})
    if word == "hang":
        frozen.set()
    elif word == "garbage":
        streams[-1].put("<html>")
    elif word == "shapeless":
        emit("message.part.updated", part=7)
    else:
        emit("something.new")
        emit("message.part.updated", part={"id": "p", "messageID": "m", "type": "text", "text": "Fine."})
        emit("session.status", status={"type": "idle"})


class Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        path = self.path.partition("?")[0]
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
        if frozen.is_set():
            threading.Event().wait()
        self.send_response(200 if self.headers["authorization"] == LOGIN else 401)
        self.end_headers()
        if path == "/event":
            streams.append(stream := queue.Queue())
            stream.put('{"type": "server.connected"}')
            while True:
                self.wfile.write(f"data: {stream.get()}\n\n".encode())
        if path.endswith("prompt_async"):
            play(path.split("/")[2], body["parts"][-1]["text"].split()[-1])
        answer = [{"name": "build", "permission": []}] if path == "/agent" else {"id": uuid.uuid4().hex}
        self.wfile.write(json.dumps(answer).encode())

    do_GET = do_POST = handle_request  # noqa: N815

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
Path(os.environ["HOME"], "pid").write_text(str(os.getpid()))
print(f"opencode server listening on http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
