"""OpenAI's chat completions, for its clients and for the front ends that speak it."""

from agents_kit.service._openai._routes import router

__all__ = ["router"]
