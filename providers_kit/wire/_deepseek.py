"""DeepSeek at its Anthropic address, which is the only one where it searches the web."""

from dataclasses import replace
from urllib.parse import urlsplit

from providers_kit._protocol import ModelRequest
from providers_kit.models._hosted import hosted_tools, not_hosted
from providers_kit.models._profile import Profile
from providers_kit.transport._endpoint import Endpoint
from providers_kit.wire._adapter import Prepared
from providers_kit.wire._anthropic import AnthropicAdapter
from providers_kit.wire._web import refuse_limits


class DeepSeekSearchAdapter(AnthropicAdapter):
    def __init__(self, chat: Endpoint) -> None:
        url = urlsplit(chat.config.base_url)
        root = url.path.rstrip("/").removesuffix("/v1").removesuffix("/beta")
        address = url._replace(path=f"{root}/anthropic").geturl()
        endpoint = Endpoint(chat.config.model_copy(update={"base_url": address}), chat.pool)
        endpoint.credentials = chat.credentials  # One token is refreshed, and kept out of what is stored.
        super().__init__(endpoint)

    async def prepare(self, request: ModelRequest, profile: Profile) -> Prepared:
        for tool in hosted_tools(request):
            if tool.name != "web_search":
                raise not_hosted(f"{self.name}/{request.model}", tool.name)
            refuse_limits(self.name, tool)  # It ignores fields that it lacks, and documents none of these.
        headers = {"anthropic-version": "2023-06-01", **request.options.headers}
        options = request.options.model_copy(update={"headers": headers})
        prepared = await super().prepare(replace(request, options=options), profile.without("output_format"))
        return prepared._replace(options=prepared.options or options)
