"""A private PostgreSQL server on loopback. Tests that use it must be marked `live`."""

import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest


def _find_programs():
    on_path = shutil.which("initdb")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not found:
        pytest.fail("PostgreSQL is not installed. Install it, for example with: apt-get install postgresql")
    return found[-1].resolve().parent


class PostgresServer:
    password = "s3cret-of-the-test-server"

    def __init__(self, folder):
        self._folder = folder
        self._programs = _find_programs()
        self._user = {}
        (folder / "password").write_text(self.password)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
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


@pytest.fixture(scope="session")
def postgres_server():
    # Not under pytest's own temporary folder, which other users cannot enter.
    with tempfile.TemporaryDirectory(prefix="agents-kit-postgres-") as folder:
        server = PostgresServer(Path(folder))
        server.start()
        yield server
        server.stop("immediate")


@pytest.fixture
def postgres_url(postgres_server):
    """The URL of a new, empty database."""
    name = f"test_{secrets.token_hex(6)}"
    postgres_server.execute(f"CREATE DATABASE {name}")
    yield postgres_server.url(name)
    postgres_server.execute(f"DROP DATABASE {name} WITH (FORCE)")
