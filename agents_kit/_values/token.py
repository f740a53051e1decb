"""The bearer token that a service and its callers share."""

import os
import re

from _kit_core.errors import InvalidConfigError

_VARIABLE = "AGENTS_KIT_TOKEN"


def service_token(given: str | None) -> str:
    token = os.environ.get(_VARIABLE, "") if given is None else given
    if not isinstance(token, str) or not token.strip():
        raise InvalidConfigError(
            f"The service needs a bearer token. Set one: export {_VARIABLE}=$(openssl rand -hex 16)"
        )
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise InvalidConfigError("The token cannot go in a header. Use printable ASCII without spaces.")
    return token.strip()
