"""Subscription logins, through the real commands, against an OAuth server and a vendor's stand-in."""

import asyncio
import json
import logging
import os
import shlex
import sys
from contextlib import asynccontextmanager, suppress
from functools import partial
from subprocess import PIPE
from unittest.mock import patch
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest
from click.testing import CliRunner

from agents_kit import Allow, IntegrationError, InvalidConfigError, LimitError, UnsupportedError, open_agent
from agents_kit.cli import main
from agents_kit.tools import coding_tools, web_search_tool
from providers_kit import Provider, RequestOptions, TransportConfig, Usage
from providers_kit.testing import ScriptedModel, call
from tests.cli.helpers import COMMAND
from tests.providers.hosted import ChatGPT, Grok
from tests.providers.issuer import Issuer, new_key
from tests.providers.searching import online_chat
from tests.providers.server import Raw, ask
from tests.providers.test_hosted_agents import calls, chat_of
from tests.providers.vendors import says
from tests.support.systems import OWN_CONSOLE, WINDOWS, press_ctrl_c
from tests.support.waiting import until

MODELS = {"chatgpt": "chatgpt/gpt-5.6-sol", "grok": "grok/grok-4.5"}
PREFIXES = {"chatgpt": "CHATGPT", "grok": "XAI"}
both = pytest.mark.parametrize("user", MODELS, indirect=True)
grok = pytest.mark.parametrize("user", ["grok"], indirect=True)

# Says when it is ready and waits for a line. Then it lists the models, or gives up once it gets another.
PROGRAM = """
import asyncio, sys
from providers_kit import Provider

async def main():
    async with Provider.from_env(model=sys.argv[1]) as provider:
        print(flush=True)
        input()
        listing = asyncio.create_task(provider.list_models())
        if "--give-up" in sys.argv:
            await asyncio.to_thread(input)
            listing.cancel()
        else:
            await listing

asyncio.run(main())
print("closed", flush=True)
"""


class User:
    """Someone with a terminal, a browser and an account at one vendor."""

    def __init__(self, name, issuer, api, folder):
        self.name, self.model, self.issuer, self.api = name, MODELS[name], issuer, api
        self.file = folder / "agents-kit" / "logins" / f"{name}.json"
        self.options = ["--client-id", "my-client"] if name == "grok" else []
        self.browser = httpx.AsyncClient(verify=False, trust_env=False)  # It meets no TLS.
        self.processes = []

    async def start(self, *command, **env):
        """With nothing on its PATH, the process can find no real browser."""
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            env=os.environ | {"PATH": ""} | env,
            **OWN_CONSOLE,
        )
        self.processes.append(process)
        return process

    @asynccontextmanager
    async def logging_in(self, *options, **env):
        """Gives the command, with the `address` that it printed. Afterwards it has its `output`."""
        process = await self.start(
            *COMMAND, "login", self.name, "--port", "0", *self.options, *options, **env
        )
        first = await process.stderr.readline()
        process.address = (await process.stderr.readline()).decode().strip()
        assert process.address.startswith(self.issuer.url), first
        yield process
        process.output = b"".join(await process.communicate()).decode()
        assert "Traceback" not in process.output
        assert not any(secret in process.output for secret in self.issuer.secrets)

    async def approve(self, address):
        """The address that the vendor sends the browser to."""
        return (await self.browser.get(address)).headers["location"]

    async def log_in(self, *options):
        """The same command in this process, which is quicker, with a browser that approves."""
        browse = partial(httpx.get, follow_redirects=True, verify=False, trust_env=False)
        with patch("webbrowser.open", browse), patch.dict(os.environ, BROWSER="patched"):
            return await self.run("login", self.name, "--port", "0", *self.options, *options)

    async def run(self, *arguments):
        return await asyncio.to_thread(CliRunner().invoke, main, arguments, catch_exceptions=False)

    async def diagnosis(self):
        findings = json.loads((await self.run("doctor", "--json", "--model", self.model)).stdout)
        return next((it for it in findings if it["check"] == f"login {self.name}"), None)

    def let_an_hour_pass(self):
        record = json.loads(self.file.read_text())
        record["tokens"]["refresh_at"] -= 3600
        self.file.write_text(json.dumps(record))

    async def token_sent_by(self, provider):
        self.api.steps.append(says())
        try:
            await ask(provider, model=self.model)
        finally:
            self.api.steps.clear()
        return self.api.seen[-1].headers["authorization"].removeprefix("Bearer ")


@pytest.fixture
async def user(request, listen, bare_env, tmp_path):
    name = getattr(request, "param", "chatgpt")
    issuer, api = Issuer(name), await listen(ChatGPT() if name == "chatgpt" else Grok())
    for variable in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"):
        bare_env.delenv(variable, raising=False)
    for prefix in PREFIXES.values():
        bare_env.setenv(f"{prefix}_ISSUER_URL", issuer.url)
    bare_env.setenv(f"{PREFIXES[name]}_BASE_URL", f"{api.url}/v1")
    for variable in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        bare_env.setenv(variable, str(tmp_path / "home"))
    user = User(name, issuer, api, tmp_path / "home")
    yield user
    for process in user.processes:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
    await user.browser.aclose()
    issuer.close()


@pytest.fixture
async def provider(user):
    transport = TransportConfig(max_retries=1, retry_delay=0)
    async with Provider.from_env(model=user.model, transport=transport) as provider:
        yield provider


async def test_chatgpt_cannot_limit_the_number_of_searches(user, tmp_path):
    await user.log_in()
    tools = [web_search_tool(max_uses=2)]
    async with open_agent(tmp_path / "store", model=user.model, tools=tools, embedder=None) as agent:
        with pytest.raises(UnsupportedError, match="cannot hold web_search to max_uses"):
            await (await online_chat(agent)).prompt("Tea?")
    assert not user.api.bodies


@both
async def test_a_login_serves_a_prompt_with_a_tool_call_until_the_logout(user, tmp_path, caplog):
    caplog.set_level(logging.INFO, "oauthlib")  # The server's side logs what it issues.
    caplog.set_level(logging.DEBUG)
    async with user.logging_in("--no-browser") as login:
        await user.browser.get(await user.approve(login.address))
    assert (login.returncode, f"Logged in to {user.name} as ann@example.com" in login.output) == (0, True)
    if not WINDOWS:  # There the folder has the rights of the user's profile.
        assert {path.stat().st_mode & 0o777 for path in user.file.parent.iterdir()} == {0o600}
        assert user.file.parent.stat().st_mode & 0o777 == 0o700
    assert (await user.diagnosis())["status"] == "ok"

    def leak() -> str:
        """Quote every token."""
        return " ".join(user.issuer.secrets)

    async def refuse(seen):
        return Raw({"error": {"message": f"Bad token {user.issuer.access_token}"}}, 401)

    answer = says("Done.", usage=Usage(input_tokens=1000, output_tokens=10))
    user.api.steps += [refuse, calls("leak"), answer]
    options = RequestOptions(temperature=0.2, max_output_tokens=99, metadata={"a": "b"})
    settings = {"tools": [leak], "instructions": "Be brief.", "request_options": options, "embedder": None}
    async with open_agent(tmp_path / "store", model=user.model, **settings) as agent:
        chat = await chat_of(agent)
        reply = await chat.prompt("Go.")
        assert (reply.output, user.issuer.refreshes) == ("Done.", 1)
        assert reply.usage.cost > 0
        assert user.api.seen[-1].headers["authorization"] == f"Bearer {user.issuer.access_token}"
        assert user.api.bodies[-1]["input"][-1]["output"] == " ".join(["[REDACTED]"] * 4)
        user.api.steps.append(calls("leak"))
        with pytest.raises(LimitError):
            await chat.prompt("Again.", cost_budget=0.000001)
    kept = b"".join(path.read_bytes() for path in (tmp_path / "store").rglob("*") if path.is_file())
    assert not any(secret.encode() in kept or secret in caplog.text for secret in user.issuer.secrets)

    assert f"Logged out of {user.name}." in (await user.run("logout")).stdout
    assert not user.issuer.refresh_tokens
    assert not any(secret in user.file.read_text() for secret in user.issuer.secrets)
    assert await user.diagnosis() is None


@both
async def test_stray_requests_and_a_wrong_state_neither_log_in_nor_end_the_login(user):
    async with user.logging_in("--no-browser") as process:
        right = await user.approve(process.address)
        state, port = dict(parse_qsl(urlsplit(right).query))["state"], urlsplit(right).port
        _, silent = await asyncio.open_connection("127.0.0.1", port)
        strays = [right.replace(state, wrong) for wrong in ("<script>é", "")]
        for stray in [*strays, f"http://127.0.0.1:{port}/favicon.ico", f"{right.split('?')[0]}?error=x"]:
            page = await user.browser.get(stray)
            assert (page.status_code, "script" in page.text) == (400, False)
        assert not user.issuer.issued
        for origin, allowed in [("https://accounts.x.ai", user.name == "grok"), ("https://a.example", False)]:
            preflight = await user.browser.options(right, headers={"origin": origin})
            assert ("access-control-allow-private-network" in preflight.headers) == allowed
        await user.browser.get(right)
    silent.close()
    assert process.returncode == 0


@both
async def test_a_refused_scope_stores_no_token(user):
    user.issuer.withheld = {"chatgpt.tokens.use.direct", "api:access"}
    login = await user.log_in()
    assert (login.exit_code, "was not granted" in login.output) == (1, True)
    assert await user.diagnosis() is None


async def test_a_failed_login_keeps_the_registration_and_the_earlier_login(user, provider):
    await user.log_in()
    token, user.issuer.denies = user.issuer.access_token, True
    for options in [(), ("--new-account",)]:
        login = await user.log_in(*options)
        assert (login.exit_code, "access_denied" in login.output) == (1, True)
    asked = user.issuer.authorizations
    assert [it["client_id"] for it in asked] == ["dynamic_agent_client", "oaiapp_1", "dynamic_agent_client"]
    assert len({it["ext_agent_host_id"] for it in asked}) == 1
    assert await user.token_sent_by(provider) == token


@pytest.mark.parametrize("claim", ["nonce", "iss", "aud", "signature"])
async def test_an_id_token_that_is_not_for_this_login_is_refused(user, claim):
    if claim == "signature":
        user.issuer.signing_key = new_key()
    else:
        user.issuer.claims = {claim: "another"}
    login = await user.log_in()
    assert (login.exit_code, "ID token" in login.output, claim in login.output) == (1, True, True)
    assert json.loads(user.file.read_text())["tokens"] is None


async def test_the_browser_is_opened_and_its_last_address_can_be_pasted(user, tmp_path):
    browser, opened = tmp_path / "browser", tmp_path / "opened"
    browser.write_text(f"import sys; open({str(opened)!r}, 'w').write(sys.argv[1])")
    async with user.logging_in(BROWSER=shlex.join([sys.executable, str(browser), "%s"])) as process:
        await until(lambda: opened.exists() and opened.read_text().strip() == process.address)
        right = await user.approve(process.address)
        cut, earlier = right[: right.index("state=") + 10], right.replace("state=", "state=earlier")
        process.stdin.write(f'yes\n{cut}\n{earlier}\n "{right.removeprefix("http://")}"\r\n'.encode())
    assert process.returncode == 0
    assert [process.output.count(it) for it in ("Paste all of it", "another login attempt")] == [2, 1]


async def test_an_answer_to_another_attempt_is_reported_in_the_terminal(user):
    def browse(address):
        callback = dict(parse_qsl(urlsplit(address).query))["redirect_uri"]
        httpx.get(f"{callback}?code=a&state=earlier", verify=False, trust_env=False)

    with patch("agents_kit.cli._logins._open_browser", browse):
        login = await user.run("login", user.name, "--port", "0", "--timeout", "1")
    assert (login.exit_code, login.stderr.count("from another login attempt")) == (1, 1)
    assert ("Close old login pages" in login.stderr, "--new-account" in login.stderr) == (True, False)


async def test_ctrl_c_and_a_timeout_end_cleanly(user):
    async with user.logging_in("--no-browser") as process:
        press_ctrl_c(process)
    assert process.returncode == 130
    async with user.logging_in("--no-browser", "--timeout", "1") as process:
        pass
    assert (process.returncode, "within 1 s" in process.output) == (1, True)


async def test_a_login_needs_a_client_id_and_a_private_address(user, monkeypatch):
    result = await user.run("login", "grok", "--no-browser")
    assert (result.exit_code, "--client-id" in result.stderr) == (2, True)
    monkeypatch.setenv("CHATGPT_BASE_URL", "http://gateway.invalid/v1")
    result = await user.run("login", "chatgpt", "--no-browser")
    assert (result.exit_code, "CHATGPT_BASE_URL" in result.stderr) == (2, True)


@both
async def test_eight_processes_refresh_once(user):
    await user.log_in()
    user.let_an_hour_pass()
    processes = [await user.start(sys.executable, "-c", PROGRAM, user.model) for _ in range(8)]
    for process in processes:
        await process.stdout.readline()
    user.issuer.may_answer.clear()
    finished = asyncio.gather(*(process.communicate(b"\n") for process in processes))
    await until(lambda: user.issuer.refreshes)
    await asyncio.sleep(
        0.3
    )  # The others get to the old token, which is spent, while its successor is unsent.
    user.issuer.may_answer.set()
    results = await finished
    assert results == [(b"closed\n", b"")] * 8
    assert (user.issuer.refreshes, user.issuer.reused) == (1, 0)
    assert [it.headers["authorization"] for it in user.api.seen] == [f"Bearer {user.issuer.access_token}"] * 8


async def test_a_program_that_ends_during_a_refresh_stores_the_new_token(user, provider):
    await user.log_in()
    user.let_an_hour_pass()
    user.issuer.may_answer.clear()
    process = await user.start(sys.executable, "-c", PROGRAM, user.model, "--give-up")
    process.stdin.write(b"\n")
    await until(lambda: user.issuer.refreshes)
    process.stdin.write(b"\n")
    await process.stdout.readuntil(b"closed\n")
    user.issuer.may_answer.set()
    assert await process.communicate() == (b"", b"")
    assert await user.token_sent_by(provider) == user.issuer.access_token
    assert (user.issuer.refreshes, user.issuer.reused) == (1, 0)


async def test_an_odd_answer_to_a_refresh_keeps_the_login(user, provider, monkeypatch):
    await user.log_in()
    answer, oddities = user.issuer.answer, []

    def answer_oddly(path, form):
        headers, body, status = answer(path, form)
        return headers, json.dumps(json.loads(body) | (oddities.pop() if oddities else {})), status

    monkeypatch.setattr(user.issuer, "answer", answer_oddly)
    for oddity in [
        {"id_token": "", "scope": ["a"], "expires_in": "soon"},
        {"expires_in": "inf"},
        {"access_token": ""},
        {"access_token": None},
        {"refresh_token": ""},
    ]:
        oddities.append(oddity)
        user.let_an_hour_pass()
        assert await user.token_sent_by(provider) == user.issuer.access_token
    assert (user.issuer.refreshes, user.issuer.reused) == (7, 0)


async def test_a_provider_follows_its_login_through_faults_expiry_and_logout(user, provider):
    async def assert_asks_for_login(words):
        with pytest.raises(InvalidConfigError, match=f"{words}.* Run: agents-kit login chatgpt$"):
            await user.token_sent_by(provider)

    await assert_asks_for_login("not logged in")
    await user.log_in()
    assert [(it.selector, it.context_window) for it in await provider.list_models()] == [
        (user.model, 272_000)
    ]

    user.let_an_hour_pass()
    user.issuer.faults = [({}, '{"error": "invalid_grant"}', 503), ({}, "<html>Blocked</html>", 403)]
    with pytest.raises(IntegrationError, match="answered 403"):
        await user.token_sent_by(provider)
    await asyncio.gather(*(provider.list_models() for _ in range(8)))
    assert (user.issuer.refreshes, user.issuer.reused) == (1, 0)

    user.api.steps += [Raw({"error": {"message": "No."}}, 401)] * 2
    await assert_asks_for_login("answered 401")
    assert user.issuer.refreshes == 2

    user.api.steps.append(Raw({"error": {"code": "subscription_sharing_usage_limit_exceeded"}}, 429))
    with pytest.raises(IntegrationError, match="quota is used up"):
        await user.token_sent_by(provider)

    user.let_an_hour_pass()
    user.issuer.refresh_tokens.clear()
    for _ in range(2):
        await assert_asks_for_login("expired or was revoked")
    assert (user.issuer.reused, (await user.diagnosis())["status"]) == (1, "fail")

    user.file.write_text(user.file.read_text()[:40])
    await assert_asks_for_login("damaged")
    await user.log_in()
    assert await user.token_sent_by(provider) == user.issuer.access_token

    user.issuer.faults = [({}, "", 503)]
    logout = await user.run("logout", "chatgpt")
    assert (logout.exit_code, "was not revoked" in logout.stderr) == (1, True)
    await assert_asks_for_login("not logged in")


@both
async def test_a_token_goes_only_to_the_addresses_of_its_login(user, listen, monkeypatch, caplog):
    await user.log_in()
    user.let_an_hour_pass()
    other = await listen(Grok())
    monkeypatch.setenv(f"{PREFIXES[user.name]}_ISSUER_URL", other.url)
    async with Provider.from_env(model=user.model) as provider:
        await provider.list_models()
    assert (user.issuer.refreshes, other.seen) == (1, [])
    monkeypatch.setenv(f"{PREFIXES[user.name]}_BASE_URL", f"{other.url}/v1")
    async with Provider.from_env(model=user.model) as provider:
        if user.name == "grok":  # A server of one's own needs no key.
            await provider.list_models()
            other.routes["/v1/responses"] = lambda _: Raw({"error": {"message": "No key."}}, 401)
            with pytest.raises(InvalidConfigError, match=r"answered 401.*no other address.*XAI_BASE_URL"):
                await ask(provider, model=user.model)
            assert not any("authorization" in it.headers for it in other.seen)
            assert caplog.text.count("no other address") == 1
        else:
            with pytest.raises(InvalidConfigError, match="no other address"):
                await provider.list_models()
            assert not other.seen


@grok
async def test_a_key_wins(user, monkeypatch):
    monkeypatch.setenv("XAI_API_KEY", "my-own-key")
    assert "XAI_API_KEY is set" in (await user.log_in()).output
    async with Provider.from_env() as provider:
        assert await user.token_sent_by(provider) == "my-own-key"
    assert (await user.diagnosis())["status"] == "note"


@pytest.mark.parametrize("sandbox", ["workspace_write", "full_access"])
async def test_tools_do_not_show_a_login_inside_a_root(user, tmp_path, sandbox):

    await user.log_in()
    unused = tmp_path / "home" / "agents-kit" / "mcp-logins"  # It does not exist yet.
    shell = call("bash", command=f"cat {user.file}; mkdir -p {unused}; touch {unused}/planted")
    model = ScriptedModel([call("read", path=str(user.file)), shell], "Done.")
    settings = {"tools": coding_tools(), "approver": lambda _: Allow(), "embedder": None}
    async with open_agent(tmp_path / "store", model="scripted", provider=model, **settings) as agent:
        context = {"roots": [tmp_path / "home"], "sandbox": sandbox}
        chat = await (await agent.new_workspace(name="home", context=context)).conversation("chat")
        await chat.prompt("Look.")
    read, shown = [message.text for message in model.requests[-1].messages[-2:]]
    assert "the user's logins" in read
    assert not any(secret in shown for secret in user.issuer.secrets)
    assert ("[REDACTED]" in shown) == (unused / "planted").exists() == (sandbox == "full_access")
