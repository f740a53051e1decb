"""The checks of `doctor`. None creates or downloads anything."""

import asyncio
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from typing import Literal

from packaging.requirements import Requirement

from _kit_core.errors import KitError, NotFoundError
from agents_kit import AgentInfo, AgentStorage
from agents_kit._reports.wording import count
from agents_kit._store.catalog import Catalog, Head
from agents_kit._store.erasing import list_trash
from agents_kit.cli._exits import explain
from agents_kit.cli._opening import connect, index_database
from agents_kit.cli._options import Place
from agents_kit.knowledge._places import OutOfReachError, Places
from agents_kit.tools.coding._bash import find_bash
from agents_kit.tools.coding._sandbox import try_out
from providers_kit import Provider, TransportConfig
from providers_kit._vendors import VENDORS, config_from_env, key_variable_in, split_selector
from providers_kit.logins._file import LoginFile
from providers_kit.logins._plans import PLANS
from providers_kit.logins._session import tokens_for
from storage_kit import StateStore

_PACKAGE = "agents-kit"
_BUNDLES = ("all", "test", "lint")
_SERVER_SECONDS = 15
_IMPATIENT = TransportConfig(max_retries=0, connect_timeout=5)


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "note", "fail"]
    """A note is about something optional."""
    detail: str
    remedy: str | None = None


async def all_checks(place: Place, model: str | None) -> AsyncIterator[Finding]:
    for finding in await asyncio.to_thread(lambda: [*_installation(), *_shell(), _sandbox(), *_logins()]):
        yield finding
    async for finding in _store(place):
        yield finding
    async for finding in _models(model):
        yield finding


def _failure(check: str, error: Exception) -> Finding:
    return Finding(check, "fail", *explain(error, "doctor"))


def _installation() -> Iterator[Finding]:
    package = metadata.distribution(_PACKAGE)
    needs = [Requirement(text) for text in package.requires or ()]
    core = [need for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    if lacking := _lacking(core):
        yield Finding("installation", "fail", lacking, "In the agents-kit folder, run: pip install .")
    else:
        yield Finding(
            "installation", "ok", f"agents-kit {package.version}, Python {platform.python_version()}"
        )
    for extra in package.metadata.get_all("Provides-Extra") or ():
        if extra not in _BUNDLES:
            own = [n for n in needs if n not in core and n.marker and n.marker.evaluate({"extra": extra})]
            if lacking := _lacking(own):
                remedy = f'If you need it, run in the agents-kit folder: pip install ".[{extra}]"'
                yield Finding(f"extra {extra}", "note", lacking, remedy)
            else:
                yield Finding(f"extra {extra}", "ok", "installed")


def _lacking(needs: list[Requirement]) -> str:
    def is_met(need: Requirement) -> bool:
        with suppress(metadata.PackageNotFoundError):
            return need.specifier.contains(metadata.version(need.name), prereleases=True)
        return False

    names = [f"{need.name}{need.specifier}" for need in needs if not is_met(need)]
    return f"needs {', '.join(names)}" if names else ""


def _shell() -> Iterator[Finding]:
    try:
        find_bash()
    except KitError as error:
        yield Finding("bash", "note", "none for Windows was found, so the bash tool is refused", error.remedy)


def _sandbox() -> Finding:
    if sys.platform != "linux":
        detail = "there is none for this system, so bash runs only with full access"
        return Finding("sandbox", "note", detail, "To let chat run commands, add --sandbox full_access.")
    remedy = "Install bubblewrap (Linux: apt install bubblewrap) and allow user namespaces."
    if not (program := shutil.which("bwrap")):
        return Finding("sandbox", "note", "bubblewrap is missing, so bash runs only with full access", remedy)
    try:
        try_out(program)
    except (KitError, OSError, subprocess.TimeoutExpired) as error:
        return Finding("sandbox", "note", explain(error, "doctor")[0], remedy)
    return Finding("sandbox", "ok", f"{program} confines commands")


def _logins() -> Iterator[Finding]:
    """What the files say. Whether a vendor still honours a login shows when its server is asked."""
    for name, plan in PLANS.items():
        check = f"login {name}"
        try:
            record = LoginFile(plan).read()
            if not (record and (record.tokens or record.refusal)):
                continue
            if variable := key_variable_in(os.environ, name):
                yield Finding(check, "note", f"{variable} is used in its place", "Unset it to use the login.")
            else:
                tokens_for(plan, record, config_from_env(name, os.environ).base_url)
                yield Finding(
                    check, "ok", f"stored for {record.account}", f"To try it, add --model {name}/NAME."
                )
        except KitError as error:
            yield _failure(check, error)


async def _store(place: Place) -> AsyncIterator[Finding]:
    try:
        async with await connect(place) as store:
            records, agents = await _read_all(store), await AgentStorage(store).list_agents()
            contents = f"{count(len(agents), 'agent')}, {count(records, 'record')}, all readable"
            yield Finding("store", "ok", f"{store.folder or 'the database'} holds {contents}")
            if finding := await _index(place, store):
                yield finding
            if finding := await _erasure(store, agents):
                yield finding
    except (KitError, OSError) as error:
        if isinstance(error, NotFoundError) and place.store is None:
            remedy = "ask, chat or ingest makes one; --store names another."
            yield Finding("store", "note", f"{place.root} has none yet", remedy)
        else:
            yield _failure("store", error)


async def _read_all(store: StateStore) -> int:
    """Reading a record checks its checksum."""
    records, after = 0, None
    while page := await store.scan("", after=after, limit=100):
        records, after = records + len(page), page[-1].key
    return records


async def _index(place: Place, store: StateStore) -> Finding | None:
    catalog = Catalog(store)
    if not (heads := [head for head in await catalog.heads() if head.passages]):
        return None
    places = Places(catalog, store.folder, own := index_database(place, store))

    async def count_of(head: Head) -> int | None:
        if head.index and (database := own if place.knowledge else await places.find(head.index.name)):
            return await database.count(head.index.name, head.view)
        return None

    try:
        with suppress(NotFoundError):
            if [await count_of(head) for head in heads] == (stored := [head.passages for head in heads]):
                return Finding("index", "ok", count(sum(stored), "passage"))
    except OutOfReachError:
        if not own or not await places.may_use_own():
            return Finding("index", "note", "it is out of reach from here", "Name it with --knowledge.")
    except KitError as error:
        return _failure("index", error)
    finally:
        await places.close()
        if own:
            await own.close()
    remedy = "If it lives elsewhere, name it with --knowledge. Otherwise run: agents-kit ingest --rebuild"
    return Finding("index", "fail", "it is missing, or does not match the stored text", remedy)


async def _erasure(store: StateStore, agents: list[AgentInfo]) -> Finding | None:
    ids = [id for agent in agents for id in await list_trash(store, agent.id)]
    if not ids:
        return None
    remedy = (
        "Open the agent with its knowledge= and call recover(), or run its worker. Either logs what is stuck."
    )
    return Finding(
        "erasure", "fail", f"{count(len(ids), 'deletion')} not erased yet, such as {ids[0]}", remedy
    )


async def _models(model: str | None) -> AsyncIterator[Finding]:
    if model not in (None, "local"):
        yield await _server(f"model {model}", model, must_list=True)
        return
    # Two providers may share their variables.
    vendors = {vendor.url_variables: name for name, vendor in reversed(VENDORS.items())}
    for name in reversed(vendors.values()) if model is None else ["ollama"]:
        if any(map(os.environ.get, VENDORS[name].url_variables)):
            yield await _server(f"server {name}", f"{name}/any", must_list=False)
        elif any(map(os.environ.get, VENDORS[name].key_variables)):
            yield Finding(f"server {name}", "note", "a key is set", f"To try it, add --model {name}/NAME.")
        elif name == "ollama":
            detail = 'OLLAMA_HOST is not set; the model "local" looks for an Ollama when first used'
            yield Finding("server ollama", "note", detail, "To try a running one, add --model ollama/NAME.")


async def _server(check: str, model: str, *, must_list: bool) -> Finding:
    try:
        vendor, name = split_selector(model)
        async with Provider.from_env(model=model, transport=_IMPATIENT) as provider:
            async with asyncio.timeout(_SERVER_SECONDS):
                offered = {info.selector: info for info in await provider.list_models()}
    except KitError as error:
        return _failure(check, error)
    except TimeoutError:
        return Finding(
            check, "fail", f"no answer in {_SERVER_SECONDS} s", "Check the server and its address."
        )
    if not must_list:
        return Finding(check, "ok", f"it offers {count(len(offered), 'model')}")
    if not (info := offered.get(model) or offered.get(f"{model}:latest")):
        choices = f"Choose from: {', '.join(list(offered)[:20]) or 'none'}."
        remedy = f"Run: ollama pull {name}" if vendor == "ollama" else choices
        return Finding(check, "fail", "its server answers, but does not list it", remedy)
    if info.supports_tools is False:
        return Finding(check, "note", "it cannot call tools", "For the coding tools, choose another model.")
    return Finding(check, "ok", "its server offers it")
