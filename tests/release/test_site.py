"""The site in site/, as `python -m zensical build --clean --strict` left it."""

import re
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from lxml import html
from playwright.async_api import async_playwright, expect

from tests.release.surface import surface
from tests.release.test_chat_page import OFFLINE

ROOT = Path(__file__).parents[2]
SITE = ROOT / "site"

pytestmark = [pytest.mark.live, pytest.mark.skipif(not SITE.exists(), reason="The site is not built.")]


@pytest.fixture(scope="module")
def pages():
    return {path: html.parse(path).getroot() for path in SITE.rglob("index.html")}


def entries(pages):
    """Each path in the API reference, with the words of its own signature and text."""
    found = {}
    for page in pages.values():
        for heading in page.find_class("doc-heading"):
            entry, path = heading.getparent(), heading.get("id")
            own = entry.xpath("div[not(contains(@class, 'doc-contents'))] | div/*[not(*[@class][h4])]")
            found[path] = set(re.findall(r"\w+", " ".join(part.text_content() for part in own)))
            for field in entry.xpath("div/p[span='Fields:']/following-sibling::ul[1]/li/b[1]"):
                found[f"{path}.{field.text_content()}"] = set()
    return found


def test_the_reference_has_every_public_name_member_field_and_parameter(pages):
    shown, missing = entries(pages), []
    for line in surface():
        # A name with at most one parameter. That of `**keywords` is no part of the API.
        if api := re.fullmatch(r"([\w.]+)(?:\((?:\d+: \*?)?(\w+)=?\)|\(\d+: \*\*\w+\))?", line):
            path, parameter = api.groups()
            if path not in shown or (parameter and parameter not in shown[path]):
                missing.append(line)
        else:
            assert re.match(r"\$ |[A-Z]+ /", line)  # Commands and routes have pages of their own.
    assert sorted(missing) == []


def test_the_reference_has_no_private_path(pages):
    assert [path for path in entries(pages) if re.search(r"(^|\.)_", path)] == []


def test_every_link_leads_to_a_file_and_an_anchor_and_nothing_is_loaded_from_elsewhere(pages):
    anchors = {path: {"", *page.xpath("//@id")} for path, page in pages.items()}
    broken = set()
    for path, page in pages.items():
        for tag, address in {(element.tag, address) for element, _, address, _ in page.iterlinks()}:
            parts = urlsplit(address)
            if parts.netloc:
                works = tag == "a"
            else:
                target = (path.parent / unquote(parts.path)).resolve()
                target = target / "index.html" if target.is_dir() else target
                works = target.is_file() and unquote(parts.fragment) in anchors.get(target, {""})
            if not works:
                broken.add(f"{path.relative_to(SITE)}: {address}")
    assert broken == set()


def test_no_file_holds_a_path_of_this_machine():
    paths = [f"{folder}/".encode() for folder in (ROOT, sys.prefix)]
    files = [file for file in SITE.rglob("*") if file.is_file()]
    assert [file for file in files if any(path in file.read_bytes() for path in paths)] == []


async def test_reading_and_searching_ask_no_other_host():
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not on PATH.")
    app, elsewhere = web.Application(), []
    app.router.add_static("/", SITE)

    async def refuse(route):
        elsewhere.append(route.request.url)
        await route.abort()

    async with (
        TestServer(app) as server,
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=chromium, args=OFFLINE) as browser,
    ):
        page = await browser.new_page()
        await page.context.route(lambda url: urlsplit(url).hostname != server.host, refuse)
        for path in ("/api/values/index.html", "/tutorial/index.html", "/index.html"):
            await page.goto(str(server.make_url(path)))
        await page.locator(".md-search__button").click()
        await page.get_by_placeholder("Search").fill("RememberedApproval")
        await expect(page.locator("a[href*='#agents_kit.RememberedApproval']").first).to_be_visible(
            timeout=30_000
        )
    assert elsewhere == []
