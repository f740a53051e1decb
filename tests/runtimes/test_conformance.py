import pytest

from agents_kit.testing import RuntimeConformance

LIVE = [pytest.param(name, marks=pytest.mark.live) for name in ("codex", "opencode")]


@pytest.mark.parametrize("runtime", ["custom", *LIVE])
class TestRuntime(RuntimeConformance):
    pass
