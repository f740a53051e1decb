"""Where a LanceDB database lives."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from _kit_core.values import Coerced, Config, default

_SCHEMES = ("memory", "s3", "gs", "az")


class LanceDatabaseConfig(Config):
    """A folder, `memory://`, or an object store URL such as `s3://bucket/prefix`."""

    uri: str
    """A folder, `memory://`, or an `s3://`, `gs://` or `az://` URL without credentials."""
    storage_options: Coerced[dict[str, SecretStr], Mapping[str, str | SecretStr]] = Field(default=default({}))
    """Lance's settings for the object store, such as `aws_endpoint` and `aws_access_key_id`."""

    @classmethod
    def memory(cls) -> Self:
        """A database that is private to one `Database` and ends with it."""
        return cls(uri="memory://")

    @classmethod
    def directory(cls, path: str | os.PathLike[str]) -> Self:
        """A database in a local folder."""
        return cls(uri=os.fspath(path))

    @field_validator("uri")
    @classmethod
    def _check_uri(cls, uri: str) -> str:
        if not uri or "\0" in uri:
            raise ValueError("give a folder or a URL")
        if "://" not in uri:
            return str(Path(uri).expanduser().absolute())
        url = urlsplit(uri)
        if url.scheme not in _SCHEMES:
            raise ValueError(f"give a folder, or a URL that starts with {'://, '.join(_SCHEMES)}://")
        if "@" in url.netloc or url.query:
            raise ValueError("put credentials and settings in storage_options, not in the URL")
        return uri
