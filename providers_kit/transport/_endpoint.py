"""Requests to one server, and its failures as errors with no credential in them."""

import asyncio
import errno
import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from io import BytesIO
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, urlsplit

from _kit_core.errors import IntegrationError, InvalidConfigError, KitError, LimitError, ProtocolError
from _kit_core.values import well_formed
from providers_kit._config import AnthropicConfig, OllamaConfig, ServerConfig
from providers_kit._json import dumps, loads
from providers_kit._protocol import RequestOptions, ResponseInfo
from providers_kit._vendors import VENDORS
from providers_kit.transport._credentials import Credentials, Login
from providers_kit.transport._faults import ReportedError, TransientError, retry_after
from providers_kit.transport._pool import Pool

if TYPE_CHECKING:
    from aiohttp import ClientResponse

MAX_BODY_BYTES = 256 * 1024 * 1024
LOOPBACK = ("127.0.0.1", "localhost", "::1")
_MAX_ERROR_BYTES = 64 * 1024
_MAX_QUOTE = 400
_MAX_SINGLE_WRITE = 1024 * 1024
_DRAIN_SECONDS = 0.1
_REFUSED_WAIT = 0.2


class Endpoint:
    """One attempt at a time; the caller retries."""

    def __init__(self, config: ServerConfig, pool: Pool, login: Login | None = None) -> None:
        self.config = config
        self.pool = pool
        self._login = login
        self._is_ollama = isinstance(config, OllamaConfig)
        is_anthropic = isinstance(config, AnthropicConfig)
        self.credentials = Credentials(config, "x-api-key" if is_anthropic else None, login)
        self._headers = {"content-type": "application/json"}
        url = urlsplit(config.base_url)
        path = url.path.rstrip("/")
        # People copy these addresses with and without the prefix that every path has.
        if is_anthropic:
            self._headers["anthropic-version"] = "2023-06-01"
            path = path.removesuffix("/v1")
        elif self._is_ollama:
            path = path.removesuffix("/api").removesuffix("/v1")
        self.url = SplitResult(url.scheme, url.netloc.rpartition("@")[2], path, url.query, url.fragment)
        self._root = f"{url.scheme}://{self.url.netloc}{path}"
        self.is_local = url.hostname in LOOPBACK
        usual = urlsplit(type(config).model_fields["base_url"].default)
        self.is_vendors_own = usual.hostname == url.hostname and not self._is_ollama
        vendor = VENDORS.get(config.name)
        keys = vendor.key_variables if vendor else ()
        self._key_setting = f"{keys[0]} (or api_key)" if keys else "api_key"
        self._url_setting = f"{vendor.url_variables[0]} (or base_url)" if vendor else "base_url"

    @asynccontextmanager
    async def open(
        self, path: str, body: bytes | None, options: RequestOptions
    ) -> "AsyncIterator[ClientResponse]":
        """POST the body, or GET without one. A `ReportedError` is the caller's to `explain`."""
        await self.pool.prepare(with_tls=self.url.scheme == "https")
        import aiohttp

        response = None
        try:
            response = await self._send_authorized(path, body, options)
            self.pool.responses.add(response)
            if response.status >= 300:
                raise await _reported(response)
            yield response
            await _drain(response)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            self.pool.check_open()
            # The cause is dropped, since its repr holds the request's headers.
            raise self._transport_fault(error, options) from None
        finally:
            if response is not None:
                self.pool.responses.discard(response)
                response.release()  # This closes the connection unless the body was read to its end.

    async def json(
        self, path: str, body: Any = None, *, model: str = "", timeout: float | None = None
    ) -> Any:
        data = None if body is None else dumps(body)
        options, content = RequestOptions(timeout=timeout), bytearray()
        try:
            async with self.open(path, data, options) as response:
                while chunk := await response.content.readany():
                    content += chunk
                    if len(content) > MAX_BODY_BYTES:
                        raise self.endless(f"{MAX_BODY_BYTES >> 20} MiB")
        except ReportedError as error:
            raise self.explain(error, model, options) from None
        try:
            return loads(bytes(content))
        except ValueError:
            raise self.nonsense("the body is not JSON") from None

    def nonsense(self, what: str) -> TransientError:
        """The error for an answer that breaks the wire format."""
        cause = f"{self._subject()} sent a broken reply: {what}"
        return TransientError(cause, f"Check that {self._url_setting} names this API.", final=ProtocolError)

    def endless(self, limit: str) -> LimitError:
        return LimitError(
            f"{self._subject()} sent a reply of more than {limit}, which was cut off.",
            "Set max_output_tokens, or use another model.",
        )

    @cached_property
    def _proxy(self) -> str | None:
        # Like Ollama's own client, never look for this machine's Ollama through a proxy.
        return None if self._is_ollama and self.is_local else self.pool.proxy_for(self.url)

    @cached_property
    def _lacks_key(self) -> bool:
        """Whether this is the vendor's own service, which would refuse the request after receiving it."""
        config = self.config
        return self.is_vendors_own and not (config.api_key or config.token_source or config.headers)

    async def _send_authorized(
        self, path: str, body: bytes | None, options: RequestOptions
    ) -> "ClientResponse":
        login = None if "authorization" in map(str.lower, options.headers) else self._login
        if login and (token := await login.token()):
            return await self._send_logged_in(path, body, login, token, options)
        if self._lacks_key and not options.headers:
            or_login = f" Or use a subscription. {login.why_unused or login.remedy}" if login else ""
            raise InvalidConfigError(
                f"There is no API key for {self.config.name}.", f"Set {self._key_setting}.{or_login}"
            )
        headers = await self.credentials.headers()
        response = await self._send(path, body, headers, options)
        if response.status == 401 and self.credentials.refreshable:
            response.release()
            response = await self._send(path, body, await self.credentials.headers(refused=headers), options)
        return response

    async def _send_logged_in(
        self, path: str, body: bytes | None, login: Login, token: str, options: RequestOptions
    ) -> "ClientResponse":
        response = await self._send(path, body, {"authorization": f"Bearer {token}"}, options)
        if response.status != 401:
            return response
        response.release()
        fresh = await login.token(refused=token)
        return await self._send(path, body, {"authorization": f"Bearer {fresh}"} if fresh else {}, options)

    async def _send(
        self, path: str, body: bytes | None, credentials: dict[str, str], options: RequestOptions
    ) -> "ClientResponse":
        import aiohttp

        headers = self._headers | credentials | {name.lower(): v for name, v in options.headers.items()}
        query = f"{'&' if '?' in path else '?'}{self.url.query}" if self.url.query else ""
        tls = await self.pool.tls() if self.url.scheme == "https" else True
        transport = self.pool.config
        timeout = aiohttp.ClientTimeout(
            total=options.timeout, connect=transport.connect_timeout, sock_read=transport.stall_timeout
        )
        try:
            response = await (await self.pool.session()).request(
                "GET" if body is None else "POST",
                self._root + path + query,
                data=BytesIO(body) if body and len(body) > _MAX_SINGLE_WRITE else body,
                headers=headers,
                allow_redirects=False,
                proxy=self._proxy,
                ssl=tls,
                timeout=timeout,
            )
        except ValueError as error:
            if isinstance(error, OSError):  # A certificate error is both.
                raise
            raise InvalidConfigError(
                f"A header, address or proxy for {self.config.name} is malformed.",
                "Look for line breaks in it.",
            ) from None
        if options.after_response:
            info = ResponseInfo(
                status=response.status, headers={k.lower(): v for k, v in response.headers.items()}
            )
            try:
                await run_hook(options.after_response, info, "after_response")
            except BaseException:
                response.close()
                raise
        return response

    def _subject(self) -> str:
        return f"{self.config.name} at {self._root}"

    def _quote(self, text: str, options: RequestOptions) -> str:
        line = " ".join(self.credentials.redact(text, options.headers).split())
        return "".join(filter(str.isprintable, well_formed(line[:_MAX_QUOTE]))).rstrip(".")

    def explain(self, error: ReportedError, model: str, options: RequestOptions) -> KitError:
        verb = "failed in mid-reply" if error.in_stream else f"answered {error.status}"
        about = f" for the model {model!r}" if model else ""
        check = f"Check the model's name and {self._url_setting}."
        return error.classify(
            f"{self._subject()} {verb}{about}: {self._quote(error.words, options) or 'no reason given'}",
            key_remedy=self._key_remedy(),
            missing_remedy=f"Run: ollama pull {model}" if self._is_ollama and model else check,
        )

    def _key_remedy(self) -> str:
        if self._login and self._login.why_unused:
            return f"Set {self._key_setting}, or use your subscription. {self._login.why_unused}"
        if self._login and self._login.secrets():
            return f"Check what your subscription includes, or log in again. {self._login.remedy}"
        return f"Check {self._key_setting} and its permissions."

    def _transport_fault(self, error: Exception, options: RequestOptions) -> KitError:
        import aiohttp

        subject = self._subject() + (" (through a proxy)" if self._proxy else "")
        if isinstance(error, aiohttp.ClientSSLError):
            return InvalidConfigError(
                f"TLS with {subject} failed: {self._quote(str(error.os_error), options)}.",
                "Check the address, or set SSL_CERT_FILE to the certificate of its authority.",
            )
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            refused = error.errno == errno.ECONNREFUSED
            reason = "connection refused" if refused else error.strerror or "no answer"
            start = "Start it with `ollama serve`" if self._is_ollama else "Check that it is running"
            return TransientError(
                f"Cannot connect to {subject}: {self._quote(reason, options)}",
                f"{start}, or correct {self._url_setting}.",
                # Nothing is listening on this machine, and a long backoff would only delay saying so.
                wait=min(_REFUSED_WAIT, self.pool.config.retry_delay) if self.is_local else None,
            )
        if isinstance(error, aiohttp.SocketTimeoutError):
            cause = f"{subject} stalled for {self.pool.config.stall_timeout:g} s"
            return TransientError(cause, "Try again, or raise stall_timeout.")
        if isinstance(error, TimeoutError):
            return TransientError(f"{subject} timed out", "Try again, or raise the request's timeout.")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            cause = f"The proxy answered {error.status} for {self._subject()}"
            remedy = "Check HTTPS_PROXY and NO_PROXY."
            return (
                TransientError(cause, remedy)
                if error.status >= 500
                else InvalidConfigError(f"{cause}.", remedy)
            )
        return TransientError(f"The connection to {subject} broke ({type(error).__name__})")


async def run_hook(hook: Callable[[Any], Any], argument: Any, name: str) -> Any:
    """Call a user's sync or async hook, whose errors must not pass for the server's."""
    try:
        result = hook(argument)
        return await result if inspect.isawaitable(result) else result
    except KitError:
        raise
    except Exception as error:
        raise IntegrationError(
            f"The {name} hook raised {type(error).__name__}.", "Correct the hook."
        ) from error


async def _reported(response: "ClientResponse") -> ReportedError:
    import aiohttp

    content = b""
    with suppress(aiohttp.ClientError, OSError):  # The status counts even if the body breaks off.
        while len(content) < _MAX_ERROR_BYTES and (chunk := await response.content.readany()):
            content += chunk
    try:
        body = loads(content)
    except ValueError:
        body = content.decode(errors="replace")
    advice = {"true": True, "false": False}.get(response.headers.get("x-should-retry", ""))
    return ReportedError(body, response.status, retry_after(response.headers), should_retry=advice)


async def _drain(response: "ClientResponse") -> None:
    """Wait briefly for the end of a body whose last event was read, so that the connection can be reused."""
    if not response.content.is_eof():
        with suppress(Exception):  # The reply is whole, whatever happens to the connection now.
            async with asyncio.timeout(_DRAIN_SECONDS):
                while await response.content.readany():
                    pass
