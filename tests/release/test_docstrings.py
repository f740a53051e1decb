"""The API reference is built from docstrings, so every public name, member and field needs one."""

import ast
import functools
import importlib
import itertools
from pathlib import Path

from tests.release.surface import KITS, MODULES

ROOT = Path(__file__).parents[2]
DEFINITIONS = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
NOT_FOR_USERS = ("_", "model_config", "test_", "pytestmark")


def test_everything_public_has_a_docstring():
    assert sorted(set(undocumented())) == []


def undocumented():
    """Each as `module.name`, by where it is defined. Only the source shows the docstring of a field."""
    for public in MODULES:
        if public == "agents_kit.sync":  # Its docstrings are copied from the async API.
            continue
        for name in importlib.import_module(public).__all__:
            module, name = origin(public, name)
            if not documented(source(module))[name]:
                yield f"{module}.{name}"
            if isinstance(node := definition(module, name), ast.ClassDef):
                yield from undocumented_members(module, node)


def undocumented_members(module, node):
    """A member that overrides a documented one needs no docstring of its own."""
    members = {}
    for base_module, base in lineage(module, node):
        for name, has_docstring in documented(base).items():
            place, found = members.get(name, (f"{base_module}.{base.name}.{name}", False))
            members[name] = place, found or has_docstring
    return [
        place for name, (place, found) in members.items() if not (found or name.startswith(NOT_FOR_USERS))
    ]


def lineage(module, node):
    """A class and those of its bases that are ours, each with its module."""
    yield module, node
    for base in node.bases:
        name = ast.unparse(base).partition("[")[0]
        base_module, name = origin(module, name)
        if base_module.startswith(KITS) and isinstance(found := definition(base_module, name), ast.ClassDef):
            yield from lineage(base_module, found)


def documented(scope):
    """Whether each name that a module, a class or a constructor defines has a docstring."""
    names = {}
    for node, following in itertools.pairwise([*scope.body, None]):
        if isinstance(node, DEFINITIONS):  # Of overloads, and of a getter and its setter, one is enough.
            names[node.name] = names.get(node.name) or bool(ast.get_docstring(node))
            if node.name == "__init__":
                names = documented(node) | names
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            is_text = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            names |= dict.fromkeys(assigned(node, scope), is_text)
    return names


def assigned(node, scope):
    for target in ast.walk(node):
        if not isinstance(getattr(target, "ctx", None), ast.Store):
            continue
        if isinstance(scope, ast.FunctionDef):
            if ast.unparse(target).startswith("self.") and ast.unparse(target).count(".") == 1:
                yield ast.unparse(target).removeprefix("self.")
        elif isinstance(target, ast.Name):
            yield target.id


def origin(module, name):
    """Follow imports to the module that defines a name."""
    for node in imports(module) if module.startswith(KITS) else ():
        for alias in node.names:
            if (alias.asname or alias.name) in (name, "*"):
                imported = name if alias.name == "*" else alias.name
                return origin(f"{module}.{node.module}" if node.level else node.module, imported)
    return module, name


def definition(module, name):
    return next((node for node in source(module).body if getattr(node, "name", None) == name), None)


@functools.cache
def source(module):
    """A package that imports lazily lists its names in a stub."""
    path = ROOT.joinpath(*module.split("."))
    files = (path / "__init__.pyi", path / "__init__.py", path.with_suffix(".py"))
    return ast.parse(next(filter(Path.exists, files)).read_text("utf-8"))


@functools.cache
def imports(module):
    return [node for node in ast.walk(source(module)) if isinstance(node, ast.ImportFrom)]
