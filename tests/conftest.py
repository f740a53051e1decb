pytest_plugins = ["tests.support.ollama"]
