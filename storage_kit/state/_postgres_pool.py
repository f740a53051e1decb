"""Connections to PostgreSQL that come back after a drop, and what the server's errors mean."""

import errno
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, Final, TypeVar
from urllib.parse import quote

import psycopg
from psycopg import errors
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict, timeout_from_conninfo

from _kit_core.errors import IntegrationError, InvalidConfigError, KitError
from _kit_core.values import first_line
from storage_kit.state._engine import LOCK_WAIT, busy, disk_fault
from storage_kit.state._protocol import damaged

T = TypeVar("T")

RECONNECT_WAIT: Final = 30.0
_MAX_DROPS: Final = 12
"""More than a pool has connections, each of which is found dead after a restart."""
_LONGEST_SILENCE: Final = LOCK_WAIT + 5
"""Seconds without a byte. A server that is well ends a wait for a lock, and says so, before this."""
_GRACE: Final = 1.0
"""Seconds of silence that a store puts up with while it closes."""

# A server that vanishes without closing its sockets is noticed in seconds. The URL may override these.
_DEFAULTS: Final = {
    "application_name": "agents-kit",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
# The idle timeout takes the write lock from a client that was paused in the middle of a commit.
_SESSION: Final = f"""
SET default_transaction_isolation = 'read committed';
SET lock_timeout = '{LOCK_WAIT:g}s';
SET idle_in_transaction_session_timeout = '5s';
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
"""


class SilenceError(psycopg.OperationalError):
    """The server, or a pooler before it, keeps the socket open and says nothing. TCP cannot notice that."""


class Connection(psycopg.Connection[tuple[Any, ...]]):
    """Hangs up on a server that is silent for too long."""

    patience: Callable[[], float]
    """The seconds of silence to put up with, which may change during a wait."""

    def wait(self, gen: PQGen[T], *arguments: Any, **options: Any) -> T:
        return super().wait(self._watched(gen), *arguments, **options)

    def _watched(self, exchange: PQGen[T]) -> PQGen[T]:
        """psycopg resumes an exchange when its socket is ready, and ten times a second when it is not."""
        heard = time.monotonic()
        try:
            awaited = next(exchange)
            while True:
                if ready := (yield awaited):
                    heard = time.monotonic()
                elif (silence := time.monotonic() - heard) > self.patience():
                    self.close()
                    raise SilenceError(f"no answer for {silence:.0f} s")
                awaited = exchange.send(ready)
        except StopIteration as stop:
            result: T = stop.value
            return result


class Pool:
    """Lends connections to threads. It grows to one for each of a store's few threads."""

    def __init__(self, url: str, closing: threading.Event) -> None:
        self._settings = _parse(url)
        host, port, database = (self._settings.get(name) for name in ("host", "port", "dbname"))
        self.place = f"postgresql://{host or ''}{f':{port}' if port else ''}/{database or ''}"
        self._idle: list[Connection] = []
        self._down_since: float | None = None
        self.back_since = 0.0
        """When, by the server's clock, it last answered after an outage."""
        self.closing = closing

    def run(self, work: Callable[[Connection], T]) -> T:
        """Call `work`, and call it again on a new connection if the old one is lost."""
        drops = 0
        while True:
            connection = self._borrow()
            try:
                return work(connection)
            except SilenceError:
                self.close()  # The idle connections lead to the same place.
                self._down_since = self._down_since or time.monotonic() - _LONGEST_SILENCE
                drops += 1
                if drops > 1 or self.closing.is_set():
                    raise
            except psycopg.Error:
                drops += 1
                if not connection.closed or drops >= _MAX_DROPS:
                    raise
            finally:
                if not connection.closed:
                    self._idle.append(connection)

    def connect(self, *, briefly: bool = False) -> Connection:
        """With `briefly`, every answer has to come within the time that connecting may take."""
        connection = self._dial()
        # A pooler may let us in by itself, so only the first answer shows that there is a server.
        connection.patience = partial(self._patience, timeout_from_conninfo(self._settings) + _GRACE)
        try:
            connection.execute(_SESSION)
            if self._down_since:
                self.back_since, self._down_since = server_time(connection), None
        except psycopg.Error:
            connection.close()
            raise
        if not briefly:
            connection.patience = partial(self._patience, _LONGEST_SILENCE)
        return connection

    def _dial(self) -> Connection:
        """On a thread of its own, since nothing can cut a name's look-up or a handshake short."""
        dialled: Future[Connection] = Future()

        def dial() -> None:
            try:
                dialled.set_result(
                    Connection.connect(**self._settings, client_encoding="UTF8", autocommit=True)
                )
            except Exception as error:
                dialled.set_exception(error)

        began = time.monotonic()
        threading.Thread(target=dial, name="state-connect", daemon=True).start()
        while not wait([dialled], timeout=0.1).done:
            if time.monotonic() - began > self._patience(math.inf):
                dialled.add_done_callback(_hang_up)
                raise SilenceError("no answer while connecting")
        return dialled.result()

    def close(self) -> None:
        with suppress(IndexError):  # Other threads take connections too.
            while True:
                self._idle.pop().close()

    def _patience(self, usual: float) -> float:
        return _GRACE if self.closing.is_set() else usual

    def _borrow(self) -> Connection:
        with suppress(IndexError):
            return self._idle.pop()
        if self._down_since and self.closing.is_set():
            raise SilenceError("it was away when the store closed")
        while True:
            try:
                return self.connect()
            except psycopg.Error:
                # The wait is counted from the start of the outage, so queued calls do not each wait anew.
                self._down_since = since = self._down_since or time.monotonic()
                if time.monotonic() - since > RECONNECT_WAIT or self.closing.wait(0.1):
                    raise

    def explain(self, error: Exception) -> KitError:
        cause = self._without_password(first_line(error))
        if isinstance(error, errors.DiskFull):
            return disk_fault(self.place, errno.ENOSPC, cause)
        if isinstance(error, errors.LockNotAvailable):
            return busy(self.place)
        if isinstance(error, errors.DataCorrupted | errors.IndexCorrupted | errors.UndefinedTable):
            return damaged(self.place, cause)
        if isinstance(error, errors.ReadOnlySqlTransaction):
            return IntegrationError(
                f"The store at {self.place} is read-only.", "Connect to a writable primary."
            )
        refusals = ("authentication failed", "does not exist", "no password", "pg_hba", "invalid ")
        if isinstance(error, errors.InsufficientPrivilege | errors.InvalidSchemaName) or any(
            words in cause for words in refusals
        ):
            return InvalidConfigError(
                f"The store at {self.place} refused us ({cause}).", "Check the URL and the user's rights."
            )
        return IntegrationError(
            f"The store at {self.place} failed ({cause}).", "Check that the server is running and reachable."
        )

    def _without_password(self, text: str) -> str:
        password = self._settings.get("password") or os.environ.get("PGPASSWORD")
        return text.replace(password, "***").replace(quote(password), "***") if password else text


def _hang_up(dialled: Future[Connection]) -> None:
    if not dialled.exception():
        dialled.result().close()


def server_time(connection: Connection) -> float:
    [(seconds,)] = connection.execute("SELECT extract(epoch FROM clock_timestamp())::float8")
    return float(seconds)


def _parse(url: str) -> dict[str, Any]:
    """libpq quotes a bad URL in its errors, and takes part of an unescaped password for the host."""
    try:
        settings: dict[str, Any] | None = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        settings = None
    if (
        settings is None
        or any("@" in settings.get(name, "") for name in ("host", "port", "dbname"))
        or settings.get("port", "").strip("0123456789,")
    ):
        raise InvalidConfigError(
            "The PostgreSQL URL cannot be read.",
            "Write postgresql://user:password@host:port/database, and percent-encode characters such as @, / "
            "and % in the password.",
        )
    settings.pop("client_encoding", None)
    return {**_DEFAULTS, **settings}
