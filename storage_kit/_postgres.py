"""Connections to PostgreSQL that have deadlines and come back after a drop, and what its errors mean.

A pooler may give each transaction another session, so nothing here leaves state in one.
"""

import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Final, Self, TypeVar
from urllib.parse import quote

import psycopg
from psycopg import errors, sql
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict, timeout_from_conninfo
from psycopg_pool import ConnectionPool, PoolTimeout

from _kit_core.errors import IntegrationError, InvalidConfigError, KitError
from _kit_core.values import first_line

T = TypeVar("T")

RECONNECT_WAIT: Final = 30.0
_LOCK_WAIT: Final = 30.0
LONGEST_SILENCE: Final = _LOCK_WAIT + 5
"""Seconds without a byte. A server that is well ends a wait for a lock, and says so, before this."""
_GRACE: Final = 1.0
"""Seconds of silence that are put up with while closing."""
_TICK: Final = 0.1

# A server that vanishes without closing its sockets is noticed in seconds. The URL may override these.
_DEFAULTS: Final = {
    "application_name": "agents-kit",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
# The idle timeout takes its locks from a client that was paused in the middle of a transaction.
_SETTINGS: Final = f"""
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '{_LOCK_WAIT:g}s';
SET LOCAL idle_in_transaction_session_timeout = '5s';
SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
"""
_SEARCH_PATH: Final = re.compile(r"(?<!\S)(?:-c\s*|--)search[_-]path=((?:\\.|[^\s\\])*)", re.IGNORECASE)


class AwayError(psycopg.OperationalError):
    """The server could not be reached in time. What was last sent to it may have been carried out."""


class SilenceError(AwayError):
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
                    self.pgconn.finish()
                    raise SilenceError(f"no answer for {silence:.0f} s")
                awaited = exchange.send(ready)
        except StopIteration as stop:
            result: T = stop.value
            return result


class _Dialled(Connection):
    """The class whose `connect` psycopg's pool calls, which is how it comes to use our way of connecting."""

    @classmethod
    def connect(cls, conninfo: str = "", **options: Any) -> Self:
        connection: Self = options["dial"]()
        return connection


class _Connections(ConnectionPool[Connection]):
    def __del__(self) -> None:
        """The base waits for its threads, which holds up the exit of a program that never closed it."""


class Pool:
    """Lends up to `size` connections to threads. Its calls block, and each has a deadline.

    Begin with `connect`, which fails at once where `run` would wait for the server to come back.

    Args:
        closing: Once it is set, nothing waits for a server that does not answer.
        subject: What messages call the thing that is kept in the database.
    """

    def __init__(self, url: str, closing: threading.Event, *, size: int, subject: str = "store") -> None:
        self._parameters = _parse(url)
        self.settings = _SETTINGS + _take_search_path(self._parameters)
        """The statements with which a transaction begins. They include the URL's search path."""
        host, port, database = (self._parameters.get(name) for name in ("host", "port", "dbname"))
        self.place = f"postgresql://{host or ''}{f':{port}' if port else ''}/{database or ''}"
        self.closing = closing
        self.back_since = 0.0
        """When, by the server's clock, it last answered after an outage."""
        self._subject = subject
        self._down_since: float | None = None
        self._refusal = (-math.inf, "it does not answer")
        """When the last attempt to connect that failed began, and why it failed."""
        self._wanted = threading.Event()
        self._connections = _Connections(
            connection_class=_Dialled,
            kwargs={"dial": self._connect_when_wanted},
            min_size=0,
            max_size=size,
            num_workers=1,
            name=f"state-{subject}-pool",
            open=False,
        )

    def run(self, work: Callable[[Connection], T]) -> T:
        """Call `work` in autocommit mode, and call it again on a new connection if the old one is lost."""
        first_drop: float | None = None
        while True:
            connection = self._borrow()
            try:
                result = work(connection)
            except psycopg.Error as error:
                if not connection.closed:
                    raise
                first_drop = self._note_drop(error, first_drop)
            else:
                self._down_since = None
                return result
            finally:
                self._connections.putconn(connection)

    @contextmanager
    def transaction(self, connection: Connection) -> Iterator[None]:
        """A transaction that begins with `settings`."""
        try:
            connection.execute(f"BEGIN; {self.settings}")
            yield
            connection.commit()
        finally:
            if not connection.closed:
                connection.rollback()

    def connect(self, *, briefly: bool = False) -> Connection:
        """One that is the caller's to close. With `briefly`, each answer gets the time to connect."""
        connection = self._dial()
        # A pooler may let us in by itself, so only the first answer shows that there is a server.
        connection.patience = partial(self._patience, timeout_from_conninfo(self._parameters) + _GRACE)
        try:
            now = server_time(connection)
        except psycopg.Error:
            connection.close()
            raise
        if self._down_since:
            self.back_since, self._down_since = now, None
        if not briefly:
            connection.patience = partial(self._patience, LONGEST_SILENCE)
        return connection

    def close(self) -> None:
        self.closing.set()
        self._wanted.set()
        self._connections.close()

    def explain(self, error: Exception) -> KitError:
        """One of our errors, without the password, for whatever a call raised."""
        cause, subject = self.cause_of(error), f"The {self._subject} at {self.place}"
        if isinstance(error, errors.DiskFull):
            return IntegrationError(
                f"The disk that holds {self.place} is full.", "Free some space and try again."
            )
        if isinstance(error, errors.ReadOnlySqlTransaction):
            return IntegrationError(f"{subject} is read-only.", "Connect to a writable primary.")
        if "no schema has been selected" in cause:
            return InvalidConfigError(
                f"{subject} has no schema for its tables.",
                "Create the one that the search_path names, and grant the user USAGE and CREATE on it.",
            )
        refusals = ("authentication failed", "does not exist", "no password", "pg_hba", "invalid ")
        of_poolers = ("no such database", "no such user", "unsupported startup parameter")
        if isinstance(error, errors.InsufficientPrivilege | errors.InvalidSchemaName) or any(
            words in cause for words in refusals + of_poolers
        ):
            return InvalidConfigError(
                f"{subject} refused us ({cause}).", "Check the URL and the user's rights."
            )
        return self.failure(error)

    def failure(self, error: Exception) -> IntegrationError:
        return IntegrationError(
            f"The {self._subject} at {self.place} failed ({self.cause_of(error)}).",
            "Check that the server is running and reachable.",
        )

    def cause_of(self, error: Exception) -> str:
        """The first line of an error, without the password."""
        text = first_line(error)
        password = self._parameters.get("password") or os.environ.get("PGPASSWORD")
        return text.replace(password, "***").replace(quote(password), "***") if password else text

    def _borrow(self) -> Connection:
        if self._connections.closed:
            self._connections.open()  # Its threads start with the first call. After `close`, this raises.
        began = time.monotonic()
        while True:
            with suppress(PoolTimeout):
                return self._connections.getconn(_TICK)
            self._wanted.set()
            tried, cause = self._refusal
            # The wait is counted from the start of the outage, so queued calls do not each wait anew.
            if (since := self._down_since) and (
                self.closing.is_set() or (tried > began and time.monotonic() - since > RECONNECT_WAIT)
            ):
                raise AwayError(cause)

    def _note_drop(self, error: psycopg.Error, first_drop: float | None) -> float:
        """Give the time of a call's first drop, or raise if the call should not be tried again."""
        now = time.monotonic()
        if isinstance(error, SilenceError):
            self._down_since = self._down_since or now - LONGEST_SILENCE
            self._connections.drain()  # The idle connections lead to the same place.
            if self.closing.is_set():
                raise error
        if first_drop and now - first_drop > self._patience(RECONNECT_WAIT):
            raise AwayError(self.cause_of(error))
        return first_drop or now

    def _connect_when_wanted(self) -> Connection:
        """Try again as soon as a call waits, and not before. psycopg's pool would back off for minutes."""
        while True:
            began = time.monotonic()
            try:
                return self.connect()
            except Exception as error:
                self._refusal = began, self.cause_of(error)
                self._down_since = self._down_since or began
            self._wanted.clear()
            if not self.closing.is_set():
                self._wanted.wait()
            if self.closing.is_set():
                raise AwayError(self._refusal[1])

    def _dial(self) -> Connection:
        """On a thread of its own, since nothing can cut a name's look-up or a handshake short."""
        dialled: Future[Connection] = Future()

        def dial() -> None:
            try:
                dialled.set_result(
                    Connection.connect(
                        **self._parameters, client_encoding="UTF8", autocommit=True, prepare_threshold=None
                    )
                )
            except Exception as error:
                dialled.set_exception(error)

        began = time.monotonic()
        thread = threading.Thread(target=dial, name="state-connect", daemon=True)
        thread.start()
        while not wait([dialled], timeout=_TICK).done:
            if time.monotonic() - began > self._patience(LONGEST_SILENCE):
                dialled.add_done_callback(_hang_up)
                raise SilenceError("no answer while connecting")
        thread.join()
        return dialled.result()

    def _patience(self, usual: float) -> float:
        return _GRACE if self.closing.is_set() else usual


def _hang_up(dialled: Future[Connection]) -> None:
    if not dialled.exception():
        dialled.result().close()


def server_time(connection: Connection) -> float:
    [(seconds,)] = connection.execute("SELECT extract(epoch FROM clock_timestamp())::float8")
    return float(seconds)


def _parse(url: str) -> dict[str, Any]:
    """libpq quotes a bad URL in its errors, and takes part of an unescaped password for the host."""
    try:
        parameters: dict[str, Any] | None = conninfo_to_dict(url.strip())  # A secret file ends a line.
    except (psycopg.Error, UnicodeError):
        parameters = None
    if (
        parameters is None
        or any("@" in parameters.get(name, "") for name in ("host", "port", "dbname"))
        or parameters.get("port", "").strip("0123456789,")
    ):
        raise InvalidConfigError(
            "The PostgreSQL URL cannot be read.",
            "Write postgresql://user:password@host:port/database, and percent-encode characters such as @, / "
            "and % in the password. After a ?, give only libpq's parameters, and none such as pgbouncer=.",
        )
    parameters.pop("client_encoding", None)
    return {**_DEFAULTS, **parameters}


def _take_search_path(parameters: dict[str, Any]) -> str:
    """Turn a search path among the `options`, which a pooler would refuse or drop, into a statement."""
    options = parameters.get("options", os.environ.get("PGOPTIONS", ""))
    if not (paths := _SEARCH_PATH.findall(options)):
        return ""
    parameters["options"] = _SEARCH_PATH.sub("", options).strip()
    path = re.sub(r"\\(.)", r"\1", paths[-1])
    return f"SELECT set_config('search_path', {sql.quote(path)}, true);\n"
