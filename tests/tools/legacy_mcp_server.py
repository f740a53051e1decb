"""A server of the handshake era that starts at once. Given a command, it also refuses to end."""

import json
import signal
import subprocess
import sys
import time

ANSWERS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "legacy", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "ping", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "pong"}]},
}

if __name__ == "__main__":
    if command := sys.argv[1:]:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        subprocess.Popen(command, start_new_session=True)
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = ANSWERS.get(request["method"])
            answer = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
    if command:
        time.sleep(300)
