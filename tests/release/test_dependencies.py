"""What the source imports is what pyproject.toml declares."""

import ast
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
PACKAGES = SETTINGS["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
STANDARD = sys.stdlib_module_names | {"annotationlib", "compression"}  # These two are new in Python 3.14.
# Several distributions share these names, or none is installed on a newer Python.
NAMESPACES = {"backports": ["backports.zstd"], "google": ["protobuf"], "opentelemetry": ["opentelemetry-api"]}
NEEDED_BUT_NOT_IMPORTED = {
    "tzdata",  # By zoneinfo, on a system without time zones.
    "opentelemetry-sdk",  # By a program, to set a tracer provider.
    "ipykernel",  # By the notebooks, as is the next.
    "matplotlib",
}
PYTEST = {"pytest", "pytest-asyncio"}  # The fixtures of `agents_kit.testing` are loaded only by it.
OTHER_HTTP_CLIENTS = ("httpx2", "requests", "urllib3", "urllib.request", "http.client")


@pytest.fixture(scope="module")
def imports():
    """Each imported name in full, with the file that imports it."""
    found = set()
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                found |= {(prefix + alias.name, path.relative_to(ROOT)) for alias in node.names}
    return found


def test_every_import_is_declared_and_every_dependency_is_used(imports):
    distributions = metadata.packages_distributions() | NAMESPACES
    outside = {name.partition(".")[0] for name, _ in imports} - STANDARD - set(PACKAGES)
    imported = {canonicalize_name(distributions.get(name, [name])[0]) for name in outside}

    project = SETTINGS["project"]
    for_developers = ("all", "test", "lint", "docs")
    extras = [it for name, it in project["optional-dependencies"].items() if name not in for_developers]
    lines = [line for group in (project["dependencies"], *extras) for line in group]
    declared = {canonicalize_name(Requirement(line).name) for line in lines} - {project["name"]}

    assert imported - declared == PYTEST
    assert declared - imported == NEEDED_BUT_NOT_IMPORTED


def test_only_the_mcp_sdk_brings_a_third_http_client(imports):
    uses = {
        (client, path.parent.as_posix())
        for name, path in imports
        for client in OTHER_HTTP_CLIENTS
        if f"{name}.".startswith(f"{client}.")
    }
    assert uses == {("httpx2", "agents_kit/tools/mcp")}
