"""Where a state store lives. Making a config does no I/O."""

from pathlib import Path
from typing import Annotated, Self, TypeAlias

from pydantic import BeforeValidator, SecretStr, field_validator

from _kit_core.values import Config


def _check_folder(path: object) -> object:
    if isinstance(path, str | Path):
        text = str(path)
        if not text.strip() or "\0" in text:
            raise ValueError("give the path of a folder, not empty and without NUL")
        if "://" in text:
            raise ValueError("give the path of a local folder, not a URL")
    return path


_Folder: TypeAlias = Annotated[Path | str, BeforeValidator(_check_folder)]


class SqliteStateStoreConfig(Config):
    """A SQLite store in the folder `path`. Every commit is synced."""

    path: _Folder
    """The folder that holds the store's files."""


class LanceStateStoreConfig(Config):
    """A Lance store in the folder `path`, or in memory if there is none."""

    path: _Folder | None = None
    """The folder that holds the store's files, or `None` for a store in memory."""

    @classmethod
    def memory(cls) -> Self:
        """A store that is private to one connection and ends with it."""
        return cls()

    @classmethod
    def directory(cls, path: Path | str) -> Self:
        """A store that the processes of one machine share."""
        return cls(path=path)


class PostgresStateStoreConfig(Config):
    """A store in the database at `url`, which any number of machines share."""

    url: SecretStr | str
    """Such as `postgresql://user:password@host/database`. It is kept as a secret, so no repr shows it."""

    @field_validator("url")
    @classmethod
    def _hide(cls, url: SecretStr | str) -> SecretStr:
        secret = SecretStr(url) if isinstance(url, str) else url
        if not secret.get_secret_value().startswith(("postgresql://", "postgres://")):
            raise ValueError("give a URL like postgresql://user:password@host/database")
        return secret


StateStoreConfig: TypeAlias = SqliteStateStoreConfig | LanceStateStoreConfig | PostgresStateStoreConfig
"""Where a state store lives, as `StateStore.connect` takes it."""
