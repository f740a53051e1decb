"""The subscriptions that one can log in to, and what each vendor's OAuth server expects."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Plan:
    name: str
    """The provider's name in a selector."""
    issuer: str
    issuer_variable: str
    routes: str
    """The issuer's path above `/authorize`."""
    token_routes: str
    """The issuer's path above `/token` and `/revoke`."""
    scopes: str
    needed_scope: str
    """The scope without which a token cannot call a model."""
    callback_path: str
    usual_port: int = 0
    resource: str | None = None
    registration_id: str | None = None
    """The client id that asks the vendor to issue one. Without it, the user supplies the client id."""
    calling_origin: str | None = None
    """The vendor's page that calls the callback from a script, and so needs CORS."""

    @property
    def remedy(self) -> str:
        return f"Run: agents-kit login {self.name}"


PLANS = {
    "chatgpt": Plan(
        name="chatgpt",
        issuer="https://auth.openai.com",
        issuer_variable="CHATGPT_ISSUER_URL",
        routes="/api/accounts",
        token_routes="/api/accounts/oauth",
        scopes="openid profile email offline_access resource.invoke chatgpt.tokens.use.direct",
        needed_scope="chatgpt.tokens.use.direct",
        callback_path="/auth/callback",
        usual_port=1455,
        resource="https://api.openai.com/v1",
        registration_id="dynamic_agent_client",
    ),
    "grok": Plan(
        name="grok",
        issuer="https://auth.x.ai",
        issuer_variable="XAI_ISSUER_URL",
        routes="/oauth2",
        token_routes="/oauth2",
        scopes="openid profile email offline_access grok-cli:access api:access",
        needed_scope="api:access",
        callback_path="/callback",
        calling_origin="https://accounts.x.ai",
    ),
}
