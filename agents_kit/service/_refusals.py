"""How a refusal is sent: its status, and its body."""

import logging

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from _kit_core import errors
from agents_kit._api.agent import Agent
from agents_kit._api.handle import runs_of
from agents_kit._runs.runs import Runs
from agents_kit._values.runs import Failure, failure_of
from agents_kit.service._values import ErrorBody

_LONGEST_MESSAGE = 1000
_STATUSES: dict[type[errors.KitError], int] = {
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.InvalidStateError: 409,
    errors.AbortedError: 410,
    errors.InvalidInputError: 422,
    errors.BusyError: 429,
    errors.LimitError: 429,
    errors.UnsupportedError: 501,
    errors.ProtocolError: 502,
    errors.ClosedError: 503,
    errors.IntegrationError: 503,
    errors.DeadlineError: 504,
}

logger = logging.getLogger("agents_kit.service")


class RefusalError(Exception):
    """An error whose status does not follow from its kind."""

    def __init__(self, status: int, error: errors.KitError, headers: dict[str, str] | None = None) -> None:
        self.status, self.error, self.headers = status, error, headers or {}


def forbidden(cause: str, remedy: str | None = None) -> RefusalError:
    return RefusalError(403, errors.InvalidInputError(cause, remedy))


def for_client(runs: Runs, failure: Failure) -> Failure:
    return Failure(kind=failure.kind, message=runs.env.redact(failure.message)[:_LONGEST_MESSAGE])


def error_response(agent: Agent, error: Exception) -> Response:
    runs = runs_of(agent)
    refusal = refusal_of(error, takes_work=runs.lifecycle.accepting)
    failure = for_client(runs, failure_of(refusal.error))
    headers = refusal.headers | ({"Retry-After": "1"} if refusal.status in (429, 503) else {})
    return Response(ErrorBody(error=failure).model_dump_json(), refusal.status, headers, "application/json")


def refusal_of(error: Exception, *, takes_work: bool) -> RefusalError:
    match error:
        case RefusalError():
            return error
        case errors.BusyError() if not takes_work:
            return RefusalError(503, error)
        case errors.KitError():
            statuses = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
            return RefusalError(next(statuses, 500), error)
        case RequestValidationError():
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5])
            return RefusalError(422, errors.InvalidInputError(f"{'; '.join(faults)}.", "See openapi.json."))
        case HTTPException():
            kind = errors.NotFoundError if error.status_code == 404 else errors.InvalidInputError
            cause = kind(f"{error.detail}.", "See openapi.json.")
            return RefusalError(error.status_code, cause, dict(error.headers or {}))
    logger.error("A request failed.", exc_info=error)
    return RefusalError(500, errors.IntegrationError("The request failed.", "See the server's log."))
