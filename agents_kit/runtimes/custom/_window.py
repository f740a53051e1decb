"""How a model's context window is shared out."""

from dataclasses import dataclass

from _kit_core.errors import ContextOverflowError
from agents_kit.config import CompactionConfig, CustomAgentConfig
from providers_kit import Image, ModelInfo, ModelRequest, estimate_tokens

_ASSUMED_WINDOW = 128_000
_SMALLEST_GUESS = 2048


@dataclass(frozen=True)
class Window:
    """Sizes in tokens. Each share is at most a quarter of the window, which suits small local models."""

    size: int
    config: CompactionConfig

    @property
    def usable(self) -> int:
        return self.size - self._share(self.config.reserve_tokens)

    @property
    def keep(self) -> int:
        return self._share(self.config.keep_recent_tokens)

    @property
    def result_limit(self) -> int:
        return self._share(self.config.max_tool_result_tokens)

    @property
    def summary_limit(self) -> int:
        return self._share(self.config.reserve_tokens) * 2 // 3 + 1

    @property
    def passages(self) -> int:
        return self._share(3000)

    def _share(self, tokens: int) -> int:
        return max(1, min(tokens, self.size // 4))


class Windows:
    """The window of each model: as configured or reported, and lower once an overflow has shown it to be."""

    def __init__(self, config: CustomAgentConfig) -> None:
        self.configured = config.context_window
        self._config = config
        self._learned: dict[str, int] = {}

    def of(self, model: ModelInfo) -> Window:
        size = self.configured or model.context_window or _ASSUMED_WINDOW
        return Window(min(size, self._learned.get(model.selector, size)), self._config.compaction)

    def learn(self, model: ModelInfo, error: ContextOverflowError, refused: ModelRequest) -> None:
        parts = (part for message in refused.messages for part in message.content)
        if error.window is None and any(isinstance(part, Image) for part in parts):
            return  # The limit may be one of bytes, which says nothing of other conversations.
        guess = max(_SMALLEST_GUESS, estimate_tokens(refused) * 3 // 4)
        self._learned[model.selector] = min(self.of(model).size, error.window or guess)
