from ._config import LocalConfig as LocalConfig
from ._ollama import LocalOllama as LocalOllama
