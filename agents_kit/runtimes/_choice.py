"""From a name or a config to a runtime. A program's code is imported only when it is chosen."""

from typing import Any

import providers_kit
from _kit_core.errors import InvalidConfigError, UnsupportedError
from agents_kit._runs.runtime import Runtime
from agents_kit.config import AgentConfig, CodexConfig, CustomAgentConfig, OpenCodeConfig, RuntimeConfig
from agents_kit.runtimes.custom._runtime import CustomRuntime
from providers_kit import ProviderBackend

_CONFIGS: dict[str, type[RuntimeConfig]] = {
    "custom": CustomAgentConfig,
    "codex": CodexConfig,
    "opencode": OpenCodeConfig,
}


def runtime_config(runtime: str | RuntimeConfig, fields: dict[str, Any]) -> RuntimeConfig:
    """The config that `runtime` is or names, with `fields` over it."""
    if isinstance(runtime, str) and runtime in _CONFIGS:
        runtime = _CONFIGS[runtime]()
    if not isinstance(runtime, RuntimeConfig):
        raise InvalidConfigError(
            f"There is no runtime {runtime!r:.80}.", 'Use "custom", "codex" or "opencode".'
        )
    kind = type(runtime)
    if foreign := [name for name in fields if name not in kind.model_fields]:
        raise UnsupportedError(
            f"{kind.__name__} has no setting {foreign[0]}.", 'Leave it out, or use runtime="custom".'
        )
    return kind(**{**dict(runtime), **fields})


def provider_for(config: AgentConfig, given: ProviderBackend | None) -> ProviderBackend | None:
    """The provider that the runtime needs, if any. Raises what building the runtime would."""
    if isinstance(config.runtime, CustomAgentConfig):
        return given or providers_kit.Provider.from_env(model=config.runtime.model)
    make_runtime(config, given)
    return None


def make_runtime(config: AgentConfig, provider: ProviderBackend | None) -> Runtime:
    """This starts nothing."""
    if isinstance(config.runtime, CustomAgentConfig):
        return CustomRuntime(config.runtime, provider)
    if provider is not None:
        raise UnsupportedError(
            "Codex and OpenCode call the model themselves.",
            'Give model="provider/name" instead of a provider.',
        )
    if isinstance(config.runtime, CodexConfig):
        from agents_kit.runtimes.codex._runtime import CodexRuntime

        return CodexRuntime(config, config.runtime)
    from agents_kit.runtimes.opencode._runtime import OpenCodeRuntime

    return OpenCodeRuntime(config, config.runtime)
