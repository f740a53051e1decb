"""An OpenID Connect server on loopback. The protocol is oauthlib's, which the product does not use.

This file adds only its memory, and each vendor's routes and extra fields.
"""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from oauthlib.oauth2 import AccessDeniedError
from oauthlib.openid import RequestValidator, Server

ROUTES = {"chatgpt": ("/api/accounts", "/api/accounts/oauth"), "grok": ("/oauth2", "/oauth2")}
CALLBACK_PATHS = {"chatgpt": "/auth/callback", "grok": "/callback"}
RESOURCES = {"chatgpt": "https://api.openai.com/v1", "grok": None}


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


def agree(*_, **__):
    return True


def decline(*_, **__):
    return False


class Issuer(RequestValidator):
    validate_response_type = validate_grant_type = validate_scopes = validate_user_match = agree
    is_pkce_required = agree
    client_authentication_required = decline

    def __init__(self, vendor):
        self.vendor, self.clients = vendor, {"my-client"}
        self.codes, self.refresh_tokens, self.issued = {}, {}, []
        self.authorizations, self.refreshes, self.reused = [], 0, 0
        # What a test may change.
        self.withheld, self.denies, self.claims, self.faults = set(), False, {}, []
        self.key = self.signing_key = new_key()
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.oauth = Server(self)
        self.http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.http.issuer, self.url = self, f"http://127.0.0.1:{self.http.server_port}"
        threading.Thread(target=self.http.serve_forever, args=(0.01,)).start()

    def close(self):
        self.may_answer.set()
        self.http.shutdown()
        self.http.server_close()

    @property
    def access_token(self):
        return self.issued[-1]["access_token"]

    @property
    def secrets(self):
        return [token[kind] for token in self.issued for kind in ("access_token", "refresh_token")]

    def answer(self, path, body):
        """The headers, body and status."""
        routes, token_routes = ROUTES[self.vendor]
        route, url = urlsplit(path).path, self.url + path
        if self.faults:
            return self.faults.pop(0)
        if route == f"{routes}/authorize":
            return self.authorize(dict(parse_qsl(urlsplit(path).query)))
        if route == f"{token_routes}/token":
            assert dict(parse_qsl(body)).get("resource") == RESOURCES[self.vendor]
            answer = self.oauth.create_token_response(url, "POST", body)
            self.may_answer.wait()
            return answer
        if route == f"{token_routes}/revoke":
            return self.oauth.create_revocation_response(url, "POST", body)
        assert route == "/.well-known/jwks.json"
        key = jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        return {}, json.dumps({"keys": [key | {"kid": "one"}]}), 200

    def authorize(self, query):
        self.authorizations.append(query)
        issued = {}
        if self.vendor == "chatgpt":
            assert query["ext_agent_host_id"].startswith("urn:uuid:")
            if query["client_id"] == "dynamic_agent_client":
                assert query["agent_name_hint"] == "agents-kit"
                issued = {"client_id": f"oaiapp_{len(self.clients)}"}
                self.clients.add(issued["client_id"])
        assert query["code_challenge_method"] == "S256"
        url = f"{self.url}/?{urlencode(query | issued)}"
        scopes, credentials = self.oauth.validate_authorization_request(url)
        if self.denies:
            error = AccessDeniedError(request=credentials["request"])
            return {"Location": error.in_uri(query["redirect_uri"])}, "", 302
        granted = [scope for scope in scopes if scope not in self.withheld]
        headers, _, status = self.oauth.create_authorization_response(
            url, scopes=granted, credentials=credentials
        )
        return {"Location": "&".join(filter(None, (headers["Location"], urlencode(issued))))}, "", status

    def validate_client_id(self, client_id, request):
        request.client = SimpleNamespace(client_id=client_id)
        return client_id in self.clients

    authenticate_client_id = validate_client_id

    def validate_redirect_uri(self, client_id, redirect_uri, request):
        parts = urlsplit(redirect_uri)
        return (parts.hostname, parts.path) == ("127.0.0.1", CALLBACK_PATHS[self.vendor])

    def save_authorization_code(self, client_id, code, request):
        self.codes[code["code"]] = request

    def validate_code(self, client_id, code, client, request):
        if code not in self.codes or self.codes[code].client_id != client_id:
            return False
        request.scopes = self.codes[code].scopes
        return True

    def confirm_redirect_uri(self, client_id, code, redirect_uri, client, request):
        return self.codes[code].redirect_uri == redirect_uri

    def get_code_challenge(self, code, request):
        return self.codes[code].code_challenge

    def get_code_challenge_method(self, code, request):
        return self.codes[code].code_challenge_method

    def get_authorization_code_scopes(self, client_id, code, redirect_uri, request):
        return self.codes[code].scopes if code in self.codes else []

    def get_authorization_code_nonce(self, client_id, code, redirect_uri, request):
        return self.codes[code].nonce

    def invalidate_authorization_code(self, client_id, code, request):
        del self.codes[code]

    def finalize_id_token(self, id_token, token, token_handler, request):
        claims = {"iss": self.url, "sub": "1", "email": "ann@example.com", "exp": int(time.time()) + 600}
        return jwt.encode(id_token | claims | self.claims, self.signing_key, "ES256", {"kid": "one"})

    def save_bearer_token(self, token, request):
        self.issued.append(token)
        self.refresh_tokens[token["refresh_token"]] = request.scopes

    def validate_refresh_token(self, refresh_token, client, request):
        """A token works once."""
        request.original_scopes = self.refresh_tokens.pop(refresh_token, None)
        self.refreshes += bool(request.original_scopes)
        self.reused += not request.original_scopes
        return bool(request.original_scopes)

    def get_original_scopes(self, refresh_token, request):
        return request.original_scopes

    def revoke_token(self, token, token_type_hint, request):
        self.refresh_tokens.pop(token, None)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        headers, body, status = self.server.issuer.answer(self.path, sent)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((body or "").encode())

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass
