"""Erasing knowledge from indexes that are broken, or are not the ones that the process was given."""

import os
import shutil

import pytest

from agents_kit import InvalidStateError
from storage_kit import Batch, Database, LanceDatabaseConfig
from tests.erasure.helpers import doctor_on_erasure, keys_in, opened, plant, planted, raw
from tests.knowledge.helpers import found, sources


async def fill(store, **settings):
    async with opened(store, **settings) as agent:
        await agent.add_knowledge(sources(kept="fact"))
        workspace = await agent.workspace("main")
        await workspace.add_knowledge(sources(own=plant("workspace")))
        await (await workspace.conversation("knows")).add_knowledge(sources(own=plant("knowledge")))
        await (await workspace.conversation("plain")).prompt(plant("plain"))


async def delete_main(agent):
    return await agent.delete_workspace((await agent.workspace("main")).id, expected_revision=1)


async def forget_places(store):
    """The last release noted none."""
    async with raw(store) as state:
        await state.commit(Batch(clears={"knowledge/places/"}))


@pytest.mark.parametrize("files", ["**/*", "data/*", "_versions/*", "_indices/*/*"])
async def test_a_truncated_index_is_erased_and_can_be_rebuilt(tmp_path, files):
    await fill(tmp_path)
    [index] = tmp_path.rglob("passages_*.lance")
    for file in index.glob(files):
        if file.is_file():
            os.truncate(file, max(0, file.stat().st_size - 20))
    assert {"workspace", "knowledge"} <= planted(index)
    async with opened(tmp_path) as agent:
        assert (await delete_main(agent)).left == {}
        assert planted(tmp_path) == set()
        await agent.rebuild_knowledge()
        assert await found(agent, "fact") == ["kept"]


@pytest.mark.parametrize("noted", [True, False])
@pytest.mark.parametrize("dropped", ["_versions", "_indices"])
async def test_an_index_that_a_rebuild_half_dropped_is_erased(tmp_path, dropped, noted):
    store = tmp_path / "store"
    await fill(store)
    [old] = store.rglob("passages_*.lance")

    class Interrupted(Database):
        async def drop_index(self, index):
            shutil.rmtree(old / dropped)
            raise InterruptedError

    async with opened(store, knowledge=Interrupted(LanceDatabaseConfig.directory(old.parent))) as agent:
        with pytest.raises(InterruptedError):
            await agent.rebuild_knowledge()
    if not noted:
        await forget_places(store)
    async with opened(store) as agent:
        assert (await delete_main(agent)).left == {}
        assert planted(store) == set()
        assert await found(agent, "fact") == ["kept"]


async def test_a_broken_index_on_a_server_is_reported_and_a_rebuild_erases_it(tmp_path):
    class Remote(Database):
        folder = None

    config = LanceDatabaseConfig.directory(tmp_path / "index")
    await fill(tmp_path / "store", knowledge=Remote(config))
    for file in tmp_path.rglob("*.manifest"):
        os.truncate(file, 10)
    async with opened(tmp_path / "store", knowledge=Remote(config)) as agent:
        [cause] = (await delete_main(agent)).left.values()
        assert "rebuild_knowledge()" in cause
        await agent.rebuild_knowledge()
        await agent.recover()
        assert await found(agent, "fact") == ["kept"]
    assert (planted(tmp_path), await keys_in(tmp_path / "store", "trash/")) == (set(), [])


async def test_the_files_of_a_killed_write_are_erased(tmp_path):
    await fill(tmp_path)
    [data] = tmp_path.rglob("passages_*.lance/data")
    (data / "never-committed.lance").write_text(plant("orphan"))
    async with opened(tmp_path) as agent:
        await delete_main(agent)
    assert planted(tmp_path) == set()


async def test_the_store_knows_where_its_index_is(tmp_path):
    await fill(tmp_path / "store", knowledge=tmp_path / "index")
    async with opened(tmp_path / "store") as agent:
        assert (await delete_main(agent)).left == {}
    assert planted(tmp_path) == set()


@pytest.mark.parametrize("cause", ["not noted", "moved"])
async def test_an_index_out_of_reach_is_reported_and_erased_later(tmp_path, cause):
    store, index = tmp_path / "store", tmp_path / "index"
    await fill(store, knowledge=index)
    if cause == "moved":
        index = index.rename(tmp_path / "elsewhere")
    else:
        await forget_places(store)
    async with opened(store) as agent:
        workspace = await agent.workspace("main")
        assert (await workspace.delete_conversation((await workspace.conversation("plain")).id)).left == {}
        assert "knowledge=" in (await delete_main(agent)).left[workspace.id]
        assert (planted(store), planted(index)) == (set(), {"workspace", "knowledge"})
    assert await doctor_on_erasure(store)
    async with opened(store, knowledge=index) as agent:
        await agent.recover()
    assert (planted(tmp_path), await keys_in(store, "knowledge/erasing/")) == (set(), [])
    assert await doctor_on_erasure(store) == []


@pytest.mark.parametrize("given", [True, False])
async def test_an_empty_mount_point_is_not_taken_for_an_erased_index(tmp_path, given):
    store, index = tmp_path / "store", tmp_path / "index"
    await fill(store, knowledge=index)
    volume = index.rename(tmp_path / "volume")
    index.mkdir()
    async with opened(store, **({"knowledge": index} if given else {})) as agent:
        assert (await delete_main(agent)).left
    shutil.rmtree(index)
    volume.rename(index)
    async with opened(store) as agent:
        await agent.recover()
    assert planted(tmp_path) == set()


async def test_an_outside_index_that_was_dropped_for_damage_holds_up_no_later_deletion(tmp_path):
    await fill(tmp_path / "store", knowledge=tmp_path / "index")
    for file in tmp_path.rglob("*.manifest"):
        os.truncate(file, 10)
    async with opened(tmp_path / "store", knowledge=tmp_path / "index") as agent:
        workspace = await agent.workspace("main")
        assert (await workspace.delete_conversation((await workspace.conversation("knows")).id)).left == {}
        assert (await delete_main(agent)).left == {}
    assert planted(tmp_path) == set()


@pytest.mark.parametrize("inside", [True, False])
async def test_a_copy_of_a_store_leaves_the_index_of_the_original_alone(tmp_path, inside):
    settings = {} if inside else {"knowledge": tmp_path / "index"}
    await fill(tmp_path / "store", **settings)
    shutil.copytree(tmp_path / "store", tmp_path / "copy")
    async with opened(tmp_path / "copy") as agent:
        assert bool((await delete_main(agent)).left) != inside
        await agent.rebuild_knowledge()
        await agent.recover()
    assert (planted(tmp_path / "copy"), await keys_in(tmp_path / "copy", "trash/")) == (set(), [])
    async with opened(tmp_path / "store", **settings) as agent:
        assert await found(await agent.workspace("main"), f"fact {plant('workspace')}") == ["kept", "own"]


async def test_two_agents_of_a_store_each_have_their_own_index(tmp_path):
    store = tmp_path / "store"
    async with (
        opened(store, name="a", knowledge=tmp_path / "a") as first,
        opened(store, name="b", knowledge=tmp_path / "b") as second,
    ):
        await first.add_knowledge(sources(common="fact"), scope="shared")
        for agent, name in ((first, "a"), (second, "b")):
            await agent.add_knowledge(sources(**{name: "fact"}))
            await (await agent.workspace("main")).add_knowledge(sources(own=plant(name)))
        assert (planted(tmp_path / "a"), planted(tmp_path / "b")) == ({"a"}, {"b"})
        await second.add_knowledge(sources(more="fact"), scope="shared")
        for rebuilt in (None, second, first):
            if rebuilt:
                await rebuilt.rebuild_knowledge()
            assert await found(first, "fact") == ["a", "common", "more"]
            assert await found(second, "fact") == ["b", "common", "more"]
        shutil.rmtree(tmp_path / "a")
        assert (await delete_main(second)).left == {}
        assert planted(tmp_path / "b") == set()
        with pytest.raises(InvalidStateError, match="missing"):
            await found(first, "fact")
