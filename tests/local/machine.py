"""Fixtures that keep a set-up away from the real network, programs and caches."""

import json
import os
import shutil
import socket
import sys
import threading

import pytest

from tests.local import fake_ollama


class Machine:
    """A machine with no Ollama, no conda and an empty cache, whose every address is on loopback."""

    server_script = f'#!/bin/sh\nexec "{sys.executable}" -I -S "{fake_ollama.__file__}"\n'

    def __init__(self, folder):
        self.bin, self.cache, self.start_log = folder / "bin", folder / "cache", folder / "starts"
        self.bin.mkdir()
        self.start_log.touch()
        for name in ("sleep", "mkdir", "cp"):
            (self.bin / name).symlink_to(shutil.which(name))

    def add_program(self, name, script):
        (self.bin / name).write_text(script)
        (self.bin / name).chmod(0o755)

    def starts(self):
        return [json.loads(line) for line in self.start_log.read_text().splitlines()]


@pytest.fixture
def fake():
    with fake_ollama.FakeOllama() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.ended.set()
        server.shutdown()
        thread.join()


@pytest.fixture
def machine(tmp_path, monkeypatch, fake):
    machine = Machine(tmp_path)
    for name in list(os.environ):
        if name.startswith(("AGENTS_KIT_", "OLLAMA_", "HF_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        machine.deaf_address = f"127.0.0.1:{deaf.getsockname()[1]}"
        for name, value in {
            "PATH": machine.bin,
            "OLLAMA_HOST": machine.deaf_address,
            "AGENTS_KIT_CACHE": machine.cache,
            "AGENTS_KIT_LOCAL_ARCHIVE_URL": f"{fake.url}/archive",
            "HOME": tmp_path,
            "XDG_DATA_HOME": tmp_path / "data",
            "HF_ENDPOINT": fake.url,
            "HF_HOME": tmp_path / "hub",
            "FAKE_STARTS": machine.start_log,
        }.items():
            monkeypatch.setenv(name, str(value))
        yield machine
