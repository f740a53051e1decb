"""Where the Ollama program comes from, and how a server that we started ends."""

import asyncio
import hashlib
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from agents_kit import ClosedError, IntegrationError, InvalidConfigError
from providers_kit.local import LocalConfig, LocalOllama
from tests.local.machine import SUFFIX
from tests.support.systems import WINDOWS, is_alive, kill, only_on_windows
from tests.support.waiting import until

if sys.version_info >= (3, 14):
    import tarfile
else:
    from backports.zstd import tarfile

FIRST_LINE = "@echo off" if WINDOWS else "#!/bin/sh"
ALL_SOURCES = "running,path,conda,archive"
FORGETFUL_SCRIPT = """
import asyncio
from providers_kit.local import LocalOllama
print(asyncio.run(LocalOllama().start())[1], flush=True)
input()
"""


@pytest.fixture(autouse=True)
def downloads_on_every_system(machine, monkeypatch):
    monkeypatch.setenv("AGENTS_KIT_LOCAL_PROGRAM_SOURCES", ALL_SOURCES)


async def start_and_close():
    local = LocalOllama()
    try:
        return await local.start()
    finally:
        await local.close()


async def all_ended(machine):
    pids = [pid for start in machine.starts() for pid in start["pids"]]
    assert pids
    await until(lambda: not any(map(is_alive, pids)))


def archive(name, script, compression):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as tar:
        member = tarfile.TarInfo(name)
        member.size, member.mode = len(script), 0o755
        tar.addfile(member, io.BytesIO(script.encode()))
    return packed.getvalue()


def publish(fake, content):
    listed = f"{'0' * 64}  ./other.zip\n{hashlib.sha256(content or b'').hexdigest()}  ./ollama.tar.zst\n"
    fake.files |= {"archive": content, "sha256sum.txt": listed.encode()}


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
    kill(machine.starts()[0]["pids"][0])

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
    await until(lambda: not is_alive(server))
    os.killpg(server, signal.SIGKILL)  # The fake's runner ignores everything else.
    await local.close()


async def test_two_processes_share_one_download_and_leave_nothing_running(machine, fake):
    publish(fake, archive(f"bin/ollama{SUFFIX}", machine.program(machine.server_script), "zst"))
    with script() as killed, script() as forgetful:
        assert killed.stdout.readline() == forgetful.stdout.readline() == "mine:1b\n"
        kill(killed.pid)
        forgetful.communicate("\n")
    assert forgetful.returncode == 0
    assert fake.requests == ["/sha256sum.txt", "/archive"]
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
        f"""
import pathlib, shutil, sys
with open({str(tmp_path / "calls")!r}, "a") as calls:
    print(*sys.argv[1:], file=calls)
(folder := pathlib.Path(sys.argv[sys.argv.index("--prefix") + 1])).mkdir()
(folder / "bin").mkdir()
shutil.copy({str(machine.bin / f"packaged{SUFFIX}")!r}, folder / "bin/ollama{SUFFIX}")
""",
    )
    (machine.cache / "ollama/conda/bin").mkdir(parents=True)
    (machine.cache / "ollama/conda/bin/ollama").write_text("half")
    await start_and_close()
    await start_and_close()
    [call] = (tmp_path / "calls").read_text().splitlines()
    assert "--override-channels --channel conda-forge" in call
    assert len(machine.starts()) == 2


async def test_the_archive_follows_a_failed_conda_and_is_then_reused(machine, fake, capsys):
    machine.add_program("conda", "raise SystemExit('nothing provides ollama')")
    publish(fake, archive(f"ollama{SUFFIX}", machine.program(machine.server_script), "gz"))
    await start_and_close()
    notices = capsys.readouterr().err
    assert "nothing provides ollama" in notices
    assert "100%" in notices
    assert "\r" not in notices
    await start_and_close()
    assert capsys.readouterr().err == "Using the local model mine:1b.\n"
    assert fake.requests == ["/sha256sum.txt", "/archive"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "answered 404"),
        (b"<html>Sign in</html>", "damaged"),
        (archive("bin/ollama", "#!/bin/sh\n" * 500, "zst")[:-20], "damaged"),
        (archive("../outside", "text", "gz"), "damaged"),
        (archive("README", "text", "gz"), "holds no ollama"),
        (
            archive(f"ollama{SUFFIX}", f"{FIRST_LINE}\necho GLIBC not found\nexit 1\n", "gz"),
            "GLIBC not found",
        ),
    ],
    ids=["missing", "not an archive", "cut", "escaping", "no program", "does not run"],
)
async def test_when_every_source_fails_one_line_says_why_and_how_to_install(machine, fake, content, cause):
    publish(fake, content)
    with pytest.raises(IntegrationError, match=cause) as raised:
        await start_and_close()
    endings = {"darwin": "brew install ollama", "win32": "winget install Ollama.Ollama"}
    assert str(raised.value).endswith(endings.get(sys.platform, "install.sh | sh"))
    assert "\n" not in str(raised.value)
    assert not list(machine.cache.rglob("outside")) + list(machine.cache.rglob("*.download"))


@pytest.mark.parametrize(
    ("listed", "ending", "cause"),
    [
        (b"0" * 64 + b"  ./archive", "", "does not match its checksum"),
        (None, "#sha256=" + "0" * 64, "does not match its checksum"),
        (None, "", "needs sha256sum.txt beside it"),
        (b"<html>Sign in</html>", "", "gave no checksums"),
    ],
    ids=["listed", "in the address", "no list", "not a list"],
)
async def test_an_archive_is_used_only_if_it_has_its_checksum(
    machine, fake, monkeypatch, listed, ending, cause
):
    content = archive(f"ollama{SUFFIX}", machine.program(machine.server_script), "gz")
    fake.files = {"archive": content, "sha256sum.txt": listed}
    monkeypatch.setenv("AGENTS_KIT_LOCAL_ARCHIVE_URL", f"{fake.url}/archive{ending}")
    with pytest.raises(IntegrationError, match=cause):
        await start_and_close()
    assert {path.suffix for path in (machine.cache / "ollama").iterdir()} <= {".lock"}
    checksum = hashlib.sha256(content).hexdigest().upper()
    monkeypatch.setenv("AGENTS_KIT_LOCAL_ARCHIVE_URL", f"{fake.url}/archive#sha256={checksum}")
    assert (await start_and_close())[1] == "mine:1b"


@only_on_windows("Linux downloads Ollama unasked.")
async def test_windows_says_how_to_get_ollama_and_finds_it_off_the_path(machine, fake, monkeypatch):
    monkeypatch.delenv("AGENTS_KIT_LOCAL_PROGRAM_SOURCES")
    with pytest.raises(IntegrationError, match="winget install"):
        await start_and_close()
    assert fake.requests == []
    (folder := Path(os.environ["LOCALAPPDATA"], "Programs/Ollama")).mkdir(parents=True)
    machine.add_program("ollama", machine.server_script, folder)
    assert (await start_and_close())[1] == "mine:1b"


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
