"""Where a provider's server is, and how patiently it is called."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from _kit_core.values import Config

TokenSource = Callable[[], Awaitable[str]]
"""Gives a fresh bearer token. It is called before the first request, and again after a 401."""


class TransportConfig(Config):
    """Timeouts and the retry policy, in seconds."""

    connect_timeout: PositiveFloat = 15
    """How long it may take to connect to the server."""
    stall_timeout: PositiveFloat = 600
    """The longest silence of a server. A local model may read a long prompt for minutes."""
    max_retries: NonNegativeInt = 3
    """How often one model call is tried again after a passing fault, such as a 429 or a 5xx."""
    retry_delay: NonNegativeFloat = 0.5
    """The wait before the first retry. It doubles each time, less up to a quarter of jitter."""
    max_retry_delay: NonNegativeFloat = 60
    """The longest wait, also when `Retry-After` asks for more."""


def _http_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("give an http:// or https:// address, such as http://127.0.0.1:8000/v1")
    return url.strip()


def _header_safe(key: str) -> str:
    if not (key.isascii() and key.strip().isprintable()):
        raise ValueError("the key holds a line break or a character outside ASCII; copy it again")
    return key.strip()


Url = Annotated[str, AfterValidator(_http_url), Field(repr=False)]


class ServerConfig(Config):
    """What every kind of server takes. Credentials appear in no repr or dump."""

    name: str
    """The prefix of this server's models in stored history, as in `openai/gpt-5`."""
    base_url: Url
    """The `http://` or `https://` address under which the server's API lies."""
    api_key: Annotated[str, AfterValidator(_header_safe)] | None = Field(
        default=None, repr=False, exclude=True
    )
    """The key to send with each request, or `None` to send none."""
    token_source: TokenSource | None = Field(default=None, repr=False, exclude=True)
    """Gives bearer tokens that expire, in place of `api_key`."""
    headers: dict[str, str] = Field(default_factory=dict, repr=False, exclude=True)
    """Further HTTP headers for each request."""


class OllamaConfig(ServerConfig):
    """Ollama's native API."""

    name: str = "ollama"
    """The prefix of this server's models in stored history."""
    base_url: Url = "http://127.0.0.1:11434"
    """The address under which the server's API lies."""
    num_ctx: PositiveInt | None = None
    """The context window in tokens, up to the model's maximum. `None` takes the Modelfile's, else 16,384."""
    keep_alive: str | float | None = None
    """How long the model stays loaded, in seconds or as text such as `"30m"`. `None` lets Ollama decide."""

    @classmethod
    def local(cls) -> Self:
        """The Ollama on this machine's usual port."""
        return cls()


class OpenAIConfig(ServerConfig):
    """OpenAI's chat completions, or any server that speaks them."""

    name: str = "openai"
    """The prefix of this server's models in stored history."""
    base_url: Url = "https://api.openai.com/v1"
    """The address under which the server's API lies."""


class DeepSeekConfig(OpenAIConfig):
    """DeepSeek, over chat completions."""

    name: str = "deepseek"
    """The prefix of this server's models in stored history."""
    base_url: Url = "https://api.deepseek.com"
    """The address under which the server's API lies."""


class GeminiConfig(OpenAIConfig):
    """Google's Gemini, over chat completions."""

    name: str = "gemini"
    """The prefix of this server's models in stored history."""
    base_url: Url = "https://generativelanguage.googleapis.com/v1beta/openai"
    """The address under which the server's API lies."""


class OpenAIResponsesConfig(ServerConfig):
    """OpenAI's Responses API, with nothing stored on the server."""

    name: str = "openai-responses"
    """The prefix of this server's models in stored history."""
    base_url: Url = "https://api.openai.com/v1"
    """The address under which the server's API lies."""


class ChatGPTConfig(OpenAIResponsesConfig):
    """The Responses API on a ChatGPT subscription, which takes a login and no key."""

    name: str = "chatgpt"


class GrokConfig(OpenAIResponsesConfig):
    """xAI's Grok, over the Responses API."""

    name: str = "grok"
    """The prefix of this server's models in stored history."""
    base_url: Url = "https://api.x.ai/v1"
    """The address under which the server's API lies."""


class AnthropicConfig(ServerConfig):
    """Anthropic's Messages API."""

    name: str = "anthropic"
    """The prefix of this server's models in stored history."""
    base_url: Url = "https://api.anthropic.com"
    """The address under which the server's API lies."""


class ProviderConfig(Config):
    """One server and the transport to it."""

    kind: OllamaConfig | OpenAIConfig | OpenAIResponsesConfig | AnthropicConfig
    """The server: its wire format, address and credentials."""
    transport: TransportConfig = Field(default_factory=TransportConfig)
    """The timeouts and retries of calls to it."""
