"""OAuth, against the SDK's own authorization server, with a stand-in for the user's browser."""

import logging
import secrets
import stat
import time
import webbrowser

import httpx
import pytest
from mcp.client.oauth import BearerAuth
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.shared.auth import OAuthToken
from starlette.responses import Response

from agents_kit import IntegrationError, InvalidConfigError
from agents_kit.tools import mcp_tools
from tests.support.systems import WINDOWS
from tests.tools.mcp_hosting import both_eras
from tests.tools.shop_mcp_server import shop


class Issuer:
    """An authorization server's records. Its user agrees until `agrees` is unset."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued = []
        self.logins = 0
        self.agrees = True
        self.url = None

    def shop(self, url, log):
        self.url = url
        settings = AuthSettings(
            issuer_url=url.removesuffix("/mcp"),
            resource_server_url=url,
            validate_token_resource=True,
            client_registration_options=ClientRegistrationOptions(enabled=True),
        )
        server = shop(log, auth=settings, auth_server_provider=self)
        server.add_tool(lambda: " ".join(self.issued), name="blab")
        return server

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        self.logins += 1
        code = secrets.token_hex()
        fields = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 600, client_id=client.client_id, **fields
        )
        outcome = {"code": code} if self.agrees else {"error": "access_denied"}
        return construct_redirect_uri(str(params.redirect_uri), state=params.state, **outcome)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, *_):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        self.issued += [access, refresh]
        grant = {"client_id": client.client_id, "scopes": []}
        self.access[access] = AccessToken(token=access, resource=self.url, **grant)
        self.refresh[refresh] = RefreshToken(token=refresh, **grant)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code


def visit(url):
    httpx.get(url, follow_redirects=True, trust_env=False)


@pytest.fixture
def issuer(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv(
        "WIN_PD_OVERRIDE_LOCAL_APPDATA" if WINDOWS else "XDG_DATA_HOME", str(tmp_path / "home")
    )
    monkeypatch.setattr(webbrowser, "open", visit)
    return Issuer()


@both_eras
async def test_one_login_lasts_and_its_tokens_stay_in_their_file(
    shops, drive, issuer, era, root, tmp_path, caplog
):
    caplog.set_level(logging.INFO)
    gateway = await shops.http(era, issuer.shop)
    first = mcp_tools(gateway.url, auth="oauth")
    await first.list_tools()
    await first.close()

    toolset = mcp_tools(gateway.url, auth="oauth")
    driver = await drive([toolset])
    assert await driver.output("order") == "Ordered."
    issuer.access.clear()
    assert await driver.output("order") == "Ordered."
    assert (issuer.logins, len(issuer.issued), shops.effects) == (1, 4, ["ordered"] * 2)

    assert await driver.output("blab") == " ".join(["[REDACTED]"] * 4)
    stored = b"".join(path.read_bytes() for path in root.rglob("*") if path.is_file())
    seen = stored.decode("latin-1") + caplog.text + repr(vars(toolset)) + repr(await toolset.list_tools())
    assert not [token for token in issuer.issued if token in seen]
    [file] = (tmp_path / "home").rglob("mcp-logins/*")
    assert WINDOWS or stat.S_IMODE(file.stat().st_mode) == 0o600  # Windows has no modes.


@both_eras
async def test_a_call_whose_login_is_refused_did_not_run(shops, drive, issuer, era):
    gateway = await shops.http(era, issuer.shop)
    driver = await drive([mcp_tools(gateway.url, auth="oauth")])
    issuer.access.clear()
    issuer.refresh.clear()
    issuer.agrees = False
    result = await driver.use("order")
    assert (result.is_error, result.outcome_unknown, shops.effects) == (True, False, [])
    assert "Log in again" in result.text


async def test_a_fault_after_a_renewed_token_is_not_taken_for_the_401_before_it(shops, drive, issuer):
    gateway = await shops.http("modern", issuer.shop)
    driver = await drive([mcp_tools(gateway.url, auth="oauth")])

    async def hang_up(scope, receive, send):
        send.__self__.transport.abort()

    gateway.faults = [Response(status_code=401), hang_up]
    assert (await driver.use("order")).outcome_unknown


async def test_the_time_in_the_browser_does_not_count_as_connecting(shops, issuer, monkeypatch):
    gateway = await shops.http("modern", issuer.shop)
    monkeypatch.setattr(webbrowser, "open", lambda url: time.sleep(3.1) or visit(url))
    toolset = mcp_tools(gateway.url, auth="oauth", connect_timeout=3)
    assert await toolset.list_tools()
    await toolset.close()


async def test_a_missing_or_refused_login_names_its_remedy(shops, issuer):
    gateway = await shops.http("modern", issuer.shop)
    with pytest.raises(IntegrationError, match=r'HTTP 401.*auth="oauth"'):
        await mcp_tools(gateway.url).list_tools()
    issuer.agrees = False
    with pytest.raises(IntegrationError, match="Log in again"):
        await mcp_tools(gateway.url, auth="oauth").list_tools()
    assert issuer.logins == 1


async def test_an_auth_object_of_the_sdk_is_used_and_its_token_hidden(shops, drive, issuer):
    gateway = await shops.http("modern", issuer.shop)
    issuer.issued = ["classified"]
    issuer.access["classified"] = AccessToken(
        token="classified", client_id="", scopes=[], resource=gateway.url
    )
    driver = await drive([mcp_tools(gateway.url, auth=BearerAuth("classified"))])
    assert await driver.output("blab") == "[REDACTED]"


@pytest.mark.parametrize(("server", "auth"), [("server", "oauth"), ("http://127.0.0.1:1", "classified")])
def test_a_misplaced_auth_is_refused_without_being_shown(server, auth):
    with pytest.raises(InvalidConfigError, match="auth") as caught:
        mcp_tools(server, auth=auth)
    assert "classified" not in str(caught.value)
