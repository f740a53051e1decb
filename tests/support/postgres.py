"""A private PostgreSQL server and PgBouncer on loopback. Tests that use them must be marked `live`.

`python -m tests.support.postgres COMMAND...` starts both and lends them to the tests that the command runs.
That is how Windows' Python under Wine gets them.
"""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

SERVED = ("postgres", "pooled")
"""The kinds of store whose location is the fixture `KIND_url`: the server itself, and through PgBouncer."""

_LENT_PORTS = "AGENTS_KIT_TEST_POSTGRES_PORTS"


def _find_programs():
    """The folder of an installation, and of several the first that has pgvector."""
    folders = [
        *map(Path, os.get_exec_path()),
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
    ]
    found = [(folder / "initdb").resolve().parent for folder in folders if (folder / "initdb").exists()]
    if not found:
        pytest.fail("PostgreSQL is not installed. Install it with pgvector, as .ci/run does.")
    return next(filter(_has_pgvector, found), found[0])


def _has_pgvector(programs):
    if not (programs / "pg_config").exists():
        return False
    shared = subprocess.check_output([programs / "pg_config", "--sharedir"], text=True).strip()
    return Path(shared, "extension", "vector.control").exists()


def _hand_over(folder):
    """How to run a server that owns this folder. Both servers refuse to run as root."""
    if os.geteuid():
        return {}
    import pwd

    nobody = pwd.getpwnam("nobody")
    for path in (folder, *folder.iterdir()):
        os.chown(path, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class PostgresServer:
    password = "s3cret-of-the-test-server"

    def __init__(self, folder):
        self._folder = folder
        self._programs = _find_programs()
        (folder / "password").write_text(self.password)
        self._user = _hand_over(folder)
        self.port = _free_port()
        self._run("initdb", "-Ukit", "-Apassword", "--pwfile=password", "-EUTF8", "--no-locale", "--no-sync")

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self._folder / "data", *arguments]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, **self._user)
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c shared_buffers=16MB -c max_connections=200"
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def stop(self, mode="fast"):
        """Stop the server. The mode "immediate" is a crash, which the next start recovers from."""
        self._run("pg_ctl", "stop", "-w", "-m", mode)

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    def url(self, database="postgres"):
        return f"postgresql://kit:{self.password}@127.0.0.1:{self.port}/{database}"

    def core_seconds(self):
        """The processor time that the server has used so far, on Linux. Elsewhere it is 0."""
        ticks = 0
        first = (self._folder / "data" / "postmaster.pid").read_text().split()[0]
        for file in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                fields = file.read_text().rpartition(")")[2].split()
                if first in (file.parent.name, fields[1]):  # It, with its children that ended, or a child.
                    ticks += sum(map(int, fields[11:15]))
        return ticks / os.sysconf("SC_CLK_TCK")

    def client(self, program, *arguments):
        """What one of PostgreSQL's client programs prints."""
        return subprocess.run(
            [self._programs / program, *arguments], stdout=subprocess.PIPE, check=True
        ).stdout

    def execute(self, sql, url=None):
        import psycopg

        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None


class Pooler:
    """PgBouncer in transaction mode. It takes its server connections in turn, so session state shows."""

    def __init__(self, folder, server):
        program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
        if not program:
            pytest.fail("PgBouncer is not installed. Install it with: apt-get install pgbouncer")
        self._server, self.port = server, _free_port()
        (folder / "users").write_text(f'"kit" "{server.password}"\n"tenant" "{server.password}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\nlogfile = log\npool_mode = transaction\n"
            "default_pool_size = 10\nmax_client_conn = 500\nserver_round_robin = 1\nserver_login_retry = 1\n"
        )
        self._process = subprocess.Popen([program, "-q", "pgbouncer.ini"], cwd=folder, **_hand_over(folder))
        while not self._listens():
            assert self._process.poll() is None, (folder / "log").read_text()
            time.sleep(0.02)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def url(self, direct_url):
        return direct_url.replace(f":{self._server.port}/", f":{self.port}/")

    def stop(self):
        self._process.kill()
        self._process.wait()


class LentServer(PostgresServer):
    def __init__(self, port):
        self.port = port

    def _skip(self, *_):
        pytest.skip("The server was lent to this run, so its programs and processes are out of reach.")

    start = stop = core_seconds = client = _skip


class LentPooler(Pooler):
    def __init__(self, port, server):
        self._server, self.port = server, port


@contextmanager
def _own_server():
    # Not under pytest's own temporary folder, which other users cannot enter.
    with tempfile.TemporaryDirectory(prefix="agents-kit-postgres-") as folder:
        server = PostgresServer(Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop("immediate")


@contextmanager
def _own_pooler(server):
    with tempfile.TemporaryDirectory(prefix="agents-kit-pgbouncer-") as folder:
        pooler = Pooler(Path(folder), server)
        try:
            yield pooler
        finally:
            pooler.stop()


@pytest.fixture(scope="session")
def postgres_server():
    lent = os.environ.get(_LENT_PORTS, "").split()
    if lent:
        yield LentServer(int(lent[0]))
    else:
        with _own_server() as server:
            yield server


@pytest.fixture
def postgres_url(postgres_server):
    """The URL of a new, empty database."""
    name = f"test_{secrets.token_hex(6)}"
    postgres_server.execute(f"CREATE DATABASE {name}")
    yield postgres_server.url(name)
    postgres_server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def pooler(postgres_server):
    lent = os.environ.get(_LENT_PORTS, "").split()
    if lent:
        yield LentPooler(int(lent[1]), postgres_server)
    else:
        with _own_pooler(postgres_server) as pooler:
            yield pooler


@pytest.fixture
def pooled_url(pooler, postgres_url):
    """The database of `postgres_url`, through PgBouncer."""
    return pooler.url(postgres_url)


@pytest.fixture(
    params=[
        pytest.param("postgres_url", id="direct", marks=pytest.mark.live),
        pytest.param("pooled_url", id="pooled", marks=pytest.mark.live),
    ]
)
def any_postgres_url(request):
    return request.getfixturevalue(request.param)


def _lend_to(command):
    with _own_server() as server, _own_pooler(server) as pooler:
        return subprocess.call(command, env={**os.environ, _LENT_PORTS: f"{server.port} {pooler.port}"})


if __name__ == "__main__":
    sys.exit(_lend_to(sys.argv[1:]))
