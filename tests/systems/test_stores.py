"""Stores and their knowledge, among the files and paths of each system."""

import errno
import shutil
from contextlib import suppress

import pytest

from _kit_core.disk import errnos_in, longest_path
from agents_kit import IntegrationError, InvalidConfigError
from agents_kit._store.catalog import IndexPlace
from providers_kit.testing import HashEmbedder
from storage_kit import Batch
from tests.erasure.helpers import opened, plant, planted, raw
from tests.knowledge.helpers import found, sources
from tests.storage.stores import EMBEDDED, Place
from tests.support.systems import WINDOWS, only_on_windows


async def test_knowledge_is_ingested_and_found_also_after_the_store_has_moved(tmp_path):
    (files := tmp_path / "files" / "shop").mkdir(parents=True)
    (files / "rückgabe.md").write_bytes("# Rückgabe\r\n\r\nRefunds take five days.\r\n".encode())
    (files / "post.txt").write_bytes(b"Parcels leave on Mondays.")
    store = tmp_path / "a store #1 100%25 é日"
    async with opened(store, embedder=HashEmbedder()) as agent:
        report = await agent.ingest_knowledge(files.parent)
        assert (len(report.added), report.failed) == (2, {})
        [refunds] = [id for id in report.added if id.endswith("shop/rückgabe.md")]
        for name in ("CON", 'a:b*?"<>|'):  # No name of a user's becomes that of a file.
            await (await agent.workspace(name)).add_knowledge(sources(**{name: "walrus"}))
    assert sorted(path.name for path in tmp_path.iterdir()) == [store.name, "files"]

    async with opened(store.rename(tmp_path / "moved"), embedder=HashEmbedder()) as agent:  # All is closed.
        assert (await found(agent, "refunds"))[0] == refunds
        assert (await found(await agent.workspace("CON"), "walrus"))[0] == "CON"


async def fill(agent):
    workspace = await agent.workspace("main")
    await workspace.add_knowledge(sources(own=plant("knowledge")))
    await (await workspace.conversation("chat")).prompt(plant("prompt"))
    return workspace


async def test_erasure_never_passes_over_a_file_that_another_program_has_open(tmp_path):
    async with opened(tmp_path) as agent:
        workspace = await fill(agent)
        [data] = tmp_path.glob("knowledge/*/data/*")
        with data.open("rb"):
            report = await agent.delete_workspace(workspace.id, expected_revision=1)
        assert bool(report.left) == bool(planted(tmp_path)) == WINDOWS
        await agent.recover()
        assert planted(tmp_path) == set()


async def test_a_wipe_never_passes_over_a_file_that_another_program_has_open(tmp_path):
    async with Place("lance", tmp_path) as place:
        store = await place.connect()
        await store.commit(Batch(puts={"key": plant("value").encode()}))
        [data] = tmp_path.glob("state.lance/data/*")
        with data.open("rb"), suppress(IntegrationError):
            await store.commit(Batch(clears={"key"}))
            await store.wipe()
            assert planted(tmp_path) == set()
        await store.wipe()
        assert planted(tmp_path) == set()


async def test_an_index_left_on_another_system_is_not_taken_for_erased(tmp_path):
    folder = "/srv/indexes" if WINDOWS else "C:\\indexes"
    async with opened(tmp_path) as agent:
        workspace = await fill(agent)
    shutil.rmtree(tmp_path / "knowledge")
    async with raw(tmp_path) as store:
        [entry] = await store.scan("knowledge/places/")
        place = IndexPlace(uri=folder, store=folder + "-store")
        await store.commit(Batch(puts={entry.key: place.model_dump_json().encode()}))
    async with opened(tmp_path) as agent:
        report = await agent.delete_workspace(workspace.id, expected_revision=1)
    assert f"{folder} is out of reach" in report.left[workspace.id]


@pytest.mark.skipif(not longest_path(), reason="Paths have no short limit here.")
@pytest.mark.parametrize("kind", EMBEDDED)
async def test_a_path_that_leaves_no_room_for_the_files_is_refused(tmp_path, kind):
    longest = tmp_path / ("x" * (179 - len(str(tmp_path))))
    with pytest.raises(InvalidConfigError, match="LongPathsEnabled"):
        await Place(kind, f"{longest}x").connect()
    async with Place(kind, longest) as place:
        store = await place.connect()
        await store.hold("owner", ttl=60)
        await store.commit(Batch(puts={"key": b""}))
        assert max(len(str(path)) for path in longest.rglob("*")) <= longest_path()


@only_on_windows("Elsewhere the system's numbers are those of errno.")
def test_windows_error_numbers_are_read_as_errno():
    message = "disk full (os error 112), denied (os error 5), no such folder (os error 3)"
    assert errnos_in(message) == [errno.ENOSPC, errno.EACCES, errno.ENOENT]
