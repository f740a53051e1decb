"""Keeps the tests from finding the logins of whoever runs them, and calling a vendor with those."""

import pytest


@pytest.fixture(scope="session", autouse=True)
def empty_config_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        yield
