"""A login's file in the user's config folder, and its lock. Everything here blocks."""

import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, ConfigDict, Field, PlainSerializer, ValidationError

from _kit_core.disk import BINARY, patiently, sync
from _kit_core.errors import IntegrationError, InvalidConfigError
from _kit_core.folders import STORED_TOKEN_PREFIX, model_logins_folder
from _kit_core.values import Value
from providers_kit._config import Url
from providers_kit.logins._plans import Plan
from providers_kit.transport._faults import TransientError

_LOCK_SECONDS = 60

Token = Annotated[
    str,
    Field(pattern=r"^[!-~]+$"),
    AfterValidator(lambda text: text.removeprefix(STORED_TOKEN_PREFIX)),
    PlainSerializer(lambda token: STORED_TOKEN_PREFIX + token),
]


class DamagedLoginError(InvalidConfigError):
    """The file does not hold a login."""


class Tokens(Value):
    access: Token = Field(repr=False)
    refresh: Token = Field(repr=False)
    refresh_at: float
    """In seconds since the epoch, shortly before the access token expires."""

    @property
    def are_due(self) -> bool:
        return time.time() >= self.refresh_at


class Record(Value):
    """The client id outlives the tokens, so that the next login registers no second app."""

    model_config = ConfigDict(extra="ignore")

    issuer: Url
    """The only address that gets the refresh token."""
    api: Url
    """The only address that gets the access token."""
    client_id: str | None
    account: str = ""
    tokens: Tokens | None = None
    refusal: str | None = None
    """The issuer's error code, if it has ended the login."""

    def changed(self, **fields: object) -> Self:
        return self.model_copy(update=fields)


class LoginFile:
    """Reading needs no lock, since a write replaces the file whole. Every change needs `locked`."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @property
    def path(self) -> Path:
        try:
            return model_logins_folder() / f"{self._plan.name}.json"
        except RuntimeError:
            raise InvalidConfigError(
                "There is no home folder to keep a login in.", "Set HOME or XDG_CONFIG_HOME."
            ) from None

    def read(self) -> Record | None:
        """`None` if the user has never logged in, as one without a home folder or access to it has not."""
        try:
            path = self.path
        except InvalidConfigError:
            return None
        with self._reporting("read"), suppress(ValidationError):
            if not os.access(path, os.F_OK):
                return None
            return Record.model_validate_json(patiently(path.read_bytes))
        raise DamagedLoginError(f"The {self._plan.name} login in {path} is damaged.", self._plan.remedy)

    def read_if_sound(self) -> Record | None:
        with suppress(DamagedLoginError):
            return self.read()
        return None

    def write(self, record: Record) -> None:
        with self._reporting("stored"):
            _replace(self.path, record.model_dump_json(indent=2))

    def delete(self) -> None:
        with self._reporting("deleted"):
            patiently(self.path.unlink, missing_ok=True)

    def host_id(self) -> str:
        """A random, lasting name for this machine. It needs `locked`, since it is made on first use."""
        path = self.path.with_suffix(".host")
        with self._reporting("stored"):
            with suppress(FileNotFoundError, ValueError):
                return uuid.UUID(path.read_text().strip()).urn
            _replace(path, host_id := uuid.uuid4().urn)
        return host_id

    @contextmanager
    def locked(self, gives_up: Callable[[], bool] | None = None) -> Iterator[None]:
        """Keep every other thread and process out. The system releases the lock if its holder dies."""
        import filelock

        lock = filelock.FileLock(self.path.with_suffix(".lock"), mode=0o600)
        with self._reporting("locked"):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.parent.chmod(0o700)
            try:
                lock.acquire(timeout=_LOCK_SECONDS, cancel_check=gives_up)
            except filelock.Timeout:
                raise TransientError(f"Another process keeps the {self._plan.name} login locked") from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def _reporting(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise IntegrationError(
                f"The login in {self.path} cannot be {verb} ({error.strerror}).",
                "Check the folder's permissions and free space.",
            ) from None


def _replace(path: Path, text: str) -> None:
    """Write a file that only its owner can ever read, whole and synced."""
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)  # A crash may have left one.
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY, 0o600), "wb") as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
    patiently(draft.replace, path)
    sync(path.parent)
