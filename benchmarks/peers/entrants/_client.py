"""The HTTP client of the peers, which all reach the model through the `openai` package."""

from openai import DefaultAioHttpClient, DefaultAsyncHttpxClient


def http_client(job):
    """The `openai` package recommends aiohttp for concurrency. Its default client starts sooner."""
    return DefaultAioHttpClient() if job.conversations > 1 else DefaultAsyncHttpxClient()
