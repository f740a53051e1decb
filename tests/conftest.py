pytest_plugins = ["tests.support.blocking", "tests.support.postgres", "tests.support.ollama"]
