import os

import pytest

from tests.local.machine import fake as fake
from tests.local.machine import machine as machine


@pytest.fixture(autouse=True)
def no_configured_servers(monkeypatch):
    for name in list(os.environ):
        if name.endswith(("_BASE_URL", "_API_KEY")):
            monkeypatch.delenv(name)
