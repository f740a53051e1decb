"""The one error tree of all three kits. Each message names the cause and the remedy, on one line."""


class KitError(Exception):
    """The root of every error that the kits raise."""


class InvalidConfigError(KitError):
    """A setting, location, credential or installation cannot work as given."""


class InvalidInputError(KitError):
    """An argument of this call is not acceptable. Nothing was changed."""


class NotFoundError(KitError):
    """What was named does not exist."""


class ConflictError(KitError):
    """Someone else wrote first. Nothing was changed."""

    def __init__(self, message: str, *, current_revision: int | None = None) -> None:
        super().__init__(message)
        self.current_revision = current_revision


class BusyError(KitError):
    """Other work holds what this call needs. Nothing was changed."""


class ClosedError(KitError):
    """The handle or backend was closed, or the agent is shutting down."""


class AbortedError(KitError):
    """The run was aborted."""


class DeadlineError(KitError):
    """The work passed its deadline."""


class LimitError(KitError):
    """A stated limit or budget was passed."""


class ContextOverflowError(LimitError):
    """The request does not fit the model's context window, whose size is `window` if the server gave it."""

    def __init__(self, message: str, *, window: int | None = None) -> None:
        super().__init__(message)
        self.window = window


class UnsupportedError(KitError):
    """The model, runtime or backend cannot do what was asked."""


class ProtocolError(KitError):
    """An outside party sent something that breaks its own protocol."""


class InvalidStateError(KitError):
    """Stored data is damaged, or the call does not suit the current state."""


class IntegrationError(KitError):
    """A server, program or disk that the kit depends on failed."""
