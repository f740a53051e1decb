"""Where the Ollama program comes from, and how a server that we started ends."""

import asyncio
import io
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from agents_kit import ClosedError, IntegrationError, InvalidConfigError
from providers_kit.local import LocalConfig, LocalOllama
from tests.support.waiting import until

if sys.version_info >= (3, 14):
    import tarfile
else:
    from backports.zstd import tarfile

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="The fake programs are shell scripts.")

FORGETFUL_SCRIPT = """
import asyncio
from providers_kit.local import LocalOllama
print(asyncio.run(LocalOllama().start())[1], flush=True)
input()
"""


async def start_and_close():
    local = LocalOllama()
    try:
        return await local.start()
    finally:
        await local.close()


def alive(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        if sys.platform == "linux":
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        return subprocess.run(["/bin/ps", "-p", str(pid)], capture_output=True).returncode == 0
    return False


async def all_ended(machine):
    pids = [pid for start in machine.starts() for pid in start["pids"]]
    assert pids
    await until(lambda: not any(map(alive, pids)))


def archive(name, script, compression):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as tar:
        member = tarfile.TarInfo(name)
        member.size, member.mode = len(script), 0o755
        tar.addfile(member, io.BytesIO(script.encode()))
    return packed.getvalue()


def script():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", FORGETFUL_SCRIPT], text=True, **pipes)


async def test_a_running_server_is_preferred_and_left_running(machine, fake, monkeypatch):
    machine.add_program("ollama", machine.server_script)
    monkeypatch.setenv("OLLAMA_HOST", f"0.0.0.0:{fake.server_port}")
    fake.models["theirs:8b"] = ["tools"]
    assert await start_and_close() == (fake.url, "theirs:8b")
    assert machine.starts() == []
    assert not machine.cache.exists()


async def test_concurrent_starts_share_one_loopback_server_that_close_ends(machine):
    machine.add_program("ollama", machine.server_script)
    local = LocalOllama()
    [(url, model)] = set(await asyncio.gather(local.start(), local.start(), local.start()))
    assert model == "mine:1b"
    assert [start["host"] for start in machine.starts()] == ["127.0.0.1"]
    assert httpx.get(f"{url}/api/version", verify=False).is_success
    await asyncio.gather(local.close(), local.close())
    await all_ended(machine)
    with pytest.raises(ClosedError):
        await local.start()


async def test_a_server_that_died_is_started_again(machine):
    machine.add_program("ollama", machine.server_script)
    local = LocalOllama()
    await local.start()
    os.kill(machine.starts()[0]["pids"][0], signal.SIGKILL)

    async def address_of_a_second_server():
        url, _ = await local.start()
        return len(machine.starts()) == 2 and url

    url = await until(address_of_a_second_server)
    assert httpx.get(f"{url}/api/version", verify=False).is_success
    await local.close()
    await all_ended(machine)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux signals a process when its parent dies.")
async def test_a_server_ends_when_its_supervisor_is_killed(machine):
    machine.add_program("ollama", machine.server_script)
    local = LocalOllama()
    await local.start()
    server = machine.starts()[0]["pids"][0]
    supervisor = Path(f"/proc/{server}/stat").read_text().rpartition(") ")[2].split()[1]
    os.kill(int(supervisor), signal.SIGKILL)
    await until(lambda: not alive(server))
    os.killpg(server, signal.SIGKILL)  # The fake's runner ignores everything else.
    await local.close()


async def test_two_processes_share_one_download_and_leave_nothing_running(machine, fake):
    fake.files["archive"] = archive("bin/ollama", machine.server_script, "zst")
    with script() as killed, script() as forgetful:
        assert killed.stdout.readline() == forgetful.stdout.readline() == "mine:1b\n"
        killed.kill()
        forgetful.communicate("\n")
    assert forgetful.returncode == 0
    assert fake.requests == ["/archive"]
    await all_ended(machine)


@pytest.mark.parametrize("ending", ["cancel", "close"])
async def test_a_set_up_can_be_interrupted(machine, monkeypatch, ending):
    machine.add_program("ollama", machine.server_script)
    monkeypatch.setenv("FAKE_EMPTY", "1")
    local = LocalOllama()
    starting = asyncio.create_task(local.start())
    await until((machine.cache / "ollama/models.lock").exists)
    starting.cancel() if ending == "cancel" else await local.close()
    with pytest.raises(asyncio.CancelledError if ending == "cancel" else ClosedError):
        await starting
    await all_ended(machine)
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_conda_installs_once_over_a_half_finished_installation(machine, tmp_path):
    machine.add_program("packaged", machine.server_script)
    machine.add_program(
        "mamba",
        f'#!/bin/sh\necho "$@" >> "{tmp_path}/calls"\n'
        'while [ "$1" != --prefix ]; do shift; done\n'
        f'mkdir "$2" "$2/bin" && cp "{machine.bin}/packaged" "$2/bin/ollama"\n',
    )
    (machine.cache / "ollama/conda/bin").mkdir(parents=True)
    (machine.cache / "ollama/conda/bin/ollama").write_text("half")
    await start_and_close()
    await start_and_close()
    [call] = (tmp_path / "calls").read_text().splitlines()
    assert "--override-channels --channel conda-forge" in call
    assert len(machine.starts()) == 2


async def test_the_archive_follows_a_failed_conda_and_is_then_reused(machine, fake, capsys):
    machine.add_program("conda", "#!/bin/sh\necho nothing provides ollama; exit 1\n")
    fake.files["archive"] = archive("ollama", machine.server_script, "gz")
    await start_and_close()
    notices = capsys.readouterr().err
    assert "nothing provides ollama" in notices
    assert "100%" in notices
    assert "\r" not in notices
    await start_and_close()
    assert capsys.readouterr().err == "Using the local model mine:1b.\n"
    assert fake.requests == ["/archive"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "answered 404"),
        (b"<html>Sign in</html>", "damaged"),
        (archive("bin/ollama", "#!/bin/sh\n" * 500, "zst")[:-20], "damaged"),
        (archive("../outside", "text", "gz"), "damaged"),
        (archive("README", "text", "gz"), "holds no ollama"),
        (archive("ollama", "#!/bin/sh\necho GLIBC not found; exit 1", "gz"), "GLIBC not found"),
    ],
    ids=["missing", "not an archive", "cut", "escaping", "no program", "does not run"],
)
async def test_when_every_source_fails_one_line_says_why_and_how_to_install(machine, fake, content, cause):
    fake.files["archive"] = content
    with pytest.raises(IntegrationError, match=cause) as raised:
        await start_and_close()
    assert str(raised.value).endswith(
        "brew install ollama" if sys.platform == "darwin" else "install.sh | sh"
    )
    assert "\n" not in str(raised.value)
    assert not list(machine.cache.rglob("outside")) + list(machine.cache.rglob("*.download"))


async def test_a_mirrors_password_is_never_shown(machine, fake, capsys):
    config = LocalConfig(archive_url=fake.url.replace("//", "//me:hunter2@") + "/a?key=hunter2")
    with pytest.raises(IntegrationError, match="404") as raised:
        await LocalOllama(config).start()
    assert "hunter2" not in f"{raised.value} {config!r} {capsys.readouterr()}"


async def test_a_cache_that_cannot_be_written_names_its_setting(machine):
    machine.cache.write_text("a file")
    with pytest.raises(IntegrationError, match="AGENTS_KIT_CACHE"):
        await start_and_close()


def test_settings_come_from_variables_unless_given(machine, monkeypatch):
    monkeypatch.setenv("AGENTS_KIT_LOCAL_PROGRAM_SOURCES", "path, conda")
    assert LocalConfig().program_sources == ("path", "conda")
    assert LocalConfig(program_sources=["archive"]).program_sources == ("archive",)
    monkeypatch.setenv("AGENTS_KIT_LOCAL_MODEL_SOURCES", "hub")
    with pytest.raises(InvalidConfigError, match="'huggingface'"):
        LocalOllama()
