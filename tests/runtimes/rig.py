"""A scripted loopback model for all three runtimes, and private homes for the real programs."""

import asyncio
import itertools
import json
from collections import deque

from aiohttp import web

from agents_kit import open_agent
from agents_kit.config import CodexConfig, OpenCodeConfig
from agents_kit.tools import coding_tools
from providers_kit import OpenAIConfig, Provider, ProviderConfig
from tests.providers.vendors import chunk, sse

KEY = "sk-scripted-0123456789"
MODEL = "openai/scripted"
CODEX_TOML = """check_for_update_on_startup = false
[analytics]
enabled = false
[features]
plugins = false
remote_plugin = false
apps = false
api_key_model_discovery = false
model_catalog_lookup = false
"""
OPENCODE_OFF = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE")


def private_env(home, dead_end):
    """Whatever a program might fetch by itself is sent to `dead_end`, a server that has none of it."""
    return {
        "HOME": str(home),
        "CODEX_HOME": str(home / ".codex"),
        **{f"XDG_{kind}_HOME": str(home / kind) for kind in ("CONFIG", "DATA", "CACHE", "STATE")},
        **{f"OPENCODE_DISABLE_{name}": "1" for name in OPENCODE_OFF},
        **dict.fromkeys(("HTTPS_PROXY", "https_proxy", "npm_config_registry"), dead_end),
    }


class Rig:
    """A step is a text, a list of (tool, arguments), a `Stall`, or an HTTP status."""

    def __init__(self, runtime, home):
        self.runtime, self.home = runtime, home
        self.steps, self.heard, self.keys = deque(), [], set()
        self.defaults = {}
        self._ids = itertools.count()

    async def __aenter__(self):
        app = web.Application(client_max_size=2**24)
        app.router.add_post("/v1/{path:.*}", self._answer)
        app.router.add_get("/v1/models", self._models)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        (self.home / ".codex").mkdir(exist_ok=True)
        (self.home / ".codex/config.toml").write_text(CODEX_TOML)
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    @property
    def env(self):
        return private_env(self.home, self.url) | {"OPENAI_BASE_URL": f"{self.url}/v1", "OPENAI_API_KEY": KEY}

    @property
    def opencode_settings(self):
        """What the user of an OpenCode would write to make this server its default model."""
        provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{self.url}/v1"}}
        return {"provider": {"own": provider | {"models": {"own": {}}}}, "model": "own/own"}

    def config(self, **fields):
        kind = {"codex": CodexConfig, "opencode": OpenCodeConfig}[self.runtime]
        return kind(**{"env": self.env, **fields})

    def open(self, location, **settings):
        if self.runtime != "custom":
            return open_agent(
                location, **{"model": MODEL, "runtime": self.config(), **self.defaults, **settings}
            )
        provider = Provider.from_config(
            ProviderConfig(kind=OpenAIConfig(base_url=f"{self.url}/v1", api_key=KEY))
        )
        return open_agent(location, model=MODEL, provider=provider, tools=coding_tools(), **settings)

    def will_say(self, text):
        self.steps.append(text)

    def will_run(self, *commands, **more):
        name, field = ("exec_command", "cmd") if self.runtime == "codex" else ("bash", "command")
        self.will_call(*((name, {field: command, **more}) for command in commands))

    def will_call(self, *calls):
        self.steps.append(list(calls))

    def will_stall(self, text):
        self.steps.append(Stall(text))

    def will_refuse(self):
        self.steps.append(400)

    async def _models(self, request):
        return web.json_response({"data": [{"id": "scripted"}]})

    async def _answer(self, request):
        self.heard.append(await request.text())
        self.keys.add(request.headers.get("authorization"))
        step = self.steps.popleft() if self.steps else 400
        if isinstance(step, int):
            return web.json_response({"error": {"message": f"Refused, with the key {KEY}."}}, status=step)
        events = (self._responses if request.path.endswith("responses") else self._chat)(step)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(sse(*(events[:2] if isinstance(step, Stall) else events)))
        if isinstance(step, Stall):
            await asyncio.Event().wait()
        return response

    def _responses(self, step):
        if isinstance(step, str):
            item = {"type": "message", "role": "assistant", "id": f"m{next(self._ids)}", "content": []}
            events = [
                {"type": "response.output_item.added", "item": item},
                {"type": "response.output_text.delta", "delta": step},
            ]
            items = [item | {"content": [{"type": "output_text", "text": step}]}]
        else:
            events = []
            items = [{"type": "function_call", "call_id": id, **call} for id, call in self._calls(step)]
        events += [{"type": "response.output_item.done", "item": item} for item in items]
        usage = {"input_tokens": 10, "output_tokens": 2, "total_tokens": 12}
        return [*events, {"type": "response.completed", "response": {"id": "r", "usage": usage}}]

    def _chat(self, step):
        if isinstance(step, str):
            events = [chunk(role="assistant"), chunk(content=step), chunk("stop")]
        else:
            calls = [
                {"index": n, "id": id, "function": call} for n, (id, call) in enumerate(self._calls(step))
            ]
            events = [chunk(tool_calls=calls), chunk("tool_calls")]
        return [*events, {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 2}}, "[DONE]"]

    def _calls(self, step):
        return [
            (f"c{next(self._ids)}", {"name": name, "arguments": json.dumps(given)}) for name, given in step
        ]


class Stall(str):
    pass


async def chat_in(agent, root=None, **workspace):
    if root:
        root.mkdir(exist_ok=True)
        workspace["root"] = root
    return await (await agent.workspace("work", **workspace)).conversation("chat")
