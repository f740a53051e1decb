"""Requests that get an error frame."""

from _kit_core import errors
from agents_kit._mxp.payloads import Code
from agents_kit._values.runs import failure_of


class RefusalError(Exception):
    """Its message goes to a sender whom nobody has authenticated."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


def busy(cause: str) -> RefusalError:
    return RefusalError(Code.BUSY, f"{cause} Repeat the request later.")


def refusal_of(error: Exception) -> RefusalError:
    """Of an error within the agent only the kind is told, since its text may name paths and servers."""
    match error:
        case RefusalError():
            return error
        case errors.BusyError() | errors.ClosedError():
            return busy("The agent takes no work now.")
        case errors.KitError():
            return RefusalError(Code.FAILED, f"The request failed with {failure_of(error).kind}.")
    return RefusalError(Code.FAILED, "The request failed.")
