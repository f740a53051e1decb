pytest_plugins = [
    "tests.support.blocking",
    "tests.support.config_folder",
    "tests.support.postgres",
    "tests.support.ollama",
]
