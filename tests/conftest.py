import pytest

# Here, because the tests of several folders import them.
pytest.register_assert_rewrite(
    "tests.providers.vendors", "tests.providers.hosted", "tests.providers.searching"
)

pytest_plugins = [
    "tests.support.systems",
    "tests.support.links",
    "tests.support.blocking",
    "tests.support.config_folder",
    "tests.support.postgres",
    "tests.support.ollama",
]
