"""The pages of a SQLite file and of its log, as sqlite.org/fileformat2.html lays them out.

When SQLite moves rows between pages it leaves their bytes in the unallocated middle of a page, where
`secure_delete` never reaches. SQL can only clear that by rewriting the whole file.
"""

import os
import struct
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from _kit_core.disk import BINARY, patiently, read_at, write_at

PAGE_BYTES = 4096

_LOG_HEADER, _FRAME_HEADER = 32, 24
_TREE_HEADERS = {2: 12, 5: 12, 10: 8, 13: 8}
"""The size of a b-tree page's header, by its first byte."""
_MAX_PAGES = 1 << 25
"""Other pages start with a page number, whose first byte is then below those of b-tree pages."""
_PAGES_PER_READ = 256
_LOCK_BYTES_AT = 1 << 30
"""The page here holds no data. SQLite locks its bytes, which on Windows keeps others from reading them."""


def _pages_in_log(log: Path) -> set[int]:
    """The numbers of the pages that a log has frames of, including stale frames."""
    pages: set[int] = set()
    with log.open("rb") as file:
        frame_size = _FRAME_HEADER + int.from_bytes(file.read(_LOG_HEADER)[8:12])
        while frames := file.read(frame_size * _PAGES_PER_READ):
            pages.update(int.from_bytes(frames[at : at + 4]) for at in range(0, len(frames), frame_size))
    return pages


class Pages:
    """A database file that is fully checkpointed, and that nobody else writes meanwhile."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        header = read_at(descriptor, 100, 0)
        size = int.from_bytes(header[16:18])
        self._size = 65536 if size == 1 else size
        self._count = os.fstat(descriptor).st_size // self._size
        has_pointer_maps = any(header[52:56])
        self.recognisable = self._count < _MAX_PAGES and not has_pointer_maps
        """Whether a page's first byte tells its kind."""

    def scrub(self, numbers: Iterable[int] | None) -> None:
        """Zero the unallocated space of these pages, or of all. SQLite gives those bytes no meaning."""
        wanted = range(self._count + 1) if numbers is None else sorted(numbers)
        lock_page = _LOCK_BYTES_AT // self._size + 1
        # The first page has only the schema.
        for first, count in _spans(n for n in wanted if 1 < n <= self._count and n != lock_page):
            offset = (first - 1) * self._size
            data = read_at(self._descriptor, count * self._size, offset)
            for page in range(0, len(data), self._size):
                start, end = self._unallocated(data, page)
                if data[start:end] != (zeros := bytes(end - start)):
                    write_at(self._descriptor, zeros, offset + start)

    def _unallocated(self, data: bytes, page: int) -> tuple[int, int]:
        """From the end of the cell pointers to the first cell."""
        if header := _TREE_HEADERS.get(data[page]):
            cells, content = struct.unpack_from(">HH", data, page + 3)
            start, end = header + 2 * cells, content or 65536
            if start <= end <= self._size:
                return page + start, page + end
        return page, page


def _spans(numbers: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Rising numbers as runs, each a first number and a count."""
    first = count = 0
    for number in numbers:
        if count and (number != first + count or count == _PAGES_PER_READ):
            yield first, count
            count = 0
        first, count = first if count else number, count + 1
    if count:
        yield first, count


class ChangedPages:
    """A file that lists the pages which any process has changed since the last wipe. Without it, all have."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._path = Path(f"{database}-changed")

    def start(self) -> None:
        with suppress(OSError):
            self._path.touch()

    def drop(self) -> None:
        patiently(self._path.unlink, missing_ok=True)

    def read(self) -> set[int] | None:
        try:
            return set(array("I", patiently(self._path.read_bytes)))
        except (FileNotFoundError, ValueError):
            return None

    def add(self, log: Path) -> None:
        try:
            with os.fdopen(os.open(self._path, os.O_WRONLY | os.O_APPEND | BINARY), "ab") as file:
                file.write(array("I", _pages_in_log(log)))
                # Once it has more entries than the database has pages, reading them all costs no more.
                is_useful = file.tell() < PAGE_BYTES + self._database.stat().st_size / 1024
        except FileNotFoundError:
            return
        except OSError:
            is_useful = False
        if not is_useful:
            self.drop()
