import asyncio
import json
import os
import re
import socket
import time
from contextlib import chdir

import pytest

from _kit_core.process import Child
from agents_kit.testing import RuntimeConformance
from agents_kit.tools.coding._bash import bashes_for_windows
from tests.runtimes.rig import private_env
from tests.support.systems import WINDOWS

LIVE = [pytest.param(name, marks=pytest.mark.live) for name in ("codex", "opencode")]
# OpenCode takes seconds to start, so only these tests start their own. The others attach to one.
OWN_OPENCODE = ("restart", "denied", "partial_text", "listed")


def has_whole_bash():
    return any("Git" in bash.parts for bash in bashes_for_windows(os.environ))


@pytest.fixture(scope="module")
def running_opencode(tmp_path_factory):
    home = tmp_path_factory.mktemp("opencode")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        env = private_env(home, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with chdir(home):
            server = Child(
                ["opencode", "serve", "--port", "0"], env | {"OPENCODE_SERVER_PASSWORD": "a-password"}
            )
        try:
            while not (address := re.search(r"listening on (\S+)", server.last_words(lines=3))):
                assert server.exit_code is None, server.last_words()
                time.sleep(0.05)
            yield address[1]
        finally:
            asyncio.run(server.stop())


@pytest.mark.parametrize("runtime", ["custom", *LIVE])
class TestRuntime(RuntimeConformance):
    @pytest.fixture(autouse=True)
    def attach(self, request, rig, tmp_path):
        if WINDOWS and "will_run" in request.function.__code__.co_names and not has_whole_bash():
            pytest.skip("It needs Git for Windows. Under Wine, bash hangs when it forks.")
        if rig.runtime == "opencode" and not any(word in request.node.name for word in OWN_OPENCODE):
            (tmp_path / "opencode.json").write_text(json.dumps(rig.opencode_settings))
            config = rig.config(url=request.getfixturevalue("running_opencode"), password="a-password")
            rig.defaults = {"runtime": config, "model": None}
