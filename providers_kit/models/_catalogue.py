"""Context windows from genai-prices, a catalogue that ships inside its package."""

from contextlib import suppress


def catalogued_window(model: str, base_url: str, vendor: str | None) -> int | None:
    """The model's window at that address, or else at its vendor's. The first call is slow, and blocks."""
    from genai_prices.data_snapshot import get_snapshot

    for provider_id, url in [(None, base_url), *([(vendor, None)] if vendor else [])]:
        with suppress(LookupError):
            if window := get_snapshot().find_provider_model(model, None, provider_id, url)[1].context_window:
                return window
    return None
