"""Chromium, and an inspector that runs from an installed wheel, outside the checkout."""

import os
import secrets
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[3]
# So that Chromium makes no connection of its own.
FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)
PATIENCE = 30_000


class Installed(NamedTuple):
    folder: Path

    def options(self, **variables):
        environment = {**os.environ, "PYTHONPATH": str(self.folder / "site"), "DEMO_PACE": "0", **variables}
        return {"cwd": self.folder, "env": environment, "text": True}

    def python(self, *arguments):
        return subprocess.check_output([sys.executable, *map(str, arguments)], **self.options())

    @contextmanager
    def inspecting(self, *arguments, **variables):
        command = [sys.executable, self.folder / "site/bin/agents-kit", "inspect", *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, **self.options(**variables)) as process:
            try:
                yield process.stdout.readline().strip()
            finally:
                process.terminate()
        assert process.returncode == 0


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The wheel alone is installed. Its dependencies are those of this environment."""
    installed = Installed(folder := tmp_path_factory.mktemp("installed"))
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True
    )
    [wheel] = folder.glob("*.whl")
    pip = ["-m", "pip", "--isolated", "install", "-q", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([sys.executable, *pip, "--target", folder / "site", wheel], check=True, env={})
    assert installed.python("-c", "import agents_kit; print(agents_kit.__file__)").startswith(str(folder))
    shutil.copytree(ROOT / "examples/demo", folder / "demo")
    return installed


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def demo_store(request, installed):
    """Tests share it, so each changes only what no other one looks at."""
    location = str(installed.folder / "store")
    if request.param == "postgresql":
        server = request.getfixturevalue("postgres_server")
        server.execute(f"CREATE DATABASE {(name := f'demo_{secrets.token_hex(6)}')}")
        location = server.url(name)
    installed.python("-m", "demo", location)
    return location


@pytest.fixture(scope="session")
def demo(installed, demo_store):
    """The address of an inspector that has only the store."""
    with installed.inspecting("--store", demo_store) as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while Playwright is open, no async test can run on this thread."""
    from playwright.sync_api import expect, sync_playwright

    program = shutil.which("chromium") or pytest.skip("Chromium is not on PATH.")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[*FLAGS.split(), "--disable-sync"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """Fails its test at an exception, a crashed view, a breach of policy, or a request to another server."""
    faults, hosts = [], set()
    page = browser.new_page(viewport={"width": 1400, "height": 900}, locale="en")
    page.set_default_timeout(PATIENCE)
    page.on("pageerror", faults.append)
    page.on(
        "console",
        lambda it: it.type == "error" and "Failed to load" not in it.text and faults.append(it.text),
    )
    page.on("request", lambda it: hosts.add(it.url.split(":")[1]))
    yield page
    page.close()
    assert (faults, hosts) == ([], {"//127.0.0.1"})
