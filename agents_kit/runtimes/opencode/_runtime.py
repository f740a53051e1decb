"""OpenCode as a runtime: its sessions, providers and permissions."""

import json
import os
import secrets
from contextlib import suppress
from fnmatch import fnmatchcase

from _kit_core.errors import InvalidConfigError, NotFoundError
from _kit_core.values import digest
from agents_kit._runs.setup import Setup
from agents_kit.config import AgentConfig, CustomToolApproval, OpenCodeConfig
from agents_kit.runtimes.native._runtime import NativeRuntime, cwd_of
from agents_kit.runtimes.opencode._events import Fields, OpenCodeTurn
from agents_kit.runtimes.opencode._link import OpenCodeLink
from providers_kit import ModelInfo
from providers_kit._json import merged
from providers_kit._vendors import config_from_env

_OWN_IDS = {"openai-responses": "openai", "gemini": "google", "grok": "xai"}
"""What OpenCode calls a provider, where that differs."""
_PACKAGES = {"openai-responses": "@ai-sdk/openai", "grok": "@ai-sdk/openai", "anthropic": "@ai-sdk/anthropic"}
_PREFIX = "agents-kit-"
_GUARDED = ("bash", "edit")
# Sub-agents and questions would wait in places that the journal does not follow.
_NEVER = ("task", "question", "plan_enter", "plan_exit")


class OpenCodeRuntime(NativeRuntime[OpenCodeLink]):
    name = "OpenCode"
    unguarded = ("read", "glob", "grep", "webfetch", "websearch", "skill", "todowrite", "lsp")

    def __init__(self, agent: AgentConfig, config: OpenCodeConfig) -> None:
        self._config = config
        super().__init__(agent, config)
        self._password = config.password if config.url else secrets.token_urlsafe(32)
        self._secrets.add(self._password or "")
        if config.url and config.settings:
            self._refuse("change the settings of a server that it did not start")

    def _check_model(self, selector: str | None) -> None:
        super()._check_model(selector)
        if selector and not all(selector.partition("/")):
            raise InvalidConfigError(f"The model {selector!r} is not 'provider/model'.", "See list_models().")

    async def check(self, setup: Setup) -> None:
        await super().check(setup)
        context = setup.workspace.context
        if setup.tools:
            self._refuse(f"offer Python tools such as {next(iter(setup.tools))}", 'Use runtime="codex"')
        if setup.settings.reasoning_effort is not None:
            self._refuse("set reasoning_effort")
        if context.roots and context.sandbox != "full_access":
            self._refuse(f"enforce sandbox={context.sandbox!r}", 'Give the workspace sandbox="full_access"')

    def signature(self, setup: Setup) -> str:
        return digest(self.name, cwd_of(setup))

    async def open_turn(self, setup: Setup, thread: str | None) -> OpenCodeTurn:
        selector, directory = setup.settings.model, cwd_of(setup)
        link = await self._link(selector)
        agent = (await link.request("GET", "/agent", directory))[0]  # The default one comes first.
        rules, session = self._permissions(setup, agent["permission"]), None
        if thread:
            with suppress(NotFoundError):
                session = await link.request("GET", f"/session/{thread}", directory)
        if session is None or session.get("permission") != rules:
            # With a title, OpenCode makes no model call to think of one.
            fields = {"title": f"agents-kit {setup.conversation_id}", "permission": rules}
            session = await link.request("POST", "/session", directory, fields)
        options = {"agent": agent["name"]}
        if setup.instructions:
            options["system"] = setup.instructions
        if selector:
            options["model"] = {
                "providerID": self._provider(selector)[0],
                "modelID": selector.partition("/")[2],
            }
        turn = OpenCodeTurn(link, session["id"], directory, options, self._will_ask)
        turn.model = selector or ""
        return turn

    async def abandon(self, setup: Setup, thread: str) -> None:
        if self._config.url and thread.startswith("ses"):
            with suppress(NotFoundError):
                await (await self._link(None)).request("POST", f"/session/{thread}/abort", cwd_of(setup), {})

    async def _models(self) -> list[ModelInfo]:
        listed = await (await self._link(self.defaults.model)).request("GET", "/config/providers", os.sep)
        return [
            ModelInfo(
                selector=f"{provider['id'].removeprefix(_PREFIX)}/{name}",
                display_name=model.get("name"),
                context_window=model["limit"]["context"] or None,
                supports_tools=model["capabilities"]["toolcall"],
            )
            for provider in listed["providers"]
            for name, model in provider["models"].items()
        ]

    async def _link(self, selector: str | None) -> OpenCodeLink:
        """A server takes its providers when it starts, so each model that needs an entry has its own."""
        provider, entry = self._provider(selector) if selector else ("", None)

        def connect() -> OpenCodeLink:
            env = {
                **self._env,
                "OPENCODE_CONFIG_CONTENT": json.dumps(self._settings({provider: entry} if entry else {})),
                "OPENCODE_SERVER_USERNAME": self._config.username,
                "OPENCODE_SERVER_PASSWORD": self._password or "",
                "OPENCODE_DISABLE_AUTOUPDATE": "1",
            }
            return OpenCodeLink(self._config, env, self._password)

        return await self._linked(selector if selector and entry else "", connect)

    def _settings(self, providers: Fields) -> Fields:
        try:
            inherited = dict(json.loads(self._env.get("OPENCODE_CONFIG_CONTENT") or "{}"))
        except (ValueError, TypeError):
            raise InvalidConfigError(
                "OPENCODE_CONFIG_CONTENT is not a JSON object.", "Mend or unset it."
            ) from None
        ours = {"provider": providers, "share": "disabled", "experimental": {"continue_loop_on_deny": True}}
        return merged(merged(inherited, ours), self._config.settings)

    def _provider(self, selector: str) -> tuple[str, Fields | None]:
        """OpenCode's id for a selector's provider, and an entry for it if its address is not the usual."""
        vendor, _, model = selector.partition("/")
        server = self._server_of(selector)
        is_usual = server and vendor != "ollama" and server.base_url == config_from_env(vendor, {}).base_url
        if server is None or is_usual or self._config.url:
            return _OWN_IDS.get(vendor, vendor), None
        url = server.base_url.rstrip("/") + ("/v1" if vendor in ("ollama", "anthropic") else "")
        return _PREFIX + vendor, {
            "npm": _PACKAGES.get(vendor, "@ai-sdk/openai-compatible"),
            "options": {"baseURL": url, "apiKey": server.api_key or "none"},
            "models": {model: {"modalities": {"input": ["text", "image"], "output": ["text"]}}},
        }

    def _will_ask(self, permission: str) -> bool:
        return permission in _GUARDED or self._config.tool_approval is CustomToolApproval.INTERACTION

    def _permissions(self, setup: Setup, own: list[Fields]) -> list[Fields]:
        """The session's rules, of which the last match counts. What the user's rules deny stays denied."""
        if setup.workspace.context.sandbox != "full_access":
            return [_rule("*", "*", "deny")]  # The workspace has no roots, so there is nothing to reach.
        rules = []
        if self._config.tool_approval is CustomToolApproval.INTERACTION:
            rules += [_unless_denied(rule, rule["permission"], "ask") for rule in own]
        for permission, action in {**dict.fromkeys(_GUARDED, "ask"), "external_directory": "allow"}.items():
            matching = [rule for rule in own if fnmatchcase(permission, rule["permission"])]
            rules += [_unless_denied(rule, permission, action) for rule in matching]
        return rules + [_rule(permission, "*", "deny") for permission in _NEVER]


def _rule(permission: str, pattern: str, action: str) -> Fields:
    return {"permission": permission, "pattern": pattern, "action": action}


def _unless_denied(rule: Fields, permission: str, action: str) -> Fields:
    return _rule(permission, rule["pattern"], "deny" if rule["action"] == "deny" else action)
