"""`python -m tests.release.write_stores VERSION` writes a release's sample stores, unless it has some."""

import asyncio
import json
import shutil
import sys
import tempfile
from pathlib import Path

from providers_kit.testing import ScriptedModel
from storage_kit import PostgresStateStoreConfig, StateStore
from tests.release.club import club_agent, club_views, write_club
from tests.release.samples import EMBEDDED, FILES, STORES, views, write_shop
from tests.support.postgres import PostgresServer

FOLDER = Path(f"{FILES}-store")  # The index's place is stored too.


async def _write(config):
    index = FOLDER / "index"
    async with await StateStore.connect(config) as store:
        await write_shop(store, index)
        await write_club(store, index)
        async with club_agent(store, index, ScriptedModel()) as agent:
            (FOLDER / "views.json").write_text(json.dumps(await views(agent)))
            (FOLDER / "club.json").write_text(json.dumps(await club_views(agent)))


def _write_to_postgres():
    with tempfile.TemporaryDirectory() as cluster:
        (server := PostgresServer(Path(cluster))).start()
        try:
            asyncio.run(_write(PostgresStateStoreConfig(url=server.url())))
            (FOLDER / "dump.sql").write_bytes(server.client("pg_dump", "--no-owner", server.url()))
        finally:
            server.stop()


def write_stores(version):
    (target := STORES / version).mkdir()
    for kind in (*EMBEDDED, "postgres"):
        for folder in (FILES, FOLDER):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        if kind in EMBEDDED:
            asyncio.run(_write(EMBEDDED[kind](FOLDER / "store")))
        else:
            _write_to_postgres()
        shutil.make_archive(str(target / kind), "zip", FOLDER)
    for folder in (FILES, FOLDER):
        shutil.rmtree(folder)


if __name__ == "__main__":
    write_stores(sys.argv[1])
