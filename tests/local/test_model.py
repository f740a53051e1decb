"""Where the local model comes from."""

import asyncio
import os
import sys
from types import MappingProxyType

import pytest

from agents_kit import IntegrationError
from providers_kit.local import LocalConfig, LocalOllama
from tests.support.systems import WINDOWS, not_on_windows

FALLBACK = "agents-kit/smollm2:1.7b"
FALLBACK_FILES = (
    "config.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "model.safetensors",
)


@pytest.fixture(autouse=True)
def running(machine, fake, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", fake.url)


async def chosen(**settings):
    local = LocalOllama(LocalConfig(**settings))
    _, model = await local.start()
    await local.close()
    return model


async def test_an_installed_model_must_call_tools_and_run_on_this_machine(fake):
    fake.models = {
        FALLBACK: ["tools"],
        "huge:cloud": ["tools"],
        "cloud-by-another-name:latest": ["tools"],
        "embed:latest": ["embedding"],
        "plain:1b": ["completion"],
        "able:8b": ["completion", "tools"],
    }
    assert await chosen() == "able:8b"
    assert await chosen(model_sources="huggingface") == FALLBACK
    assert "/api/pull" not in fake.requests


async def test_a_model_is_pulled_once_with_its_size_shown(fake, capsys):
    assert await asyncio.gather(chosen(library_model="a:4b"), chosen(library_model="a:4b")) == ["a:4b"] * 2
    assert fake.requests.count("/api/pull") == 1
    assert "of 2.50GB" in capsys.readouterr().err


@not_on_windows("Python has no pseudo-terminal on Windows.")
async def test_a_terminal_gets_one_line_that_is_redrawn(monkeypatch):
    screen, terminal = os.openpty()  # A new one reports no size.
    with (
        os.fdopen(screen, "rb", buffering=0) as shown,
        os.fdopen(terminal, "w") as stderr,
        monkeypatch.context() as patch,
    ):
        patch.setattr(sys, "stderr", stderr)
        await chosen()
        text = b""
        while not text.endswith(b".\r\n"):
            text += await asyncio.to_thread(shown.read, 4096)
    progress, _, _ = text.decode().split("\r\n")
    assert "2.50GB of 2.50GB" in progress.split("\r")[-1]


async def test_an_unreachable_library_gives_way_to_an_import_that_is_then_reused(fake, capsys):
    fake.library = "unreachable"
    fake.files = {name: name.encode() for name in FALLBACK_FILES}
    assert await chosen() == FALLBACK
    assert "library is out of reach" in capsys.readouterr().err
    assert {name: fake.blobs[digest] for name, digest in fake.created["files"].items()} == fake.files
    fake.requests.clear()
    assert await chosen() == FALLBACK
    assert fake.requests == ["/api/tags", "/api/tags", "/api/show"]


@pytest.mark.parametrize(("name", "without_links"), [("config.json", WINDOWS), ("model.safetensors", True)])
async def test_a_file_that_does_not_match_its_checksum_is_never_imported(
    fake, monkeypatch, name, without_links
):
    monkeypatch.setenv("HF_HUB_DISABLE_SYMLINKS", str(without_links))
    fake.files, fake.damaged = {name: name.encode() for name in FALLBACK_FILES}, {name}
    with pytest.raises(IntegrationError, match=f"{name} does not match its checksum"):
        await chosen(model_sources="huggingface")
    assert not fake.blobs
    fake.damaged.clear()
    await chosen(model_sources="huggingface")
    assert fake.blobs[fake.created["files"][name]] == name.encode()


async def test_an_import_does_not_send_again_what_an_interrupted_one_left(fake):
    fake.files = {name: name.encode() for name in FALLBACK_FILES}
    await chosen(model_sources="huggingface")
    fake.models.clear()
    fake.blobs = MappingProxyType(fake.blobs)  # Like the real server, it now breaks off an upload.
    assert await chosen(model_sources="huggingface") == FALLBACK


@pytest.mark.parametrize(
    ("library", "cause"), [("silent", "out of reach"), ("cut", "before it had finished")]
)
async def test_a_pull_that_hangs_or_breaks_off_fails(fake, library, cause):
    fake.library = library
    with pytest.raises(IntegrationError, match=cause):
        await chosen(model_sources="library")


async def test_with_no_source_in_reach_one_line_gives_each_cause_and_a_remedy(fake):
    fake.library = "unreachable"
    with pytest.raises(IntegrationError, match=r"^.*library is out of reach.*Hugging Face.*ollama pull \S+$"):
        await chosen()


async def test_a_setting_forbids_downloads(fake):
    with pytest.raises(IntegrationError, match="no installed model can call tools"):
        await chosen(model_sources="installed")
    assert set(fake.requests) == {"/api/tags"}


async def test_a_login_in_the_address_is_sent_and_a_proxy_is_passed_by(fake, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", fake.url.replace("//", "//ann:secret@"))
    monkeypatch.setenv("HTTP_PROXY", fake.url)
    fake.models = {"able:8b": ["tools"]}
    assert await chosen() == "able:8b"
    assert fake.logins == {"Basic YW5uOnNlY3JldA=="}
    assert all(path.startswith("/api/") for path in fake.requests)
