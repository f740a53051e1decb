"""The provider names of a selector, and the environment variables that configure each."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit, urlunsplit

from _kit_core.errors import InvalidConfigError
from providers_kit import _config

LOCAL = "local"


class Vendor(NamedTuple):
    config: type[_config.ServerConfig]
    key_variables: tuple[str, ...]
    url_variables: tuple[str, ...]


VENDORS = {
    "ollama": Vendor(_config.OllamaConfig, ("OLLAMA_API_KEY",), ("OLLAMA_HOST",)),
    "openai": Vendor(_config.OpenAIConfig, ("OPENAI_API_KEY",), ("OPENAI_BASE_URL",)),
    "openai-responses": Vendor(_config.OpenAIResponsesConfig, ("OPENAI_API_KEY",), ("OPENAI_BASE_URL",)),
    "anthropic": Vendor(_config.AnthropicConfig, ("ANTHROPIC_API_KEY",), ("ANTHROPIC_BASE_URL",)),
    "deepseek": Vendor(_config.DeepSeekConfig, ("DEEPSEEK_API_KEY",), ("DEEPSEEK_BASE_URL",)),
    "gemini": Vendor(_config.GeminiConfig, ("GEMINI_API_KEY", "GOOGLE_API_KEY"), ("GEMINI_BASE_URL",)),
    "grok": Vendor(_config.GrokConfig, ("XAI_API_KEY", "GROK_API_KEY"), ("XAI_BASE_URL", "GROK_BASE_URL")),
    "chatgpt": Vendor(_config.ChatGPTConfig, (), ("CHATGPT_BASE_URL",)),
}


def split_selector(selector: str) -> tuple[str, str]:
    """Split `provider/model` at its first slash."""
    vendor, _, model = selector.partition("/")
    if vendor not in VENDORS or not model.strip():
        raise InvalidConfigError(
            f"The model {selector!r} is not of the form 'provider/model', as in 'ollama/qwen3'.",
            f"Use 'local', or one of the providers {', '.join(VENDORS)}.",
        )
    return vendor, model


def config_from_env(name: str, env: Mapping[str, str], **given: Any) -> _config.ServerConfig:
    """A vendor's settings from its variables. Those in `given` win, unless they are `None`."""
    vendor = VENDORS[name]
    fields: dict[str, Any] = {
        "api_key": _first(env, vendor.key_variables),
        "base_url": _first(env, vendor.url_variables),
    }
    fields |= {field: value for field, value in given.items() if value is not None}
    if name == "ollama":
        fields["base_url"] = fields["base_url"] and _ollama_url(fields["base_url"])
        fields["num_ctx"] = env.get("OLLAMA_CONTEXT_LENGTH", "").strip().lstrip("0")  # Zero means automatic.
    try:
        return vendor.config(**{field: value for field, value in fields.items() if value})
    except InvalidConfigError as error:
        variables = " and ".join(vendor.url_variables + vendor.key_variables)
        raise InvalidConfigError(str(error), f"Check {variables}.") from None


def keys_in(env: Mapping[str, str]) -> set[str]:
    """Every vendor's key that the environment holds."""
    return {env.get(name, "").strip() for vendor in VENDORS.values() for name in vendor.key_variables}


def key_variable_in(env: Mapping[str, str], name: str) -> str | None:
    """The variable that holds this vendor's key, if one does."""
    return next((variable for variable in VENDORS[name].key_variables if env.get(variable, "").strip()), None)


def _first(env: Mapping[str, str], names: tuple[str, ...]) -> str | None:
    return next((value for name in names if (value := env.get(name, "").strip())), None)


def _ollama_url(host: str) -> str:
    """Read `OLLAMA_HOST` as Ollama does. It may lack a scheme, host or port, or be a listening address."""
    try:
        parts = urlsplit(host if "://" in host else f"http://{host}")
        port = parts.port or (None if "://" in host else 11434)
    except ValueError:
        return host  # The config refuses it, with the remedy.
    name = {None: "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(parts.hostname, parts.hostname or "")
    login, at, _ = parts.netloc.rpartition("@")
    address = (f"[{name}]" if ":" in name else name) + (f":{port}" if port else "")
    return urlunsplit((parts.scheme, login + at + address, *parts[2:]))
