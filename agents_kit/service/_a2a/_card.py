"""The agent's card. Anybody may read it, so it holds the agent's name and nothing else of its own."""

import re
from urllib.parse import quote

from a2a.types import (
    AgentCapabilities,
    AgentCard,
    AgentInterface,
    AgentSkill,
    HTTPAuthSecurityScheme,
    SecurityRequirement,
    SecurityScheme,
    StringList,
)
from starlette.requests import Request

_DESCRIPTION = "Carries out tasks that are given in plain words, and asks when it needs a decision."


def card_of(name: str, url: str) -> AgentCard:
    bearer = SecurityScheme(http_auth_security_scheme=HTTPAuthSecurityScheme(scheme="Bearer"))
    return AgentCard(
        name=name,
        description=_DESCRIPTION,
        version="1",
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=version)
            for version in ("1.0", "0.3")
        ],
        capabilities=AgentCapabilities(streaming=True, push_notifications=False),
        security_schemes={"bearer": bearer},
        security_requirements=[SecurityRequirement(schemes={"bearer": StringList()})],
        default_input_modes=["text/plain", "application/json", "application/pdf", "image/*"],
        default_output_modes=["text/plain", "application/json"],
        skills=[AgentSkill(id="ask", name=f"Ask {name}", description=_DESCRIPTION, tags=["general"])],
    )


def endpoint_of(request: Request) -> str:
    """The URL of `/a2a` as this client reaches it. A client that forges a header misleads only itself."""
    scheme = _forwarded(request, "proto", r"https?") or request.url.scheme
    host = _forwarded(request, "host", r"[\w.:\[\]-]+") or request.url.netloc
    port = _forwarded(request, "port", r"[0-9]+")
    if port not in ("", "80", "443") and not re.search(r":[0-9]+$", host):
        host = f"{host}:{port}"
    prefix = _forwarded(request, "prefix", r"/[\w./~%-]*").rstrip("/")
    root = quote(request.scope.get("root_path", "").rstrip("/"))
    if not f"{root}/".startswith(f"{prefix}/"):  # The server may have been told the same prefix.
        root = prefix + root
    return f"{scheme}://{host}{root}/a2a"


def _forwarded(request: Request, name: str, pattern: str) -> str:
    """What the proxy nearest to the client says in `X-Forwarded-NAME` or `Forwarded`, if it fits."""
    hop = request.headers.get("forwarded", "").partition(",")[0]
    standard = re.search(rf'(?i)(?:^|;) *{name}="?([^";]*)', hop)
    value = request.headers.get(f"x-forwarded-{name}", standard[1] if standard else "")
    value = value.partition(",")[0].strip()
    return value if re.fullmatch(pattern, value) else ""
