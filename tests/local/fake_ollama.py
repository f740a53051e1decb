"""A fake Ollama, which also plays a download mirror and the Hugging Face hub. Runs as `ollama serve` too."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

STUBBORN_RUNNER = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(300)"


class FakeOllama(ThreadingHTTPServer):
    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.models = {}  # Name to capabilities, newest first.
        self.library = "works"  # Or "unreachable", "silent" or "cut".
        self.files = {}  # By the last part of the path.
        self.damaged = set()  # The files that do not arrive as they are.
        self.blobs = {}
        self.requests = []
        self.logins = set()
        self.created = None
        self.answers = []  # The next chats' text. One that ends in "<cut>" or "<hang>" does so.
        self.chats = []
        self.embedded = []
        self.ended = threading.Event()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, *objects, status=200, body=b"", headers=None):
        body = body or "\n".join(map(json.dumps, objects)).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def body(self):
        if "Content-Length" in self.headers:
            return self.rfile.read(int(self.headers["Content-Length"]))
        content = b""
        while size := int(self.rfile.readline(), 16):
            content += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return content

    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.logins.add(self.headers["Authorization"])
        name = self.path.rpartition("/")[2]
        if self.path == "/api/version":
            self.reply({"version": "0.24.0"})
        elif self.path == "/api/tags":
            cloud = {"remote_host": "https://cloud.invalid", "size": 384}
            models = [
                {"name": m, "size": 10**9} | (cloud if "cloud" in m else {}) for m in self.server.models
            ]
            self.reply({"models": models})
        elif content := self.server.files.get(name) or self.server.blobs.get(name):
            etag = hashlib.sha256(content).hexdigest()
            if name.endswith(".json"):  # The hub keeps small files in git.
                etag = hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
            content = content[::-1] if name in self.server.damaged else content
            self.reply(body=content, headers={"ETag": etag, "X-Repo-Commit": "a" * 40})
        else:
            self.reply(status=404)

    do_HEAD = do_GET  # noqa: N815

    def do_POST(self):
        self.server.requests.append(self.path)
        if self.path.startswith("/api/blobs/"):
            self.server.blobs[self.path.rpartition("/")[2]] = self.body()
            return self.reply(status=201)
        request = json.loads(self.body())
        if self.path == "/api/embed":
            self.server.embedded += request["input"]
            return self.reply({"embeddings": [[1.0, len(text) % 7] for text in request["input"]]})
        if self.path in ("/api/show", "/api/chat") and request["model"] not in self.server.models:
            return self.reply({"error": f"model '{request['model']}' not found"}, status=404)
        if self.path == "/api/chat":
            return self.chat(request)
        if self.path == "/api/show":
            return self.reply({"capabilities": self.server.models[request["model"]], "model_info": {}})
        if self.path == "/api/create":
            self.server.created = request
            self.server.models[request["model"]] = ["tools"]
            return self.reply({"status": "converting model"}, {"status": "success"})
        return self.pull(request["model"])

    def chat(self, request):
        self.server.chats.append(request)
        answer = self.server.answers.pop(0) if self.server.answers else "Nine days."
        self.send_response(200)
        self.send_header("Content-Type", "application/x-ndjson")
        self.end_headers()
        lines = [{"message": {"content": answer.removesuffix("<cut>").removesuffix("<hang>")}, "done": False}]
        if not answer.endswith(("<cut>", "<hang>")):
            lines.append({"message": {"content": ""}, "done": True, "done_reason": "stop"})
        self.wfile.write("".join(json.dumps(line) + "\n" for line in lines).encode())
        if answer.endswith("<hang>"):
            self.server.ended.wait()

    def pull(self, model):
        layer = {"status": "pulling a", "digest": "sha256:a", "total": 2_500_000_000}
        match self.server.library:
            case "works":
                self.server.models[model] = ["tools"]
                self.reply(layer, layer | {"completed": layer["total"]}, {"status": "success"})
            case "unreachable":
                self.reply({"status": "pulling manifest"}, {"error": "dial tcp: no such host"})
            case "cut":
                self.reply(layer)
            case "silent":
                self.server.ended.wait()


if __name__ == "__main__":
    host, port = os.environ["OLLAMA_HOST"].split(":")
    runner = subprocess.Popen([sys.executable, "-S", "-c", STUBBORN_RUNNER])
    with Path(os.environ["FAKE_STARTS"]).open("a") as starts:
        print(json.dumps({"host": host, "pids": [os.getpid(), runner.pid]}), file=starts)
    server = FakeOllama(int(port))
    if "FAKE_EMPTY" in os.environ:
        server.library = "silent"
    else:
        server.models["mine:1b"] = ["tools"]
    server.serve_forever()
