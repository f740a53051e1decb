import tempfile
from pathlib import Path

import pytest

from tests.runtimes.rig import Rig
from tests.support.systems import WINDOWS


@pytest.fixture
async def rig(runtime):
    # Codex will not set up its sandbox from a home under the system's temporary folder.
    with tempfile.TemporaryDirectory(dir=None if WINDOWS else "/var/tmp", ignore_cleanup_errors=True) as home:
        async with Rig(runtime, Path(home)) as rig:
            yield rig
