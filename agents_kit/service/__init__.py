"""An agent over HTTP: `create_app` gives an ASGI app, and `serve` runs one beside a worker."""

from _kit_core.extras import needs_extra

with needs_extra("service", "The HTTP service"):
    from agents_kit.service._app import create_app
    from agents_kit.service._server import serve
    from agents_kit.service._values import Caller, ServiceLimits

__all__ = ["Caller", "ServiceLimits", "create_app", "serve"]
