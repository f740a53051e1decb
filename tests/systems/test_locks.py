"""Locks on folders and files, between threads and between processes."""

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from _kit_core.errors import BusyError
from _kit_core.locks import PathLock, is_locked
from _kit_core.values import digest
from storage_kit import Batch
from storage_kit.state._locks import locked
from tests.storage.stores import Place
from tests.support.systems import kill, not_on_windows, only_on_windows

_HOLDER = """
import pathlib, sys
from _kit_core.locks import PathLock
lock = PathLock(pathlib.Path(sys.argv[1]))
print(lock.try_acquire(), flush=True)
input()
"""
as_released = not_on_windows("The first release did not run on Windows.")


def is_free(path):
    with closing(PathLock(path)) as lock:
        return lock.try_acquire()


def test_a_lock_excludes_another_process_ends_with_its_holder_and_leaves_nothing(tmp_path):
    command, pipe = [sys.executable, "-c", _HOLDER, tmp_path], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as holder:
        assert holder.stdout.readline().strip() == b"True"
        assert (is_locked(tmp_path), is_free(tmp_path), list(tmp_path.iterdir())) == (True, False, [])
        kill(holder.pid)
    assert (is_locked(tmp_path), is_free(tmp_path)) == (False, True)


def test_threads_take_turns_and_the_locked_file_stays_usable(tmp_path):
    (counter := tmp_path / "counter").write_text("0")

    def count(_):
        with locked(counter):
            counter.write_text(str(int(counter.read_text()) + 1))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count, range(100)))
    assert counter.read_text() == "100"


@only_on_windows("These spellings are Windows'.")
def test_every_spelling_of_a_folder_is_one_lock(tmp_path):
    with locked(tmp_path):
        for spelling in (str(tmp_path).upper(), f"\\\\?\\{tmp_path}", f"{tmp_path}.", f"{tmp_path}/x/.."):
            assert not is_free(type(tmp_path)(spelling)), spelling


@contextmanager
def flocked(path, *, shared=False):
    """What the first release does to take a lock, or with `shared` to ask whether it is held."""
    import fcntl

    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


@as_released
def test_a_lock_is_the_flock_of_the_first_release(tmp_path):
    with flocked(tmp_path), pytest.raises(BusyError), locked(tmp_path, wait=0):
        pass
    with locked(tmp_path), pytest.raises(BlockingIOError), flocked(tmp_path):
        pass


@as_released
async def test_stores_wait_for_the_locks_of_earlier_versions(tmp_path):
    async with Place("lance", tmp_path / "lance") as lance, Place("sqlite", tmp_path / "sqlite") as sqlite:
        appending, logging = await lance.connect(), await sqlite.connect()
        await logging.commit(Batch(puts={"key": b""}))
        with flocked(lance.location), flocked(sqlite.location):
            waiting = [asyncio.create_task(work) for work in (appending.commit(Batch()), sqlite.connect())]
            with flocked(sqlite.location / "state.sqlite3-wal"), pytest.raises(BusyError):
                await logging.wipe()  # It waits for a second, in which the other two would have ended.
            assert not any(task.done() for task in waiting)
        await asyncio.gather(*waiting)


@as_released
async def test_holds_are_laid_out_as_in_the_first_release(tmp_path):
    async with Place("sqlite", tmp_path) as place:
        store = await place.connect()
        await store.hold("new", ttl=60)
        [own] = (tmp_path / "holds").iterdir()
        assert {file.name: file.read_text() for file in own.iterdir()} == {"pulse": "", digest("new"): "60.0"}
        with pytest.raises(BlockingIOError), flocked(own / "pulse", shared=True):
            pass

        (other := tmp_path / "holds" / "other").mkdir()
        (other / "pulse").touch()
        (other / digest("old")).write_text("60.0")
        with flocked(other / "pulse"):
            assert await store.is_held("old")
        with flocked(other / "pulse", shared=True):
            assert not await store.is_held("old")
