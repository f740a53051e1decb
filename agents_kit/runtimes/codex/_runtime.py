"""Codex as a runtime: its threads, models and sandbox."""

import json
import sys
from contextlib import suppress
from typing import Any

from _kit_core.values import digest
from agents_kit._runs.setup import Setup
from agents_kit._values.workspaces import WorkspaceContext
from agents_kit.config import AgentConfig, CodexConfig, CustomToolApproval
from agents_kit.runtimes.codex._events import CodexTurn
from agents_kit.runtimes.codex._link import CodexLink, Message, RefusedError
from agents_kit.runtimes.native._runtime import NativeRuntime, cwd_of
from providers_kit import ModelInfo, OpenAIConfig

_PROVIDER = "agents_kit"
_RESPONSES_VENDORS = ("openai", "openai-responses", "grok", "ollama")
_OWN_TOOLS = ("bash", "apply_patch", "exec_command", "write_stdin")
# Sub-agents and goals would work outside the turn that the journal follows.
_FEATURES_OFF = ("multi_agent", "goals", "unbounded_connection_retries")


class CodexRuntime(NativeRuntime[CodexLink]):
    name = "Codex"
    unguarded = (*_OWN_TOOLS, "read", "write", "edit", "web_search", "view_image", "mcp__server__tool")

    def __init__(self, agent: AgentConfig, config: CodexConfig) -> None:
        super().__init__(agent, config)
        self._config = config
        self._secrets.add(config.token or "")
        if sys.platform == "win32" and (config.url or "").startswith("unix://"):
            self._refuse("attach to a unix:// address on Windows", "Give a ws:// address")

    def _check_model(self, selector: str | None) -> None:
        super()._check_model(selector)
        if selector and "/" in selector and selector.partition("/")[0] not in _RESPONSES_VENDORS:
            vendors = ", ".join(_RESPONSES_VENDORS)
            self._refuse(f"call {selector}, as it speaks only the Responses API", f"Choose one of {vendors}")

    async def check(self, setup: Setup) -> None:
        await super().check(setup)
        self._sandbox(setup.workspace.context)
        if taken := [name for name in _OWN_TOOLS if name in setup.tools]:
            self._refuse(f"offer a tool named {taken[0]}, as it has its own", "Rename or drop the tool")

    def signature(self, setup: Setup) -> str:
        # Tools are fixed for good, and a thread that Codex still has loaded ignores the rest when resumed.
        provider = self._provider(setup.settings.model) or {}
        fixed = [
            _tool_specs(setup),
            _instructions(setup),
            provider.get("name"),
            _is_online(setup.workspace.context),
            _has_files(setup.workspace.context),
        ]
        return digest(self.name, json.dumps(fixed))

    async def open_turn(self, setup: Setup, thread: str | None) -> CodexTurn:
        link, options, opened = await self._link(), self._thread_options(setup), None
        if thread:
            with suppress(RefusedError):  # It is on another machine, or another Codex has it open.
                opened = await link.request("thread/resume", threadId=thread, excludeTurns=True, **options)
        opened = opened or await link.request("thread/start", dynamicTools=_tool_specs(setup), **options)
        turn = CodexTurn(link, opened["thread"]["id"], self._turn_options(setup))
        turn.model = setup.settings.model or opened["model"]
        return turn

    async def abandon(self, setup: Setup, thread: str) -> None:
        if self._config.url:
            link = await self._link()
            with suppress(RefusedError, LookupError, TypeError):  # Then it has no such turn.
                latest = (await link.request("thread/turns/list", threadId=thread, limit=1))["data"][0]
                if latest["status"] == "inProgress":
                    await link.request("turn/interrupt", threadId=thread, turnId=latest["id"])

    async def _models(self) -> list[ModelInfo]:
        link, models, cursor = await self._link(), [], None
        while True:
            page = await link.request("model/list", cursor=cursor)
            models += [
                ModelInfo(selector=model["model"], display_name=model["displayName"], supports_tools=True)
                for model in page["data"]
            ]
            if not (cursor := page.get("nextCursor")):
                return models

    async def _link(self) -> CodexLink:
        return await self._linked("", lambda: CodexLink(self._config, self._env))

    def _thread_options(self, setup: Setup) -> Message:
        """The sandbox is set for each turn instead: here it would make Codex store the folder as trusted."""
        context, selector = setup.workspace.context, setup.settings.model
        config: dict[str, Any] = {f"features.{name}": False for name in _FEATURES_OFF}
        config["shell_environment_policy.ignore_default_excludes"] = False  # Commands get no API keys.
        config |= self._config.settings
        if not _is_online(context):
            config["web_search"] = "disabled"
        options = {"cwd": cwd_of(setup), "developerInstructions": _instructions(setup), "config": config}
        if provider := self._provider(selector):
            config[f"model_providers.{_PROVIDER}"] = provider
            options["modelProvider"] = _PROVIDER
        return {**options, "model": _model(setup)}

    def _provider(self, selector: str | None) -> Message | None:
        """A provider entry for the thread, or `None` to use Codex's own login."""
        server = self._server_of(selector)
        if server is None or (server.base_url == OpenAIConfig().base_url and not server.api_key):
            return None
        url = server.base_url.rstrip("/") + ("/v1" if server.name == "ollama" else "")
        key = {"experimental_bearer_token": server.api_key} if server.api_key else {}
        return {"name": server.name, "base_url": url, "wire_api": "responses", **key}

    def _turn_options(self, setup: Setup) -> Message:
        context, mode = setup.workspace.context, self._config.tool_approval
        asks_always = mode is CustomToolApproval.INTERACTION or context.sandbox == "full_access"
        asking = "untrusted" if asks_always else "on-request"
        effort = setup.settings.reasoning_effort
        return {
            "cwd": cwd_of(setup),
            "environments": None if _has_files(context) else [],
            "model": _model(setup),
            "sandboxPolicy": self._sandbox(context),
            "approvalPolicy": "never" if mode is CustomToolApproval.ALLOW else asking,
            "approvalsReviewer": "user",
            "effort": "none" if effort == "off" else effort,
        }

    def _sandbox(self, context: WorkspaceContext) -> Message:
        if context.sandbox == "full_access":
            return {"type": "dangerFullAccess"}
        if sys.platform == "win32" and context.roots:  # Codex's sandbox there is off until it is set up.
            what = f"enforce sandbox={context.sandbox!r} on Windows"
            self._refuse(what, 'Give the workspace sandbox="full_access"')
        writable = [root.path for root in context.roots if root.access == "read_write"]
        if context.sandbox == "read_only" or not writable:
            return {"type": "readOnly", "networkAccess": context.network}
        for root in context.roots:
            # Codex can write wherever it works, and all the way down from each root.
            exposed = any(root.path.is_relative_to(path) for path in writable) or (
                context.cwd and context.cwd.is_relative_to(root.path) and context.cwd not in writable
            )
            if root.access == "read_only" and exposed:
                self._refuse(f"keep {root.path} read-only", "Keep it apart from cwd and the writable roots")
        return {
            "type": "workspaceWrite",
            "writableRoots": list(map(str, writable)),
            "networkAccess": context.network,
            "excludeSlashTmp": True,
            "excludeTmpdirEnvVar": True,
        }


def _model(setup: Setup) -> str | None:
    return setup.settings.model and setup.settings.model.split("/", 1)[-1]


def _has_files(context: WorkspaceContext) -> bool:
    return bool(context.roots) or context.sandbox == "full_access"


def _is_online(context: WorkspaceContext) -> bool:
    return context.network or context.sandbox == "full_access"


def _instructions(setup: Setup) -> str | None:
    sections = [
        setup.instructions,
        *dict.fromkeys(tool.instructions for tool in setup.tools.values()),
    ]
    return "\n\n".join(filter(None, sections)) or None


def _tool_specs(setup: Setup) -> list[Message]:
    return [
        {
            "type": "function",
            "name": spec.name,
            "description": spec.description,
            "inputSchema": spec.parameters,
        }
        for spec in (tool.spec for tool in setup.tools.values())
    ]
