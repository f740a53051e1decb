import asyncio
import gc
import socket
import ssl
import subprocess
import sys
import traceback
import weakref
from shutil import which

import pytest

from agents_kit import (
    ClosedError,
    ContextOverflowError,
    IntegrationError,
    InvalidConfigError,
    NotFoundError,
    ProtocolError,
)
from providers_kit import OllamaConfig, OpenAIConfig, Provider, RequestOptions, Retrying, TransportConfig
from tests.providers.server import Raw, ask, events_of, request, user
from tests.providers.vendors import ANTHROPIC, CHAT, OLLAMA, chunk, says, sse
from tests.support.systems import not_on_windows

UNFINISHED = Raw(sse(chunk(content="Hel")), end="hang")


def refusal(status, message="No.", headers=None, **fields):
    return Raw({"error": {"message": message, **fields}}, status, headers or {})


@pytest.mark.parametrize("status", [408, 409, 429, 500, 503, 529])
async def test_passing_faults_are_retried(connect, status):
    provider, _ = await connect(CHAT, refusal(status), says())
    retry, *_, last = await events_of(provider)
    assert (retry.attempt, str(status) in retry.reason, last.message.text) == (1, True, "Fine.")


async def test_backoff_grows_and_then_gives_up(connect):
    provider, server = await connect(CHAT, *[refusal(503)] * 4, transport={"retry_delay": 0.001})
    delays = []
    with pytest.raises(IntegrationError, match=r"503.*4 attempts"):
        async for event in provider.stream(request()):
            delays.append(event.delay)
    assert len(server.seen) == 4
    assert 0.00075 <= delays[0] < delays[1] < delays[2] <= 0.004


@pytest.mark.parametrize(
    ("headers", "delay"),
    [
        ({"Retry-After": "7"}, 7),
        ({"retry-after-ms": "1500", "Retry-After": "2"}, 1.5),
        ({"Retry-After": "86400"}, 60),
        ({"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}, 60),
        ({"Retry-After": "Mon, 01 Jan 2001 00:00:00 GMT"}, 0),
        ({"Retry-After": "nan"}, 0),
    ],
)
async def test_retry_after_is_obeyed_up_to_the_cap(connect, headers, delay):
    provider, _ = await connect(CHAT, refusal(429, headers=headers))
    stream = provider.stream(request())
    assert (await anext(stream)).delay == delay
    await stream.aclose()


@pytest.mark.parametrize(
    ("answer", "error", "remedy"),
    [
        (refusal(429, code="insufficient_quota"), IntegrationError, "quota"),
        (refusal(402), IntegrationError, "quota"),
        (refusal(400, "Your credit balance is too low"), IntegrationError, "quota"),
        (refusal(401), InvalidConfigError, "OPENAI_API_KEY"),
        (refusal(404), NotFoundError, "test-model"),
        (refusal(400, "Bad\nvalue"), IntegrationError, "Bad value"),
        (Raw(b"", 307, {"location": "/elsewhere"}), InvalidConfigError, "Redirects"),
        (Raw(sse({"error": {"type": "insufficient_quota"}})), IntegrationError, "quota"),
    ],
)
async def test_lasting_faults_are_not_retried(connect, answer, error, remedy):
    provider, server = await connect(CHAT, answer)
    with pytest.raises(error, match=remedy) as raised:
        await ask(provider)
    assert len(server.seen) == 1
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("answer", "window"),
    [
        (Raw(CHAT.overflow, 400), 8192),
        (Raw(ANTHROPIC.overflow, 400), 200_000),
        (refusal(400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."), 8),
        (refusal(400, "This model's maximum prompt length is 131072 but the request has more"), 131_072),
        (refusal(500, "the request exceeds the available context size", n_ctx=4096), 4096),
        (Raw(sse({"error": {"code": "context_length_exceeded"}})), None),
        (Raw(b"<html>Too large</html>", 413), None),
    ],
)
async def test_overflow_is_one_error_for_all_vendors(connect, answer, window):
    provider, _ = await connect(CHAT, answer)
    with pytest.raises(ContextOverflowError) as raised:
        await ask(provider)
    assert raised.value.window == window


async def test_a_web_page_is_not_a_reply(connect):
    provider, _ = await connect(CHAT, Raw(b"<html>Log in</html>"), transport={"max_retries": 0})
    with pytest.raises(ProtocolError, match="OPENAI_BASE_URL"):
        await ask(provider)


async def test_a_server_that_is_down_is_reported_without_a_long_backoff(bare_env):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        bare_env.setenv("OLLAMA_HOST", f"0.0.0.0:{unused.getsockname()[1]}")
        delays = []
        async with Provider.from_env() as provider:
            with pytest.raises(IntegrationError, match=r"127\.0\.0\.1.*refused.*ollama serve"):
                async for event in provider.stream(request(model="ollama/qwen3")):
                    delays.append(event.delay)
    assert sum(delays) < 1


async def test_an_attempt_has_a_timeout(connect):
    provider, _ = await connect(CHAT, UNFINISHED, transport={"max_retries": 0})
    with pytest.raises(IntegrationError, match="timed out"):
        await ask(provider, options=RequestOptions(timeout=0.05))


async def test_credentials_stay_out_of_errors_and_reprs(connect):
    provider, _ = await connect(CHAT, refusal(401, "Wrong: sk-test-key, gateway-secret"))
    options = RequestOptions(headers={"X-Gateway-Token": "gateway-secret"})
    with pytest.raises(InvalidConfigError) as raised:
        await ask(provider, options=options)
    config = OpenAIConfig(api_key="sk-test-key", base_url="http://me:gateway-secret@localhost")
    shown = "".join(traceback.format_exception(raised.value)) + repr(config) + repr(options)
    assert "sk-test-key" not in shown
    assert "gateway-secret" not in shown
    assert provider.secrets() == {"sk-test-key"}


async def test_a_token_is_refreshed_once_for_all_who_were_refused(connect):
    tokens = iter(["expired-token", "current-token"])

    async def source():
        return next(tokens)

    async def answer(seen):
        return says() if seen.headers["authorization"] == "Bearer current-token" else refusal(401)

    provider, _ = await connect(CHAT, *[answer] * 6, api_key=None, token_source=source)
    assert [reply.text for reply in await asyncio.gather(*(ask(provider) for _ in range(3)))] == ["Fine."] * 3
    assert provider.secrets() == {"expired-token", "current-token"}


async def test_options_and_hooks_reach_the_server(connect, vendor):
    heads = []

    async def stamp(body):
        body["stamp"] = body["model"]

    provider, server = await connect(vendor, says())
    extra = {"options": {"seed": 1}}
    options = RequestOptions(
        temperature=0,
        headers={"X-Team": "a"},
        extra_body=extra,
        before_payload=stamp,
        after_response=heads.append,
    )
    await ask(provider, options=options)
    body = server.bodies[0]
    assert (body["stamp"], body["options"]["seed"], (body | body["options"])["temperature"]) == (
        "test-model",
        1,
        0,
    )
    assert server.seen[-1].headers["x-team"] == "a"
    assert [head.status for head in heads] == [200]


async def test_a_header_cannot_smuggle_another(connect):
    provider, server = await connect(CHAT)
    with pytest.raises(InvalidConfigError, match="line breaks"):
        await ask(provider, options=RequestOptions(headers={"x-a": "1\r\nx-b: 2"}))
    assert not server.seen


async def test_a_connection_is_reused(connect, vendor):
    provider, server = await connect(vendor, says(), says(), says())
    for _ in range(3):
        await ask(provider)
    assert server.connections == 1


async def test_a_server_that_lingers_after_its_last_event_does_not_hold_the_reply(connect):
    provider, _ = await connect(CHAT, Raw(CHAT.render(says()), end="hang"))
    assert (await ask(provider)).text == "Fine."


async def test_streams_do_not_queue_for_connections(connect):
    everyone = asyncio.Barrier(150)

    async def answer(_):
        await everyone.wait()
        return says()

    provider, _ = await connect(CHAT, *[answer] * 150)
    assert {reply.text for reply in await asyncio.gather(*(ask(provider) for _ in range(150)))} == {"Fine."}


@pytest.mark.parametrize("how", ["cancel", "close"])
async def test_ending_a_call_hangs_up(connect, how):
    provider, server = await connect(CHAT, UNFINISHED)
    stream = provider.stream(request())
    await anext(stream)
    waiting = asyncio.ensure_future(anext(stream))
    await asyncio.sleep(0)
    if how == "cancel":
        waiting.cancel()
    else:
        await provider.close()
    with pytest.raises(asyncio.CancelledError if how == "cancel" else ClosedError):
        await waiting
    await server.hung_up.wait()


async def test_closing_ends_a_call_that_awaits_its_first_byte(connect):
    arrived = asyncio.Event()

    async def never(_):
        arrived.set()
        await asyncio.Future()

    provider, _ = await connect(CHAT, never)
    waiting = asyncio.create_task(ask(provider))
    await arrived.wait()
    await provider.close()
    with pytest.raises(ClosedError):
        await waiting


async def test_encodings_do_not_keep_messages_alive(connect, vendor):
    provider, _ = await connect(vendor, says())
    message = user()
    await ask(provider, message)
    watcher = weakref.ref(message)
    del message
    gc.collect(1)
    assert watcher() is None


async def test_a_fallback_crosses_vendors_and_is_reported(listen, bare_env):
    first, second = await listen(CHAT, refusal(503), refusal(503)), await listen(ANTHROPIC, says())
    for name, server in (("OPENAI", first), ("ANTHROPIC", second)):
        bare_env.setenv(f"{name}_BASE_URL", f"{server.url}/v1/")
        bare_env.setenv(f"{name}_API_KEY", f"{name}-key\n")
    async with Provider.from_env(transport=TransportConfig(max_retries=1, retry_delay=0)) as provider:
        assert provider.secrets() == {"OPENAI-key", "ANTHROPIC-key"}
        options = RequestOptions(fallback_models=["anthropic/team/claude"])
        events = await events_of(provider, model="openai/gpt", options=options)
    assert [event.fallback for event in events if isinstance(event, Retrying)] == [
        None,
        "anthropic/team/claude",
    ]
    assert events[-1].message.model == "anthropic/team/claude"
    assert "OPENAI-key" not in str(second.seen)


async def test_models_are_listed_as_selectors(listen, bare_env):
    bare_env.setenv("OLLAMA_HOST", (await listen(OLLAMA)).url.removeprefix("http://"))
    async with Provider.from_env() as provider:
        assert [info.selector for info in await provider.list_models()] == [
            "ollama/another",
            "ollama/test-model",
        ]


@pytest.mark.parametrize("selector", ["qwen3", "olama/qwen3", "ollama/"])
def test_a_bad_selector_is_refused_at_once(selector):
    with pytest.raises(InvalidConfigError, match="provider/model"):
        Provider.from_env(model=selector)


@pytest.mark.parametrize(
    "fields", [{"base_url": "localhost:1"}, {"base_url": "http://a:b"}, {"api_key": "a\nb"}]
)
def test_bad_settings_are_refused(fields):
    with pytest.raises(InvalidConfigError):
        OllamaConfig(**fields)


async def test_proxy_variables_are_honoured(connect, listen, bare_env):
    proxy = await listen(CHAT, says("Proxied."))
    bare_env.setenv("HTTP_PROXY", proxy.url)
    provider, server = await connect(CHAT)
    assert (await ask(provider)).text == "Proxied."
    assert proxy.seen[0].path == f"{server.url}/v1/chat/completions"
    assert (await ask((await connect(OLLAMA, says()))[0])).text == "Fine."
    bare_env.setenv("NO_PROXY", "example.org, 127.0.0.0/8")
    assert (await ask((await connect(CHAT, says()))[0])).text == "Fine."


@pytest.mark.skipif(not which("openssl"), reason="openssl makes the certificate")
@not_on_windows("Windows has no openssl command to make a certificate with.")
async def test_a_private_authority_is_trusted_only_when_named(connect, bare_env, tmp_path):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert"
    )
    subject = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{command} {subject}".split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with pytest.raises(InvalidConfigError, match="SSL_CERT_FILE"):
        await ask((await connect(CHAT, tls=tls))[0])
    bare_env.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    assert (await ask((await connect(CHAT, says(), tls=tls))[0])).text == "Fine."


async def test_a_script_may_use_two_loops_and_forget_to_close(listen, bare_env):
    bare_env.setenv("OLLAMA_HOST", (await listen(OLLAMA)).url)
    script = (
        "import asyncio, sys, providers_kit; provider = providers_kit.Provider.from_env()\n"
        "assert 'aiohttp' not in sys.modules\n"
        "for _ in range(2): print(len(asyncio.run(provider.list_models())))"
    )
    done = await asyncio.to_thread(
        subprocess.run, [sys.executable, "-c", script], capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("2\n2\n", "")
