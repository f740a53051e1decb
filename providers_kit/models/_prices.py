"""What a model's tokens cost: by the user's own prices, or else by the catalogue inside genai-prices."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from _kit_core.values import Config, default
from providers_kit._config import OllamaConfig, ServerConfig
from providers_kit._messages import Usage
from providers_kit._money import Dollars, OptionalDollars
from providers_kit._vendors import LOCAL, VENDORS
from providers_kit.models._profile import profile_of

if TYPE_CHECKING:
    import genai_prices.types

Tariff = Callable[[Usage], Decimal]
"""Gives the cost of one call."""

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "web_searches_kcount")
# Dollars for a thousand searches, unless the user or the catalogue says. DeepSeek charges only tokens.
_SEARCH_RATES = {"x-ai": Decimal(5), "deepseek": Decimal(0)}
_USUAL_SEARCH_RATE = Decimal(10)


class Price(Config):
    """US dollars for a million tokens. Without a rate of their own, cached tokens cost what input does."""

    input: Dollars
    """US dollars for a million input tokens."""
    output: Dollars
    """US dollars for a million output tokens, reasoning included."""
    cached: OptionalDollars = default(None)
    """US dollars for a million tokens that are read from the prompt cache. `None` takes `input`."""
    cache_write: OptionalDollars = default(None)
    """US dollars for a million tokens that are written to the prompt cache. `None` takes `input`."""
    web_searches: OptionalDollars = default(None)
    """US dollars for a thousand searches that the vendor runs. `None` takes the vendor's list price."""


def _cost_at(price: Price, usage: Usage) -> Decimal:
    """What these tokens and searches cost at this price, in US dollars."""
    fresh = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
    millionths = (
        fresh * price.input
        + usage.cached_tokens * (price.input if price.cached is None else price.cached)
        + usage.cache_write_tokens * (price.input if price.cache_write is None else price.cache_write)
        + usage.output_tokens * price.output
    )
    if usage.web_searches:
        rate = _USUAL_SEARCH_RATE if price.web_searches is None else price.web_searches
        millionths += usage.web_searches * rate * 1000
    return millionths / 1_000_000


class Hosting(NamedTuple):
    """Where a model is served, and its name there."""

    server: ServerConfig
    model: str

    @property
    def is_free(self) -> bool:
        """Any other server on this machine may be a gateway to one that charges."""
        in_cloud = self.model.endswith((":cloud", "-cloud")) or self._host.endswith("ollama.com")
        return isinstance(self.server, OllamaConfig) and not in_cloud

    @property
    def may_be_catalogued(self) -> bool:
        return self._host not in _LOOPBACK or profile_of(self.model).vendor is not None

    @property
    def _host(self) -> str:
        return urlsplit(self.server.base_url).hostname or ""


def usual_hosting(selector: str) -> Hosting | None:
    """What a selector alone tells."""
    vendor, _, model = selector.partition("/")
    known = VENDORS.get("ollama" if selector == LOCAL else vendor)
    return Hosting(known.config.model_construct(), model) if known else None


class PriceList:
    """Each selector is looked up once. The catalogue is slow to load, so that happens in a thread."""

    def __init__(
        self, given: Mapping[str, Price], hosting_of: Callable[[str], Hosting | None] | None
    ) -> None:
        self.given = given
        self._hosting_of = hosting_of or usual_hosting
        self._tariffs: dict[str, Tariff | None] = {}

    def prepare(self, selector: str) -> None:
        """Start the look-up, so that it goes on while the model answers."""
        if selector not in self._tariffs and (hosting := self._settle(selector)):
            asyncio.get_running_loop().run_in_executor(None, self._look_up, selector, hosting)

    async def tariff(self, selector: str) -> Tariff | None:
        if selector not in self._tariffs and (hosting := self._settle(selector)):
            await asyncio.to_thread(self._look_up, selector, hosting)
        return self._tariffs[selector]

    def _settle(self, selector: str) -> Hosting | None:
        """Note the tariff if that needs no catalogue. Otherwise return what to look for there."""
        hosting = self._hosting_of(selector)
        price = self.given.get(selector) or self._by_full_name(selector, hosting)
        if price := price or self._by_bare_name(selector):
            if price.web_searches is None:
                price = price.model_copy(update={"web_searches": _search_rate(selector)})
            self._tariffs[selector] = partial(_cost_at, price)
        elif hosting and hosting.is_free:
            self._tariffs[selector] = lambda _: Decimal(0)
        elif hosting and hosting.may_be_catalogued:
            return hosting
        else:
            self._tariffs[selector] = None
        return None

    def _by_full_name(self, selector: str, hosting: Hosting | None) -> Price | None:
        """A provider for one server takes bare names, while prices name a model as its replies do."""
        if hosting:
            return self.given.get(f"{hosting.server.name}/{hosting.model}")
        return next((price for name, price in self.given.items() if name.partition("/")[2] == selector), None)

    def _by_bare_name(self, selector: str) -> Price | None:
        """A name with a slash is another provider's selector, so it is never taken as a bare one."""
        name = selector.partition("/")[2]
        return None if "/" in name else self.given.get(name)

    def _look_up(self, selector: str, hosting: Hosting) -> None:
        self._tariffs[selector] = _catalogued(hosting)


def _search_rate(selector: str) -> Decimal | None:
    return _SEARCH_RATES.get(profile_of(selector.rpartition("/")[2]).vendor or "")


def _catalogued(hosting: Hosting) -> Tariff | None:
    """The price at the server's address, or else the list price of the model's vendor. This blocks."""
    from genai_prices.data_snapshot import get_snapshot

    vendor = profile_of(hosting.model).vendor
    for provider_id, url in [(None, hosting.server.base_url), *([(vendor, None)] if vendor else [])]:
        with suppress(LookupError):
            _, model = get_snapshot().find_provider_model(hosting.model, None, provider_id, url)
            return partial(_listed_cost, model, _search_rate(hosting.model))
    return None


def _listed_cost(model: "genai_prices.types.ModelInfo", search_rate: Decimal | None, usage: Usage) -> Decimal:
    """Rates may depend on the hour and the request's size. The library's own sum would slow every step."""
    rates = vars(model.get_prices(datetime.now(UTC)))
    # The model reads the conversation again after each hosted call, and the input is the sum of those passes.
    size = usage.input_tokens // (1 + usage.web_searches + usage.web_fetches)
    *of_tokens, of_searches = [_tier(rates.get(name), size) for name in _RATES]
    return _cost_at(_price(*of_tokens, search_rate if of_searches is None else of_searches), usage)


def _tier(rate: "Decimal | genai_prices.types.TieredPrices | None", input_tokens: int) -> Decimal | None:
    if rate is None or isinstance(rate, Decimal):
        return rate
    return next((tier.price for tier in reversed(rate.tiers) if input_tokens > tier.start), rate.base)


@cache
def _price(*rates: Decimal | None) -> Price:
    fresh, output, cached, cache_write, searches = rates
    return Price(
        input=fresh or 0, output=output or 0, cached=cached, cache_write=cache_write, web_searches=searches
    )
