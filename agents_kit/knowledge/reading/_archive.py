"""The ZIP archive that Office, OpenDocument and EPUB files are."""

import io
import posixpath
import zipfile
from typing import IO
from urllib.parse import unquote

from agents_kit.knowledge.reading._refusals import check_unpacked_size, damaged, encrypted

ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")


class Archive:
    """Like Office, it finds a member whatever the case and the slashes of its name."""

    def __init__(self, data: bytes) -> None:
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(data))
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise damaged("Office or ZIP") from error
        members = self._zip.infolist()
        if any(member.flag_bits & 1 for member in members):
            raise encrypted()
        self.unpacked_size = sum(member.file_size for member in members)
        check_unpacked_size(self.unpacked_size)
        self._members = {_key(member.filename): member for member in members}
        self._opened_bytes = 0

    def __contains__(self, name: str) -> bool:
        return _key(name) in self._members

    def names(self) -> list[str]:
        """In lower case."""
        return list(self._members)

    def open(self, name: str) -> IO[bytes]:
        member = self._members[_key(name)]
        # No document uses another method, and zipfile would unpack those without a bound.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise damaged("Office or ZIP")
        # A small file could refer to one large member many times.
        self._opened_bytes += member.file_size
        check_unpacked_size(self._opened_bytes)
        return self._zip.open(member)

    def read(self, name: str) -> bytes:
        with self.open(name) as stream:
            # With a size, no more is unpacked than the archive declares.
            return stream.read(self._members[_key(name)].file_size)


def resolved(source: str, link: str) -> str:
    """The member to which a link in the member `source` leads."""
    return _key(posixpath.join(posixpath.dirname(source), link.replace("\\", "/").partition("#")[0]))


def _key(name: str) -> str:
    return posixpath.normpath(unquote(name).replace("\\", "/")).lstrip("/").lower()
