"""Keeps the tests from finding the logins of whoever runs them, and calling a vendor with those."""

import pytest

from tests.support.systems import WINDOWS


@pytest.fixture(scope="session", autouse=True)
def empty_config_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = str(tmp_path_factory.mktemp("config"))
        patch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA" if WINDOWS else "XDG_CONFIG_HOME", folder)
        yield
