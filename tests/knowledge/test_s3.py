"""Knowledge on S3, against SeaweedFS on loopback."""

import asyncio
import json
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress

import httpx
import pytest

from agents_kit import IntegrationError, open_agent
from providers_kit.testing import HashEmbedder
from storage_kit import Database, LanceDatabaseConfig
from storage_kit.testing import DatabaseConformance
from tests.knowledge.helpers import found, sources
from tests.knowledge.writer import writers
from tests.support.waiting import until

pytestmark = pytest.mark.live
KEY, SECRET = "test-access-key", "test-secret-key"


def free_ports():
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with ExitStack() as stack:
        return {
            name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for name in names
        }


def make_bucket(server, ports):
    """Say whether it worked, which it does once the server has started."""
    assert server.poll() is None, "SeaweedFS ended."
    with httpx.Client(trust_env=False, verify=False) as client, suppress(httpx.HTTPError):
        client.get(f"http://127.0.0.1:{ports['s3.port']}/status").raise_for_status()
        bucket = f"http://127.0.0.1:{ports['filer.port']}/buckets/kit"
        return client.post(f"{bucket}/ready", files={"file": b"ready"}).is_success
    return False


@pytest.fixture(scope="module")
def storage_options(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.fail("SeaweedFS is not on PATH. Install it with: micromamba install -c conda-forge seaweedfs")
    folder, ports = tmp_path_factory.mktemp("seaweed"), free_ports()
    user = {"name": "kit", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    flags = "-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -dir=. -s3 -s3.config=s3.json"
    flags += " -s3.port.iceberg=0 -master.volumeSizeLimitMB=64 -volume.max=32 -volume.minFreeSpace=0"
    flags += " -filer.localSocket=filer.sock -s3.localSocket=s3.sock"
    command = ["weed", "server", *flags.split(), *(f"-{name}={port}" for name, port in ports.items())]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            asyncio.run(until(lambda: make_bucket(server, ports), timeout=90))
            yield {
                "aws_access_key_id": KEY,
                "aws_secret_access_key": SECRET,
                "aws_region": "us-east-1",
                "aws_endpoint": f"http://127.0.0.1:{ports['s3.port']}",
                "allow_http": "true",
            }
        finally:
            server.kill()


@pytest.fixture
def config(storage_options, tmp_path):
    return {"uri": f"s3://kit/{tmp_path.name}", "storage_options": storage_options}


@pytest.fixture
async def database(config):
    database = Database.from_config(LanceDatabaseConfig(**config))
    yield database
    await database.close()


class TestS3(DatabaseConformance):
    pass


async def test_processes_take_turns(config, database, tmp_path):
    async with open_agent(tmp_path, embedder=HashEmbedder(), knowledge=database) as agent:
        async with writers(4, tmp_path, json.dumps(config)) as others:
            work = [other.ingest(150, "item") for other in others]
            *embedded, _ = await asyncio.gather(*work, agent.add_knowledge(sources(mine="item")))
        assert sorted(embedded) == [0, 0, 0, 150]
        assert len(await found(agent, "item")) == 151
        await agent.rebuild_knowledge()
        assert len(await found(agent, "item")) == 151
    assert not list(tmp_path.rglob("*.lance"))


async def test_a_refused_credential_is_not_repeated(storage_options):
    options = {**storage_options, "aws_access_key_id": "wrong-key", "aws_secret_access_key": "wrong-secret"}
    database = Database.from_config(LanceDatabaseConfig(uri="s3://kit/refused", storage_options=options))
    with pytest.raises(IntegrationError, match="s3://kit/refused") as refusal:
        await database.create_index("index", dimension=2)
    assert "wrong-" not in str(refusal.value)
    await database.close()
